"""Class-agnostic proposals, ranked: from a file, or by OpenCV's selective search."""

import ctypes
import hashlib
import os
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from gamblerlab.data.dataset import Dataset, Floats, xywh_to_xyxy
from gamblerlab.data.images import ImageFile, read_image
from gamblerlab.data.results import coco
from gamblerlab.data.results.bind import bind
from gamblerlab.errors import InputError
from gamblerlab.files import replacing
from gamblerlab.progress import progress_bar

PER_IMAGE = 1000
SEARCH_SIDE = 400  # pixels; the search takes time in proportion to the area
INSTALL = "Computing proposals needs the clutter extra: pip install 'gamblerlab[clutter]'."


def read_proposals(path: Path, dataset: Dataset) -> Iterator[Floats]:
    """Each image's boxes, best first, from a COCO results file whose categories do not matter."""
    found = bind(coco.read_proposals(path), dataset).detections
    if len(found) == 0:
        raise InputError(f"{path} holds no proposals.")
    order = np.lexsort((-found.score, found.image))
    ends = np.searchsorted(found.image[order], np.arange(1, len(dataset.image_ids)))
    return (found.boxes[rows[:PER_IMAGE]] for rows in np.split(order, ends))


def search_method() -> str:
    """The name of the method that `search_proposals` uses, or an `InputError` if it is absent."""
    if find_spec("cv2") is None or find_spec("joblib") is None:
        raise InputError(INSTALL)
    try:
        import cv2
    except ImportError as error:
        raise InputError(f"OpenCV does not load ({error}). {INSTALL}") from error
    if not hasattr(cv2, "ximgproc"):
        raise InputError(f"This OpenCV lacks its contrib modules. Uninstall it. {INSTALL}")
    return f"selective search (OpenCV {cv2.__version__}, fast mode, {SEARCH_SIDE} px)"


def search_proposals(files: list[ImageFile]) -> Iterator[Floats]:
    """Each image's boxes, best first. New images are searched on all cores, and cached."""
    import joblib

    method = search_method()
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gamblerlab"

    def cached(file: ImageFile) -> Path:
        digest = hashlib.sha256(f"{method} {file.turn} ".encode() + file.path.read_bytes())
        return home / "proposals" / f"{digest.hexdigest()}.npy"

    paths = list(map(cached, files))
    new = {path: file for path, file in zip(paths, files, strict=True) if not path.exists()}
    with progress_bar("Proposing boxes", len(new)) as advance:
        workers = joblib.Parallel(-1 if len(new) > 1 else 1, return_as="generator_unordered")
        for _ in workers(joblib.delayed(_search)(file, path) for path, file in new.items()):
            advance(1, "")
    return (np.load(path).astype(np.float64) for path in paths)


def _search(file: ImageFile, out: Path) -> None:
    import cv2

    image = read_image(file, (SEARCH_SIDE, SEARCH_SIDE))
    image.thumbnail((SEARCH_SIDE, SEARCH_SIDE))
    # The ranking is randomised with the C library's generator, which OpenCV has no call to seed.
    ctypes.CDLL("ucrtbase" if os.name == "nt" else None).srand(1)
    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(np.ascontiguousarray(np.asarray(image)[..., ::-1]))
    search.switchToSelectiveSearchFast()
    boxes = np.array(search.process(), np.float64).reshape(-1, 4)[:PER_IMAGE]
    boxes = xywh_to_xyxy(boxes) * np.tile(np.divide(file.size, image.size), 2)
    with replacing(out) as stream:
        np.save(stream, boxes.astype(np.float32))
