import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import gamblerlab
from gamblerlab.data.scenes import write_scenes
from support import TINY

collect_ignore = [] if find_spec("detectron2") else ["with_detectron2"]


@pytest.fixture(scope="session")
def real():
    """The folder of real, publicly labelled data."""
    if not os.environ.get("GAMBLERLAB_TEST_DATA"):
        pytest.skip("GAMBLERLAB_TEST_DATA is not set")
    return Path(os.environ["GAMBLERLAB_TEST_DATA"])


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder, np.random.default_rng(0), train=24, val=6, size=64)
    return folder


@pytest.fixture(scope="session")
def stored_runs():
    """Scenes, and a Gambler run and a tipster run that have learned something. Read only."""
    return Path(__file__).parent / "stored" / "ed85208"


@pytest.fixture(scope="session")
def tiny_run(scenes, tmp_path_factory):
    """A finished run with a Gambler. Tests must not change it."""
    run = tmp_path_factory.mktemp("tiny") / "run"
    gamblerlab.train(scenes, run, settings=TINY | {"runtime.save_every": 3, "validation.every": 3})
    return run
