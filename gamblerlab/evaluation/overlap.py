"""Overlap between boxes or masks, in compiled loops. All boxes are xyxy."""

from typing import NamedTuple

import numba
import numpy as np

from gamblerlab.data.dataset import Flags, Floats, Ints
from gamblerlab.data.masks import Masks, shared_pixels

NEVER = np.iinfo(np.int64).max


@numba.njit(cache=True, inline="always")
def intersection(one: Floats, i: int, other: Floats, j: int) -> float:
    width = min(one[i, 2], other[j, 2]) - max(one[i, 0], other[j, 0])
    height = min(one[i, 3], other[j, 3]) - max(one[i, 1], other[j, 1])
    return max(width, 0.0) * max(height, 0.0)


class Side(NamedTuple):
    """Detections or true boxes, sorted by the group within which they are compared."""

    group: Ints
    boxes: Floats
    area: Floats


class Shapes(NamedTuple):
    """What is compared of detections or true objects: their masks if given, or else their boxes."""

    boxes: Floats
    area: Floats
    masks: Masks | None = None

    @classmethod
    def of_masks(cls, masks: Masks) -> "Shapes":
        return cls(masks.boxes, masks.area, masks)


class Overlaps(NamedTuple):
    """Pairs of a detection and a true box, in the order of the detections."""

    detection: Ints
    true: Ints
    iou: Floats

    def where(self, keep: Flags | Ints) -> "Overlaps":
        return Overlaps(self.detection[keep], self.true[keep], self.iou[keep])

    def best(self) -> "Overlaps":
        """Each detection's pair of the highest IoU, and of equal ones the first."""
        order = np.lexsort((-self.iou, self.detection))
        return self.where(order[np.diff(self.detection, prepend=-1) != 0])


def overlaps(
    found: Shapes,
    rows: Ints,
    group: Ints,
    truth: Shapes,
    true_rows: Ints,
    true_group: Ints,
    crowd: Flags,
    least: float,
) -> Overlaps:
    """As `box_overlaps`, for the given rows of boxes or masks. Pairs index those rows."""
    one = Side(group, found.boxes.take(rows, axis=0), found.area[rows])
    other = Side(true_group, truth.boxes[true_rows], truth.area[true_rows])
    if found.masks is None or truth.masks is None:
        return box_overlaps(one, other, crowd, least)
    # Two masks share no more than their boxes do, which rules out most pairs.
    everywhere = np.ones_like(crowd)
    detection, true, covered = box_overlaps(one, other, everywhere, least * (1 - 1e-9))

    def iou(shared: Floats) -> Floats:
        area = one.area[detection]
        return shared / np.where(crowd[true], area, area + other.area[true] - shared)

    most = np.minimum(covered.clip(max=1) * one.area[detection] + 0.5, other.area[true])
    possible = iou(most) >= least
    detection, true = detection[possible], true[possible]
    exact = iou(shared_pixels(found.masks, rows[detection], truth.masks, true_rows[true]))
    return Overlaps(detection, true, exact).where(exact >= least)


def box_overlaps(found: Side, truth: Side, crowd: Flags, least: float) -> Overlaps:
    """The pairs with an IoU of `least` or more. With a crowd, IoU is the share covered."""
    return Overlaps(*_box_overlaps(*found, *truth, crowd, least))


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _box_overlaps(
    group: Ints,
    boxes: Floats,
    area: Floats,
    true_group: Ints,
    true_boxes: Floats,
    true_area: Floats,
    crowd: Flags,
    least: float,
) -> tuple[Ints, Ints, Floats]:
    detection, true, overlap = [], [], []
    first = 0
    for d in range(len(group)):
        while first < len(true_group) and true_group[first] < group[d]:
            first += 1
        for m in range(first, len(true_group)):
            if true_group[m] != group[d]:
                break
            shared = intersection(boxes, d, true_boxes, m)
            if shared > 0:
                iou = shared / (area[d] if crowd[m] else area[d] + true_area[m] - shared)
                if iou >= least:
                    detection.append(d)
                    true.append(m)
                    overlap.append(iou)
    return np.array(detection), np.array(true), np.array(overlap)


@numba.njit(cache=True, inline="always")
def _half_overlap(one: Floats, i: int, other: Floats, j: int) -> bool:
    """Whether IoU is at least 0.5."""
    shared = intersection(one, i, other, j)
    areas = (one[i, 2] - one[i, 0]) * (one[i, 3] - one[i, 1])
    areas += (other[j, 2] - other[j, 0]) * (other[j, 3] - other[j, 1])
    return (shared > 0) & (3 * shared >= areas * (1 - 1e-12))


@numba.njit(cache=True, nogil=True)
def matching_pairs(boxes: Floats) -> int:
    """Unordered pairs of distinct boxes with IoU of at least 0.5. Fastest in Fortran order."""
    total = 0
    for i in range(len(boxes)):
        for j in range(i):
            total += _half_overlap(boxes, i, boxes, j)
    return total


@numba.njit(cache=True, nogil=True)
def matching_among(boxes: Floats, first: Ints, second: Ints) -> int:
    """How many of the given pairs have IoU of at least 0.5."""
    total = 0
    for at in range(len(first)):
        total += _half_overlap(boxes, first[at], boxes, second[at])
    return total


@numba.njit(cache=True, nogil=True)
def touching(group: Ints, boxes: Floats) -> Ints:
    """For each box, how many others of its group it overlaps at all. Groups come sorted."""
    counts = np.zeros(len(group), np.int64)
    for i in range(len(group)):
        for j in range(i + 1, len(group)):
            if group[j] != group[i]:
                break
            if intersection(boxes, i, boxes, j) > 0:
                counts[i] += 1
                counts[j] += 1
    return counts


def first_hits(
    true_group: Ints, true_boxes: Floats, group: Ints, boxes: Floats, rank: Ints
) -> Ints:
    """For each true box, the lowest `rank` in its group with IoU of at least 0.5, or `NEVER`."""
    order = np.argsort(group, kind="stable")
    starts, stops = (np.searchsorted(group[order], true_group, side) for side in ("left", "right"))
    return _first_hits(true_boxes, starts, stops, boxes[order], rank[order])


@numba.njit(cache=True, nogil=True)
def _first_hits(true_boxes: Floats, starts: Ints, stops: Ints, boxes: Floats, rank: Ints) -> Ints:
    first = np.full(len(true_boxes), NEVER)
    for m in range(len(true_boxes)):
        for d in range(starts[m], stops[m]):
            if rank[d] < first[m] and _half_overlap(true_boxes, m, boxes, d):
                first[m] = rank[d]
    return first
