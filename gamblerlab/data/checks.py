"""Checks on boxes and categories that hold whatever format they came in."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from gamblerlab.data.dataset import Dataset, Floats, Ints, Objects
from gamblerlab.data.paths import fold
from gamblerlab.data.problems import Problems
from gamblerlab.errors import InputError

EDGE_SLACK = 0.5  # pixels that rounding may add
MAX_PIXELS = 10**9  # of a coordinate or an image's side
MAX_CLASSES = 50_000  # V3Det has 13,204, and ImageNet-21k 21,841

# The kinds of warning that move a score, and that belong beside it.
BEARS_ON_SCORES = frozenset(
    {"duplicate-box", "empty-box", "ignore-flag", "missing-labels", "no-xml", "similar-names"}
    | {"zero-area"}
)


def limit_classes(count: int, file: object, *, about: bool = False) -> None:
    if count > MAX_CLASSES * (1.1 if about else 1):
        amount = f"about {count:,}" if about else f"{count:,}"
        raise InputError(f"{file} has {amount} classes, more than the limit of {MAX_CLASSES:,}.")


def check_coordinates(
    boxes: Floats, sizes: Ints, describe: Callable[[int], str], problems: Problems
) -> None:
    """Catch boxes that are not pixels in the stated order. `sizes` is each box's image's."""
    if not -MAX_PIXELS <= boxes.min(initial=0) <= boxes.max(initial=0) <= MAX_PIXELS:
        rows = np.flatnonzero(~(abs(boxes) <= MAX_PIXELS).all(axis=1))
        message = "Boxes hold NaN or infinity, lack a number, or reach past a billion pixels."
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
    limit_classes(len(dataset.names), dataset.split.labels)
    boxes, sizes = dataset.objects.boxes, dataset.sizes[dataset.objects.image]
    check_coordinates(boxes, sizes, dataset.describe, problems)
    unscaled = dataset.split.format == "yolo" and not sizes.all()  # images are missing
    if not problems and not unscaled:
        x0, y0, x1, y1 = boxes.T
        width, height = np.where(sizes > 0, sizes, np.inf).T + EDGE_SLACK
        empty = (x1 <= x0) | (y1 <= y0)
        problems.add(
            "empty-box",
            "True boxes are empty: they have no width or no height. They are not learned, and "
            "each counts as a missed object, which lowers AP.",
            np.flatnonzero(empty),
            dataset.describe,
        )
        copies = _repeats(dataset.objects)
        problems.add(
            "duplicate-box",
            "True boxes are repeated exactly. A detector finds an object once, so each repeat "
            "counts as a missed object, which lowers AP.",
            copies[~empty[copies]],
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


def _repeats(objects: Objects) -> Ints:
    """The rows of scored boxes that have an earlier one's image, class and corners."""
    columns = (objects.image, objects.category, *objects.boxes.T)
    # Equal rows have equal sums, and others hardly ever do: one sort settles most datasets.
    key = sum(map(np.multiply, columns, np.sqrt([2, 3, 5, 7, 11, 13])), np.zeros(len(objects)))
    ordered = np.sort(key)
    rows = np.flatnonzero(np.isin(key, ordered[1:][ordered[1:] == ordered[:-1]]))
    rows = rows[~(objects.crowd | objects.difficult)[rows]]
    table = np.column_stack([column[rows] for column in columns])
    return np.delete(rows, np.unique(table, axis=0, return_index=True)[1])


def repeated(values: list[int] | list[str] | list[int | str]) -> list[int | str]:
    if len(set(values)) == len(values):
        return []
    return [value for value, count in Counter(values).items() if count > 1]
