"""Each shortcut that leans on a library's insides, held to the plain way."""

import subprocess
import sys

import numpy as np
import pytest

from gamblerlab.data.coco import Annotation, Box, box_column


@pytest.mark.parametrize("count", [0, 1, 15, 16, 65_535, 65_536])
def test_boxes_are_read_from_messagepack_under_each_size_of_header(count):
    boxes = np.random.default_rng(count).integers(-5, 900, (count, 4)) / 4
    records = [Annotation(1, 1, Box(*box)) for box in boxes.tolist()]
    assert np.array_equal(box_column(records), boxes)


@pytest.mark.parametrize(("start", "imported"), [("pass", True), ("start()", False)])
def test_numba_still_imports_blas_unless_the_command_hides_it(start, imported):
    code = (
        "from gamblerlab_cli.scoring import _start_numba_without_blas as start\n"
        f"{start}\n"
        "import sys, numba.np.arraymath\n"
        "print('scipy.linalg' in sys.modules)\n"
        "import scipy.linalg.cython_blas"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == str(imported)
