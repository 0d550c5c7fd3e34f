"""Overlap between boxes, in compiled loops. All boxes are xyxy."""

import numba
import numpy as np

from gamblerlab.data.dataset import Floats, Ints

NEVER = np.iinfo(np.int64).max


@numba.njit(cache=True, inline="always")
def intersection(one: Floats, i: int, other: Floats, j: int) -> float:
    width = min(one[i, 2], other[j, 2]) - max(one[i, 0], other[j, 0])
    height = min(one[i, 3], other[j, 3]) - max(one[i, 1], other[j, 1])
    return max(width, 0.0) * max(height, 0.0)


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
