"""Checks on boxes and categories that hold whatever format they came in."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from gamblerlab.data.dataset import Dataset, Floats, Ints
from gamblerlab.data.paths import fold
from gamblerlab.data.problems import Problems

EDGE_SLACK = 0.5  # pixels that rounding may add
MAX_PIXELS = 10**9  # of a coordinate or an image's side


def check_coordinates(
    boxes: Floats, sizes: Ints, describe: Callable[[int], str], problems: Problems
) -> None:
    """Catch boxes that are not pixels in the stated order. `sizes` is each box's image's."""
    if not -MAX_PIXELS <= boxes.min(initial=0) <= boxes.max(initial=0) <= MAX_PIXELS:
        rows = np.flatnonzero(~(abs(boxes) <= MAX_PIXELS).all(axis=1))
        message = "Boxes hold NaN or infinity, or reach past a billion pixels."
        problems.add("not-finite", message, rows, describe, severity="error")
    elif len(boxes) and 0 < boxes[:, 2:].max() <= 2.5:
        message = "Boxes look normalised to 0-1, but must be in pixels."
        problems.add("normalised", message, range(len(boxes)), describe, severity="error")
    elif len(rows := _spilled_by_xyxy(boxes, sizes)):
        message = (
            "Boxes look like xyxy (two corners), but must be [x, y, width, height]: "
            "they leave the image as they stand, and fit it when read as corners."
        )
        problems.add("xyxy", message, rows, describe, severity="error")


def _spilled_by_xyxy(boxes: Floats, sizes: Ints) -> Ints:
    """Rows past the edge, if reading the whole file as corners explains them; otherwise none."""
    none = np.empty(0, np.int64)
    x0, y0, x1, y1 = boxes.T
    backwards = (x1 - x0 < x0 - EDGE_SLACK) | (y1 - y0 < y0 - EDGE_SLACK)
    if len(boxes) < 2 or backwards.mean() > 0.01:
        return none
    recorded = boxes[:, 2:] - boxes[:, :2]
    limit = np.where(sizes > 0, sizes * 1.02, np.inf)
    spilled = (boxes[:, 2:] > limit).any(axis=1)
    explained = spilled & (recorded <= limit).all(axis=1)
    convincing = explained.sum() >= max(2, 0.05 * len(boxes), 0.5 * spilled.sum())
    return np.flatnonzero(explained) if convincing else none


def check_dataset(dataset: Dataset) -> Problems:
    problems = Problems(dataset.split.path)
    boxes, sizes = dataset.objects.boxes, dataset.sizes[dataset.objects.image]
    check_coordinates(boxes, sizes, dataset.describe, problems)
    if not problems:
        x0, y0, x1, y1 = boxes.T
        width, height = np.where(sizes > 0, sizes, np.inf).T + EDGE_SLACK
        problems.add(
            "empty-box",
            "Boxes have no width or no height; they are scored, but not learned.",
            np.flatnonzero((x1 <= x0) | (y1 <= y0)),
            dataset.describe,
        )
        problems.add(
            "past-edge",
            "Boxes reach past the image's edge; training clips them.",
            np.flatnonzero((np.minimum(x0, y0) < -EDGE_SLACK) | (x1 > width) | (y1 > height)),
            dataset.describe,
        )
    first: dict[str, str] = {}
    used = [name for name, count in zip(dataset.names, dataset.instances, strict=True) if count]
    problems.add(
        "similar-names",
        "Class names differ only in case or spacing, and count as separate classes.",
        [
            f"{twin!r} and {name!r}"
            for name in used
            if (twin := first.setdefault("".join(fold(name).split()), name)) != name
        ],
    )
    problems.add(
        "duplicate-image-id",
        "Image ids are used twice, so boxes cannot be told apart.",
        repeated(dataset.image_ids),
        severity="error",
    )
    problems.add(
        "duplicate-category-id",
        "Category ids are used twice.",
        repeated(dataset.category_ids.tolist()),
        severity="error",
    )
    return problems


def repeated(values: list[int] | list[str] | list[int | str]) -> list[int | str]:
    if len(set(values)) == len(values):
        return []
    return [value for value, count in Counter(values).items() if count > 1]
