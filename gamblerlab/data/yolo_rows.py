"""The rows of YOLO's label files: boxes, polygons, or boxes with keypoints or a track's number."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from gamblerlab.data.dataset import Flags, Floats, Ints
from gamblerlab.data.paths import base_name, small_text
from gamblerlab.data.problems import Problems

_CONFIDENCE = (
    "{} numbers follow the class: one seems to be a confidence column, as in a detector's output. "
    "To take these rows as true boxes, delete that column"
)


@dataclass(frozen=True)
class LabelRows:
    """The rows that could be read, in the order of the files."""

    file: Ints
    number: Ints  # YOLO's class number
    corners: Floats  # (M, 4), xyxy in fractions of the image


def read_rows(
    files: Sequence[str | None],
    classes: list[int],
    class_list: str,
    shape: str | None,
    problems: Problems,
) -> LabelRows:
    """`shape` is "pose" or "polygon", if the dataset says what its longer rows hold."""
    lines: list[str] = []
    counts = []
    for file in files:
        own = small_text(file).splitlines() if file else []
        lines += own
        counts.append(len(own))
    owner = np.repeat(np.arange(len(files)), counts)
    lines = [line.partition("#")[0] for line in lines]
    widths = np.fromiter(map(len, map(str.split, lines)), np.int64, len(lines))

    def place(row: int) -> str:
        line = row - np.searchsorted(owner, owner[row]) + 1
        return f"{base_name(files[owner[row]] or '')} line {line}"

    faults: dict[int, str] = {}
    number, corners = np.zeros(len(lines)), np.zeros((len(lines), 4))
    by_width = defaultdict(list)
    for row, width in enumerate(widths.tolist()):
        by_width[width].append(row)
    by_width.pop(0, None)
    # Every object of a pose dataset has the same keypoints, where polygons vary in length.
    uniform = sum(width > 5 for width in by_width) == 1
    for width, members in by_width.items():
        rows, table = np.array(members), _numbers(lines, members, width, faults)
        values, sound = table[:, 1:], np.isfinite(table).all(axis=1)
        if width > 5 and (shape == "pose" or _box_comes_first(values[sound], shape, uniform)):
            values = values[:, :4]
        elif width > 5 and shape is None and uniform and _may_be_keypoints(values[sound]):
            problems.add(
                "keypoints-or-polygons",
                "Label rows may be polygons, or boxes with keypoints. Say which in a data.yaml, "
                f"with `kpt_shape: [{(width - 5) // 2}, 2]` or `task: segment`.",
                rows,
                place,
                severity="error",
            )
        number[rows] = table[:, 0]
        corners[rows], checks = _corners(values)
        for wrong, fault in checks:
            for row in rows[wrong].tolist():
                faults.setdefault(row, fault)
    for row in np.flatnonzero((widths > 0) & ~np.isin(number, classes)).tolist():
        faults.setdefault(row, f"class {number[row]:g} is not in {class_list}")
    problems.add(
        "bad-record",
        "Label rows cannot be read.",
        sorted(faults),
        lambda row: f"{place(row)}: {faults[row]}",
        severity="error",
    )
    kept = widths > 0
    kept[list(faults)] = False
    return LabelRows(owner[kept], number[kept].astype(np.int64), corners[kept])


def _numbers(lines: list[str], rows: list[int], width: int, faults: dict[int, str]) -> Floats:
    """`(rows, width)`. A row with a word that is no number is NaN, and gets a fault."""
    words = chain.from_iterable(lines[row].split() for row in rows)
    try:
        return np.fromiter(map(float, words), np.float64, len(rows) * width).reshape(-1, width)
    except ValueError:
        table = np.full((len(rows), width), np.nan)
    for at, row in enumerate(rows):
        try:
            table[at] = list(map(float, lines[row].split()))
        except ValueError as error:
            faults[row] = str(error)
    return table


def _box_comes_first(values: Floats, shape: str | None, uniform: bool) -> bool:
    """Whether a box is followed by a track's number, or by keypoints with their visibility."""
    extra = values[:, 4:]
    if extra.shape[1] == 1:
        return bool((extra == extra.round()).all())
    if shape or not uniform or extra.shape[1] % 3 or not np.isin(extra[:, 2::3], (0, 1, 2)).all():
        return False
    # A polygon along the image's edge holds 0 and 1 too, but never 2, nor an odd count.
    return bool(extra.shape[1] % 2 or (extra[:, 2::3] == 2).any() or _fit(values, 3).all())


def _inside(points: Floats, boxes: Floats) -> Flags:
    """`(M, P)`: whether each of a row's points lies in its box, give or take a tenth."""
    return (abs(points - boxes[:, None, :2]) - 0.6 * boxes[:, None, 2:4]).max(axis=2) <= 0


def _fit(values: Floats, step: int) -> Flags:
    """Per row: read as a box and keypoints, the box is in the image and holds most of them."""
    points = values[:, 4:].reshape(len(values), (values.shape[1] - 4) // step, step)[..., :2]
    held = _inside(points, values) | (points == 0).all(axis=2)  # 0 0 is a point not labelled
    framed = (abs(values[:, :2] - 0.5) + values[:, 2:4] / 2 <= 0.52).all(axis=1)
    return framed & (held.mean(axis=1) > 0.7)


def _may_be_keypoints(values: Floats) -> bool:
    """Keypoints with no visibility look like a polygon, but lie in the box that comes first."""
    if values.shape[1] % 2 or not len(values) or _fit(values, 2).mean() < 0.8:
        return False
    # A few polygons fit by chance, and then their second point lies among the others.
    return len(values) >= 20 or not _inside(values[:, None, 2:4], values).all()


def _corners(values: Floats) -> tuple[Floats, list[tuple[Flags, str]]]:
    """From a centre and a size, or from a polygon's points; and the rows with each fault."""
    count, every = values.shape[1], np.ones(len(values), bool)
    checks: list[tuple[Any, str]] = [
        (~np.isfinite(values).all(axis=1), "a number is NaN or infinite")
    ]
    pixels = "coordinates look like pixels, but must be fractions of the image"
    fractions = (values[:, :5] <= 2).all(axis=1)
    if count == 6:  # a tracker writes its number after the confidence
        tracked = (values[:, 5] >= 1) & (values[:, 5] == values[:, 5].round())
        checks.append((fractions & (tracked.all() and len(values) > 1), _CONFIDENCE.format(6)))
    checks.append((values.max(axis=1, initial=0) > 2, pixels))
    if count == 4:
        centres, halves = values[:, :2], values[:, 2:] / 2
        return np.hstack([centres - halves, centres + halves]), checks
    if count < 6 or count % 2:
        neither = f"{count} coordinates make neither a box nor a polygon"
        checks.append((every, _CONFIDENCE.format(count) if count > 4 else neither))
        return np.zeros((len(values), 4)), checks
    points = values.reshape(len(values), -1, 2)
    return np.hstack([points.min(axis=1), points.max(axis=1)]), checks
