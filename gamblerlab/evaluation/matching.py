"""Matching detections to true boxes, once, into a table that any weighting of images can score."""

from dataclasses import dataclass

import numba
import numpy as np
from numpy.typing import NDArray

from gamblerlab.data.dataset import Dataset, Flags, Floats, Ints
from gamblerlab.data.results import Detections
from gamblerlab.evaluation.overlap import intersection
from gamblerlab.evaluation.protocol import AREA_RANGES, IOU_THRESHOLDS, Protocol

Bits = NDArray[np.uint16]


@dataclass(frozen=True)
class MatchTable:
    """What became of each of the `D` detections that count, ranked as AP reads them.

    Rows run by class, then by falling score, then by image id. `hit` and `false_alarm` are
    `(D, 4)`, a column per area range (all, small, medium, large), with bit `t` for IoU threshold
    `t`. A detection with neither bit is ignored there.
    """

    truth: Dataset
    protocol: Protocol
    row: Ints  # position in the detections that were matched
    image: Ints
    category: Ints
    score: Floats
    hit: Bits
    false_alarm: Bits
    counted: Flags  # (M, 4): whether each true box is to be found, per area range
    found: Bits  # (M, 4): the thresholds at which each true box was matched
    capped: int  # detections that the cap removed
    overfull: int  # groups with more true boxes than the cap admits detections


def match(truth: Dataset, found: Detections, protocol: Protocol) -> MatchTable:
    objects, classes = truth.objects, len(truth.names)
    true_cell = objects.image * classes + objects.category
    cell = found.image * classes + found.category
    area = found.area

    # Ties fall to the lower image id and then to file order, as in the official scorers.
    rows = _sort_by(id_rank(truth)[found.image])
    rows = rows[_best_first(found.score[rows])]
    group, true_group = {
        "coco": (cell, true_cell),
        "lvis": (found.image, objects.image),
        "lvis-fixed": (found.category, objects.category),
    }[protocol.name]
    rows = rows[_among_first(group[rows], protocol.cap)]
    capped = len(found) - len(rows)

    present = np.ones(len(objects), bool)
    exempt = objects.crowd | objects.difficult
    lenient = np.zeros(len(found), bool)
    if protocol.federated and truth.federation:
        # LVIS knows no crowds, drops whatever has no area, judges a class only in images that
        # were checked for it, and forgives false alarms where not every instance was labelled.
        present, exempt = objects.area > 0, np.zeros_like(exempt)
        negative = truth.federation.negative @ [classes, 1]
        judged = np.isin(cell, np.concatenate([true_cell[present], negative])) & (area > 0)
        rows = rows[judged[rows]]
        lenient = np.isin(cell, truth.federation.not_exhaustive @ [classes, 1])
    rows = rows[_sort_by(found.category[rows])]

    counted = _in_ranges(objects.area) & (present & ~exempt)[:, None]
    true_rows = np.flatnonzero(present)[np.argsort(true_cell[present], kind="stable")]
    by_image = _sort_by(found.image[rows])  # each cell's detections now adjoin, best first
    queue = rows[by_image]
    hit, matched = np.zeros((2, len(rows), len(AREA_RANGES)), np.uint16)
    taken = np.zeros(counted.shape, np.uint16)
    hit[by_image], matched[by_image], taken[true_rows] = _match_cells(
        cell[queue],
        found.boxes.take(queue, axis=0),
        area[queue],
        true_cell[true_rows],
        objects.boxes[true_rows],
        objects.box_area[true_rows],
        exempt[true_rows],
        counted[true_rows],
        IOU_THRESHOLDS,
    )
    punished = _in_ranges(area[rows]) & ~lenient[rows, None]
    every_threshold = np.uint16(2 ** len(IOU_THRESHOLDS) - 1)
    per_group = np.unique(true_group[counted[:, 0]], return_counts=True)[1]
    return MatchTable(
        truth=truth,
        protocol=protocol,
        row=rows,
        image=found.image[rows],
        category=found.category[rows],
        score=found.score[rows],
        hit=hit,
        false_alarm=(matched ^ every_threshold) * punished,
        counted=counted,
        found=taken,
        capped=capped,
        overfull=int((per_group > protocol.cap).sum()),
    )


def id_rank(truth: Dataset) -> Ints:
    """Each image's place in the order of ids."""
    ids = truth.image_ids
    order = sorted(range(len(ids)), key=lambda at: (isinstance(ids[at], str), ids[at]))
    return np.argsort(order)


def _sort_by(keys: Ints) -> Ints:
    """A stable order of non-negative keys. NumPy sorts 16-bit ones in linear time."""
    return np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")


def _best_first(scores: Floats) -> Ints:
    """A stable order by falling score, from two unstable sorts, which NumPy vectorises."""
    order = np.argsort(-scores)
    ranks = np.cumsum(np.diff(scores[order], prepend=np.inf) != 0)
    return np.sort(ranks << 32 | order) & 0xFFFFFFFF


def _among_first(group: Ints, cap: int) -> Flags:
    """Whether each element is among the first `cap` of its group."""
    keep = np.ones(len(group), bool)
    ordered = np.sort(group)
    excess = ordered[cap:] == ordered[:-cap]
    if excess.any():
        keep[_sort_by(group)[cap:][excess]] = False
    return keep


def _in_ranges(area: Floats) -> Flags:
    return np.column_stack([(area >= low) & (area <= high) for low, high in AREA_RANGES])


@numba.njit(cache=True, error_model="numpy")
def _match_cells(
    cell: Ints,
    boxes: Floats,
    area: Floats,
    true_cell: Ints,
    true_boxes: Floats,
    true_area: Floats,
    crowd: Flags,
    counted: Flags,
    thresholds: Floats,
) -> tuple[Bits, Bits, Bits]:
    """Greedy matching within each (image, class) cell. Both sides come sorted by cell.

    Returns the thresholds at which each detection took a counted box, and any box; and those at
    which each true box was taken.
    """
    ranges = counted.shape[1]
    hit = np.zeros((len(cell), ranges), np.uint16)
    matched = np.zeros((len(cell), ranges), np.uint16)
    taken = np.zeros((len(true_cell), ranges), np.uint16)
    near = np.empty(len(true_cell), np.int64)
    overlap = np.empty(len(true_cell))
    first = 0
    for d in range(len(cell)):
        while first < len(true_cell) and true_cell[first] < cell[d]:
            first += 1
        candidates = 0
        for m in range(first, len(true_cell)):
            if true_cell[m] != cell[d]:
                break
            shared = intersection(boxes, d, true_boxes, m)
            if shared > 0:
                iou = shared / (area[d] if crowd[m] else area[d] + true_area[m] - shared)
                if iou >= thresholds[0]:
                    near[candidates], overlap[candidates] = m, iou
                    candidates += 1
        if candidates == 0:
            continue
        for r in range(ranges):
            for t in range(len(thresholds)):
                bit = 1 << t
                best, best_rank = -1, (False, 0.0)
                for c in range(candidates):
                    m = near[c]
                    free = crowd[m] or not taken[m, r] & bit
                    # A counted box beats an ignored one; of equal overlaps the last wins.
                    rank = (counted[m, r], overlap[c])
                    if free and overlap[c] >= thresholds[t] and rank >= best_rank:
                        best, best_rank = m, rank
                if best >= 0:
                    taken[best, r] |= bit
                    matched[d, r] |= bit
                    hit[d, r] |= bit * counted[best, r]
    return hit, matched, taken
