"""The one door for detections: tying them to a dataset's images and classes, with every check."""

import numpy as np

from gamblerlab.data.checks import check_coordinates
from gamblerlab.data.coco import index_of
from gamblerlab.data.dataset import Dataset, ImageId, Ints
from gamblerlab.data.paths import base_name
from gamblerlab.data.problems import Problems, raise_fatal
from gamblerlab.data.results.detections import Detections, RawDetections


@np.errstate(over="ignore", invalid="ignore")  # absurd numbers are reported with their records
def bind(raw: RawDetections, truth: Dataset) -> Detections:
    """Refuses detections that do not belong to `truth`."""
    problems = Problems(raw.origin)
    image = _images(raw, truth, problems)[raw.image]
    category = _categories(raw, truth, problems)[raw.category]
    found = Detections.from_xywh(image, category, raw.xywh, raw.score)

    def describe(row: int) -> str:
        return f"record {row}, bbox {raw.xywh[row].tolist()}"

    scores = np.flatnonzero(~np.isfinite(found.score))
    problems.add("not-finite", "Scores are NaN or infinite.", scores, describe, severity="error")
    check_coordinates(found.boxes, truth.sizes[image], describe, problems)
    raise_fatal(problems)
    return found


def _images(raw: RawDetections, truth: Dataset, problems: Problems) -> Ints:
    index = index_of(truth.image_ids)
    if not all(key in index for key in raw.images):
        index = spellings(truth)
    position = np.array([index.get(key, -1) for key in raw.images], np.int64)
    problems.add(
        "unknown-image",
        f"Results name images that {truth.split.path} lacks (its ids are like "
        f"{truth.image_ids[0]!r}). They are probably for another split or dataset.",
        [raw.images[at] for at in np.flatnonzero(position < 0)],
        repr,
        severity="error",
    )
    return position


def _categories(raw: RawDetections, truth: Dataset, problems: Problems) -> Ints:
    if raw.categories is None:
        return np.zeros(1, np.int64)
    used, ids = np.array(raw.categories, np.int64), truth.category_ids
    if len(unknown := np.setdiff1d(used, ids)):
        message = f"Results name categories that {truth.split.path} lacks. "
        cause = _likely_numbering(np.sort(used), ids)
        problems.add("unknown-category", message + cause, unknown, severity="error")
    return np.searchsorted(ids, used).clip(max=len(ids) - 1)


def spellings(truth: Dataset) -> dict[ImageId, int]:
    """Image ids, and the other ways that tools write them, where these point at one image only."""
    index: dict[ImageId, int] = {}
    for at, (id_, file) in enumerate(zip(truth.image_ids, truth.files, strict=True)):
        name = base_name(file)
        number = int(id_) if isinstance(id_, str) and id_.isdecimal() else id_
        for spelling in (str(id_), number, name, name.rpartition(".")[0]):
            index[spelling] = at if index.get(spelling, at) == at else -1
    return index | index_of(truth.image_ids)


def _likely_numbering(used: Ints, ids: Ints) -> str:
    span = f"They run from {used[0]} to {used[-1]}, its ids from {ids.min()} to {ids.max()}"
    if used[0] >= 0 and used[-1] < len(ids):
        return f"{span}: they look like contiguous class indices from 0, not category ids."
    if used[0] >= 1 and used[-1] <= len(ids):
        return f"{span}: they look like contiguous class indices from 1, not category ids."
    return f"{span}: the detector was probably trained on other categories."
