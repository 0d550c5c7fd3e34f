"""Matching detections to true boxes, once, into a table that any weighting of images can score."""

from dataclasses import dataclass

import numba
import numpy as np
from numpy.typing import NDArray

from gamblerlab.data.annotations import marked_difficult
from gamblerlab.data.dataset import Dataset, Flags, Floats, Ints
from gamblerlab.data.masks import pack_masks
from gamblerlab.data.results.detections import Detections
from gamblerlab.errors import InputError
from gamblerlab.evaluation.overlap import Shapes, overlaps
from gamblerlab.evaluation.protocol import AREA_RANGES, Protocol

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
    detections: Detections  # all that were given
    admitted: Ints  # those that the cap leaves, best first; LVIS goes on to ignore many
    row: Ints  # position in `detections`
    image: Ints
    category: Ints
    score: Floats
    rank: Ints  # of a detection that may hit: from 0, among those of its image and class
    hit: Bits
    false_alarm: Bits
    counted: Flags  # (M, 4): whether each true box is to be found, per area range
    found: Bits  # (M, 4): the thresholds at which each true box was matched
    taken_by: NDArray[np.int32]  # (M, T): the row that took each true box at each threshold, or -1
    capped: int  # detections that the cap removed
    overfull: int  # groups with more true boxes than the cap admits detections
    shapes: tuple[Shapes, Shapes]  # of all the detections, and of the true boxes

    def outcomes(self, threshold: int = 0, area: int = 0) -> tuple[Flags, Flags]:
        """Which rows are hits, and which false alarms, at one threshold and in one area range."""
        bit = 1 << threshold
        return self.hit[:, area] & bit > 0, self.false_alarm[:, area] & bit > 0


def match(truth: Dataset, found: Detections, protocol: Protocol) -> MatchTable:
    objects, classes = truth.objects, len(truth.names)
    true_cell = objects.image * classes + objects.category
    cell = found.image * classes + found.category
    area = found.area

    # Ties fall to the lower image id and then to file order, as in the official scorers.
    rows = sort_by(id_rank(truth)[found.image])
    rows = rows[_best_first(found.score[rows])]
    group, true_group = {
        "lvis": (found.image, objects.image),
        "lvis-fixed": (found.category, objects.category),
    }.get(protocol.name, (cell, true_cell))
    widest = found.category if protocol.name == "lvis-fixed" else found.image
    if np.bincount(widest).max(initial=0) > protocol.cap:
        rows = rows[_among_first(group[rows], protocol.cap)]
    admitted = rows

    present = np.ones(len(objects), bool)
    exempt = marked_difficult(truth) if protocol.devkit else objects.crowd | objects.difficult
    lenient = np.zeros(len(found), bool)
    if protocol.federated and truth.federation:
        # LVIS knows no crowds, drops whatever has no area, judges a class only in images that
        # were checked for it, and forgives false alarms where not every instance was labelled.
        present, exempt = objects.area > 0, np.zeros_like(exempt)
        negative = truth.federation.negative @ [classes, 1]
        judged = np.isin(cell, np.concatenate([true_cell[present], negative])) & (area > 0)
        rows = rows[judged[rows]]
        lenient = np.isin(cell, truth.federation.not_exhaustive @ [classes, 1])
    rows = rows[sort_by(found.category[rows])]

    counted = in_ranges(objects.area, protocol) & (present & ~exempt)[:, None]
    true_rows = np.flatnonzero(present)[np.argsort(true_cell[present], kind="stable")]
    image = found.image[rows]
    near = np.flatnonzero(np.isin(cell, true_cell)[rows])  # no others can hit
    by_image = near[sort_by(image[near])]  # each cell's detections now adjoin, best first
    queue = rows[by_image]
    own, true = _shapes(truth, found, protocol)
    queue_cell, thresholds = cell[queue], protocol.thresholds
    crowd = exempt[true_rows] & (not protocol.devkit)
    pairs = overlaps(
        own, queue, queue_cell, true, true_rows, true_cell[true_rows], crowd, thresholds[0]
    )
    if protocol.devkit:
        pairs = pairs.best()  # a detection whose nearest box is taken gets no second choice
    hit, matched, taken, taken_by = _match_greedily(
        by_image[pairs.detection],
        true_rows[pairs.true],
        pairs.iou,
        len(rows),
        exempt,
        counted,
        thresholds,
    )
    rank = np.zeros(len(rows), np.int64)
    first = np.searchsorted(queue_cell, queue_cell[pairs.detection])
    rank[by_image[pairs.detection]] = pairs.detection - first
    punished = in_ranges(area[rows], protocol)
    punished[lenient[rows]] = False
    every_threshold = np.uint16(2 ** len(thresholds) - 1)
    per_group = np.unique(true_group[counted[:, 0]], return_counts=True)[1]
    return MatchTable(
        truth=truth,
        protocol=protocol,
        detections=found,
        admitted=admitted,
        row=rows,
        image=image,
        category=found.category[rows],
        score=found.score[rows],
        rank=rank,
        hit=hit,
        false_alarm=(matched ^ every_threshold) * punished,
        counted=counted,
        found=taken,
        taken_by=taken_by,
        capped=len(found) - len(admitted),
        overfull=int((per_group > protocol.cap).sum()),
        shapes=(own, true),
    )


def _shapes(truth: Dataset, found: Detections, protocol: Protocol) -> tuple[Shapes, Shapes]:
    if protocol.iou_type == "bbox":
        area = found.sides[:, 0] * found.sides[:, 1]
        return Shapes(found.boxes, area), Shapes(truth.objects.boxes, truth.objects.box_area)
    if found.masks is None and len(found):
        raise InputError("The results hold no masks. Score their boxes with --iou-type bbox.")
    true = Shapes.of_masks(truth.masks)
    given = np.empty(0, object) if found.masks is None else found.masks
    return Shapes.of_masks(pack_masks(given, truth.sizes[found.image], "The set of results")), true


def id_rank(truth: Dataset) -> Ints:
    """Each image's place in the order of ids."""
    ids = truth.image_ids
    order = sorted(range(len(ids)), key=lambda at: (isinstance(ids[at], str), ids[at]))
    return np.argsort(order)


def sort_by(keys: Ints) -> Ints:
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
        keep[sort_by(group)[cap:][excess]] = False
    return keep


def in_ranges(area: Floats, protocol: Protocol) -> Flags:
    if protocol.devkit:
        area = area.clip(min=0)  # COCO's rules pass over a box that is inside out; VOC's do not
    return np.column_stack([(area >= low) & (area <= high) for low, high in AREA_RANGES])


@numba.njit(cache=True, error_model="numpy")
def _match_greedily(
    detection: Ints,
    true: Ints,
    iou: Floats,
    detections: int,
    crowd: Flags,
    counted: Flags,
    thresholds: Floats,
) -> tuple[Bits, Bits, Bits, NDArray[np.int32]]:
    """Pairs that overlap come by detection, and within an image and class best first.

    Returns the thresholds at which each detection took a counted box, and any box; those at which
    each true box was taken; and by which detection.
    """
    ranges = counted.shape[1]
    hit = np.zeros((detections, ranges), np.uint16)
    matched = np.zeros((detections, ranges), np.uint16)
    taken = np.zeros((len(counted), ranges), np.uint16)
    taken_by = np.full((len(counted), len(thresholds)), -1, np.int32)
    start = 0
    while start < len(detection):
        d, stop = detection[start], start + 1
        while stop < len(detection) and detection[stop] == d:
            stop += 1
        for r in range(ranges):
            for t in range(len(thresholds)):
                bit = 1 << t
                best, best_rank = -1, (False, 0.0)
                for pair in range(start, stop):
                    m = true[pair]
                    free = crowd[m] or not taken[m, r] & bit
                    # A counted box beats an ignored one; of equal overlaps the last wins.
                    rank = (counted[m, r], iou[pair])
                    if free and iou[pair] >= thresholds[t] and rank >= best_rank:
                        best, best_rank = m, rank
                if best >= 0:
                    taken[best, r] |= bit
                    matched[d, r] |= bit
                    hit[d, r] |= bit * counted[best, r]
                    if r == 0 and taken_by[best, t] < 0:
                        taken_by[best, t] = d
        start = stop
    return hit, matched, taken, taken_by
