"""Precision-recall curves, with each image counted any whole number of times."""

from collections.abc import Sequence

import numba
import numpy as np

from gamblerlab.data.dataset import Flags, Floats, Ints
from gamblerlab.evaluation.matching import MatchTable
from gamblerlab.evaluation.metrics import Counts, Figure, defined_mean
from gamblerlab.evaluation.precision import class_totals, recall_points

STEPS = 100
RECALLS = np.linspace(0, 1, STEPS + 1)
MAX_BANDS = 20  # classes whose own curves are resampled


class PrecisionCurves:
    """A metric: precision at each of `RECALLS`, averaged over classes and then for `banded` ones.

    Those are the classes with the most true boxes.
    """

    def __init__(self, table: MatchTable, threshold: int = 0, area: int = 0) -> None:
        truth, objects = table.truth, table.truth.objects
        hit, false = table.outcomes(threshold, area)
        rows, self.classes = np.flatnonzero(hit | false), len(truth.names)
        starts = np.searchsorted(table.category[rows], np.arange(self.classes + 1))
        self.ranking = starts, table.image[rows], hit[rows]
        boxes = np.flatnonzero(table.counted[:, area])
        category = objects.category[boxes]
        self.true_boxes = objects.image[boxes], category, np.ones((len(boxes), 1))
        self.banded = most_frequent(np.bincount(category, minlength=self.classes))
        curves = [Figure("all classes", boxes, "curve")]
        curves += [Figure(truth.names[k], boxes[category == k], "curve") for k in self.banded]
        self.figures: Sequence[Figure] = [figure for figure in curves for _ in RECALLS]

    def __call__(self, counts: Counts) -> Floats:
        curves = self.by_class(counts)
        return np.vstack([defined_mean(curves), *curves[self.banded]])

    def by_class(self, counts: Counts) -> Floats:
        """`(K, 101, B)` in points: the best precision at that recall or more, as COCO reads it."""
        positives = class_totals(*self.true_boxes, counts, self.classes)[:, 0]
        return _curves(*self.ranking, positives, counts)


def most_frequent(instances: Ints) -> Ints:
    order = np.argsort(-instances, kind="stable")[:MAX_BANDS]
    return order[instances[order] > 0]


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _curves(starts: Ints, image: Ints, hit: Flags, positives: Floats, counts: Counts) -> Floats:
    classes, lanes = positives.shape
    curves = np.zeros((classes, STEPS + 1, lanes))
    for k in range(classes):
        curve, hits, ranked = curves[k], np.zeros(lanes), np.zeros(lanes)
        for d in range(starts[k], starts[k + 1]):
            weight = counts[image[d]]
            for b in range(lanes):
                ranked[b] += weight[b]
            if not hit[d]:
                continue
            for b in range(lanes):
                if weight[b]:
                    hits[b] += weight[b]
                    point = int(recall_points(hits[b], positives[k, b], STEPS)) - 1
                    curve[point, b] = max(curve[point, b], 100 * hits[b] / ranked[b])
        for b in range(lanes):
            best = 0.0
            for point in range(STEPS, -1, -1):
                best = max(best, curve[point, b])
                curve[point, b] = best if positives[k, b] else np.nan
    return curves
