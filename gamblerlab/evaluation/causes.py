"""Why each detection is wrong and each object unfound, by TIDE's rules (Bolya et al., 2020)."""

from dataclasses import dataclass

import numba
import numpy as np
from numpy.typing import NDArray

from gamblerlab.data.dataset import Flags, Floats, Ints
from gamblerlab.evaluation.matching import MatchTable, sort_by
from gamblerlab.evaluation.overlap import overlaps

CAUSES = ("classification", "localization", "both", "duplicate", "background", "missed")
CLASSIFICATION, LOCALIZATION, BOTH, DUPLICATE, BACKGROUND, MISSED = range(len(CAUSES))
BACKGROUND_IOU = 0.1
PIECE = 1 << 18  # detections whose overlaps are held at once


@dataclass(frozen=True)
class Errors:
    """At one IoU threshold and in one area range. Detections are positions in `table.admitted`."""

    cause: NDArray[np.int8]  # of each detection, should it be wrong
    mended: Ints  # the detections that a fix of their cause turns into hits
    target: Ints  # the true box that each of those then takes
    missed: Ints  # the true boxes that no detection finds, or would with a fix


class Diagnosis:
    """The nearest true box of its own class, and of any other, to each admitted detection."""

    def __init__(self, table: MatchTable) -> None:
        self.table = table
        found, objects, admitted = table.detections, table.truth.objects, table.admitted
        place = np.empty(len(found), np.int64)
        place[admitted] = np.arange(len(admitted))
        self.place = place[table.row]  # of each row of the table among the admitted
        self.hit = np.zeros((len(admitted), table.hit.shape[1]), table.hit.dtype)
        self.hit[self.place] = table.hit

        self.iou = np.zeros((2, len(admitted)))  # own class, other classes
        self.nearest = np.full((2, len(admitted)), -1, np.int32)
        scored = np.flatnonzero(table.counted[:, 0])
        scored = scored[sort_by(objects.image[scored])]
        by_image = sort_by(found.image[admitted])
        for start in range(0, len(admitted), PIECE):
            piece = by_image[start : start + PIECE]
            rows = admitted[piece]
            pairs = overlaps(
                *(table.shapes[0], rows, found.image[rows]),
                *(table.shapes[1], scored, objects.image[scored]),
                np.zeros(len(scored), bool),
                BACKGROUND_IOU,
            )
            true = scored[pairs.true]
            other = found.category[rows[pairs.detection]] != objects.category[true]
            _keep_nearest(self.iou, self.nearest, other, piece[pairs.detection], true, pairs.iou)

    def causes(self, threshold: int) -> NDArray[np.int8]:
        """The first of TIDE's tests that each detection meets."""
        least = self.table.protocol.thresholds[threshold]
        own, other = self.iou
        tests = {
            LOCALIZATION: (own >= BACKGROUND_IOU) & (own <= least),
            CLASSIFICATION: other >= least,
            DUPLICATE: own >= least,
            BACKGROUND: (own <= BACKGROUND_IOU) & (other <= BACKGROUND_IOU),
        }
        return np.select(list(tests.values()), list(map(np.int8, tests)), np.int8(BOTH))

    def errors(self, threshold: int, areas: int = 1) -> list[Errors]:
        """For each of the first `areas` area ranges.

        Of the detections whose fix would take one unfound box, the best is mended, and the others
        are only removed. A detection that scoring ignores can be mended too.
        """
        cause, bit = self.causes(threshold), 1 << threshold
        wrong = np.flatnonzero((cause <= LOCALIZATION) & (self.hit[:, 0] & bit == 0))
        aim = self.nearest[(cause[wrong] == CLASSIFICATION).astype(np.int64), wrong]
        found = []
        for area in range(areas):
            unfound = self.table.counted[:, area] & (self.table.found[:, area] & bit == 0)
            useful = np.flatnonzero(unfound[aim] & (self.hit[wrong, area] & bit == 0))
            target, best = np.unique(aim[useful], return_index=True)
            unfound[target] = False
            mended = wrong[useful[best]]
            found.append(Errors(cause, mended, target.astype(np.int64), np.flatnonzero(unfound)))
        return found


@numba.njit(cache=True, nogil=True)
def _keep_nearest(
    most: Floats, nearest: NDArray[np.int32], other: Flags, detection: Ints, true: Ints, iou: Floats
) -> None:
    for pair, d in enumerate(detection):
        side = int(other[pair])
        if iou[pair] > most[side, d]:
            most[side, d], nearest[side, d] = iou[pair], true[pair]
