"""Average precision from a match table, with each image counted any whole number of times."""

from collections.abc import Sequence

import numba
import numpy as np
from numpy.typing import NDArray

from gamblerlab.data.dataset import Flags, Floats, Ints
from gamblerlab.evaluation.matching import Bits, MatchTable
from gamblerlab.evaluation.metrics import Counts, Figure, defined_mean


class AveragePrecision:
    """The metric of COCO, LVIS and VOC: the usual summary figures, and then each class's AP."""

    def __init__(self, table: MatchTable) -> None:
        truth, counted = table.truth, table.counted
        objects, self.classes = truth.objects, len(truth.names)
        starts = np.searchsorted(table.category, np.arange(self.classes + 1))
        self.ranking = starts, table.image, table.score, table.hit, table.false_alarm
        self.true_boxes = objects.image, objects.category, counted.astype(np.float64)
        self.protocol = table.protocol
        self.groups: dict[str, Flags] = {}  # of classes
        if table.protocol.federated and truth.federation:
            frequency = np.array(truth.federation.frequency)
            self.groups = {f"AP{group}": frequency == group for group in "rcf"}

        scored = np.flatnonzero(counted[:, 0])
        category = objects.category[scored]
        boxes = dict.fromkeys(("AP", "AP50", "AP75"), scored)
        boxes |= {f"AP{size}": np.flatnonzero(counted[:, at]) for at, size in enumerate("sml", 1)}
        boxes |= {name: scored[members[category]] for name, members in self.groups.items()}
        if self.protocol.devkit:
            boxes = dict.fromkeys(("AP", "AP50"), scored)
        ends = np.cumsum(np.bincount(category, minlength=self.classes))
        by_class = np.split(scored[np.argsort(category, kind="stable")], ends[:-1])
        self.figures: Sequence[Figure] = [
            *(Figure(name, own) for name, own in boxes.items()),
            *(Figure(name, own, "class") for name, own in zip(truth.names, by_class, strict=True)),
        ]

    def __call__(self, counts: Counts) -> Floats:
        precision = self.precision(counts)
        return np.vstack([*self.summarize(precision).values(), precision[:, 0].mean(axis=1)])

    def precision(self, counts: NDArray[np.integer]) -> Floats:
        """AP in points as `(K, 4, T, B)`: class, area range, IoU threshold and weighting.

        That is what the official scorer gives on a dataset with each image really repeated as
        `counts` says. It is NaN where a class has no true box.
        """
        counts = np.ascontiguousarray(counts, np.int32)
        positives = class_totals(*self.true_boxes, counts, self.classes)
        thresholds, steps = len(self.protocol.thresholds), self.protocol.recall_steps
        return _precision(*self.ranking, positives, counts, thresholds, steps)

    def summarize(self, precision: Floats) -> dict[str, Floats]:
        """The summary figures, each `(B,)`."""
        by_area = precision.mean(axis=2)
        if self.protocol.devkit:
            return dict.fromkeys(("AP", "AP50"), defined_mean(by_area[:, 0]))
        figures = {
            "AP": by_area[:, 0],
            "AP50": precision[:, 0, 0],
            "AP75": precision[:, 0, 5],
            "APs": by_area[:, 1],
            "APm": by_area[:, 2],
            "APl": by_area[:, 3],
        }
        figures |= {name: by_area[members, 0] for name, members in self.groups.items()}
        return {name: defined_mean(values) for name, values in figures.items()}


def once_each(table: MatchTable) -> Counts:
    """The one weighting that is the dataset itself."""
    return np.ones((len(table.truth.image_ids), 1), np.int32)


@numba.njit(cache=True, nogil=True)
def class_totals(
    image: Ints, category: Ints, values: Floats, counts: Counts, classes: int
) -> Floats:
    """Sums of the columns of `values` over each class's rows, as `(K, columns, B)`."""
    total = np.zeros((classes, values.shape[1], counts.shape[1]))
    for m in range(len(image)):
        for r in range(values.shape[1]):
            if values[m, r]:
                _add(total[category[m], r], counts[image[m]], values[m, r])
    return total


@numba.njit(cache=True, nogil=True, inline="always")
def _add(total: Floats, weight: Counts, factor: float) -> None:
    for b in range(len(total)):
        total[b] += factor * weight[b]


@numba.njit(cache=True, nogil=True, error_model="numpy", inline="always")
def recall_points(hits: float, positives: float, steps: int) -> float:
    """How many of the `steps + 1` recall points `hits` reach, or with no steps the recall itself.

    They are compared in floating point, as the official scorers compare them.
    """
    recall = hits / positives
    whole = np.floor(steps * hits / positives)
    points = whole + (whole * (1 / steps) <= recall) if hits > 0 else 0.0
    return points if steps else recall


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _precision(
    starts: Ints,
    image: Ints,
    score: Floats,
    hit: Bits,
    false_alarm: Bits,
    positives: Floats,
    counts: Counts,
    thresholds: int,
    steps: int,
) -> Floats:
    """Walk each class's ranking from the bottom, where the best precision so far is known.

    The innermost loops run over weightings, so that they vectorise. Most detections are false at
    every threshold; those are kept in one shared tally.
    """
    classes, ranges, lanes = positives.shape
    everywhere = (1 << thresholds) - 1
    result = np.zeros((classes, ranges, thresholds, lanes))
    once = np.empty(lanes, np.int32)
    for k in range(classes):
        for r in range(ranges):
            needed, total = positives[k, r], result[k, r]
            always_false = np.zeros(lanes)
            hits = np.zeros((thresholds, lanes))
            alarms = np.zeros((thresholds, lanes))
            best = np.zeros((thresholds, lanes))
            last = starts[k + 1] - 1
            while last >= starts[k] and hit[last, r] == 0:
                last -= 1  # nothing below the last hit changes AP
            while last + 1 < starts[k + 1] and last >= starts[k] and _tied(image, score, last + 1):
                last += 1

            for d in range(starts[k], last + 1):
                if false_alarm[d, r] == everywhere:
                    _add(always_false, counts[image[d]], 1)
                elif hit[d, r] | false_alarm[d, r]:
                    for t in range(thresholds):
                        if hit[d, r] >> t & 1:
                            _add(hits[t], counts[image[d]], 1)
                        elif false_alarm[d, r] >> t & 1:
                            _add(alarms[t], counts[image[d]], 1)

            while last >= starts[k]:
                # A repeated image's equal scores rank as a, b, a, b and not as a, a, b, b, so a
                # tie that holds a hit is replayed once for each copy.
                first, any_hit = last, hit[last, r]
                while first > starts[k] and _tied(image, score, first):
                    first -= 1
                    any_hit |= hit[first, r]
                weight, copies = counts[image[last]], 1
                replay = first < last and any_hit != 0
                if replay:
                    copies = weight.max()
                for copy in range(copies):
                    if replay:
                        for b in range(lanes):
                            once[b] = counts[image[last], b] > copy
                        weight = once
                    for d in range(last, first - 1, -1):
                        if false_alarm[d, r] == everywhere:
                            _add(always_false, weight, -1)
                        elif hit[d, r] | false_alarm[d, r]:
                            for t in range(thresholds):
                                if hit[d, r] >> t & 1:
                                    _credit(
                                        total[t], best[t], hits[t], alarms[t], always_false,
                                        weight, needed, steps,
                                    )  # fmt: skip
                                elif false_alarm[d, r] >> t & 1:
                                    _add(alarms[t], weight, -1)
                last = first - 1

            for t in range(thresholds):
                for b in range(lanes):
                    total[t, b] = total[t, b] * 100 / (steps + 1) if needed[b] > 0 else np.nan
    return result


@numba.njit(cache=True, nogil=True, inline="always")
def _tied(image: Ints, score: Floats, d: int) -> bool:
    """Whether detection `d` has the image and the score of the one ranked above it."""
    return image[d] == image[d - 1] and score[d] == score[d - 1]


@numba.njit(cache=True, nogil=True, error_model="numpy", inline="always")
def _credit(
    total: Floats,
    best: Floats,
    hits: Floats,
    alarms: Floats,
    always_false: Floats,
    weight: Counts,
    needed: Floats,
    steps: int,
) -> None:
    """Take one hit off the ranking, and credit the recall points that it was first to reach."""
    for b in range(len(total)):
        after = hits[b]
        before = after - weight[b]
        best[b] = max(best[b], after / max(after + alarms[b] + always_false[b], 1.0))
        reached = recall_points(after, needed[b], steps) - recall_points(before, needed[b], steps)
        total[b] += best[b] * reached
        hits[b] = before
