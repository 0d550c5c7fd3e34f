"""Average precision from a match table, with each image counted any whole number of times."""

import numba
import numpy as np
from numpy.typing import NDArray

from gamblerlab.data.dataset import Flags, Floats, Ints
from gamblerlab.evaluation.matching import Bits, MatchTable
from gamblerlab.evaluation.protocol import IOU_THRESHOLDS

Counts = NDArray[np.int32]


def average_precision(table: MatchTable, counts: NDArray[np.integer] | None = None) -> Floats:
    """AP in points as `(K, 4, 10, B)`: class, area range, IoU threshold and weighting.

    `counts` is `(N, B)`: how often each image occurs in each of `B` weightings (by default, one
    weighting with each image once). The result is what the official scorer gives on a dataset
    with the images really repeated. It is NaN where a class has no true box.
    """
    truth = table.truth
    if counts is None:
        counts = np.ones((len(truth.image_ids), 1), np.int32)
    counts = np.ascontiguousarray(counts, np.int32)
    classes = len(truth.names)
    objects = truth.objects
    return _precision(
        np.searchsorted(table.category, np.arange(classes + 1)),
        table.image,
        table.score,
        table.hit,
        table.false_alarm,
        _positives(objects.image, objects.category, table.counted, counts, classes),
        counts,
        len(IOU_THRESHOLDS),
    )


def summarize(precision: Floats, table: MatchTable) -> dict[str, Floats]:
    """The usual summary figures, each `(B,)`, from the output of `average_precision`."""
    by_area = precision.mean(axis=2)
    figures = {
        "AP": by_area[:, 0],
        "AP50": precision[:, 0, 0],
        "AP75": precision[:, 0, 5],
        "APs": by_area[:, 1],
        "APm": by_area[:, 2],
        "APl": by_area[:, 3],
    }
    if table.protocol.federated and table.truth.federation:
        frequency = np.array(table.truth.federation.frequency)
        figures |= {f"AP{group}": by_area[frequency == group, 0] for group in "rcf"}
    return {name: defined_mean(values) for name, values in figures.items()}


def defined_mean(values: Floats) -> Floats:
    """The mean over the first axis of what is not NaN; NaN where nothing is."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0)


@numba.njit(cache=True, nogil=True)
def _positives(image: Ints, category: Ints, counted: Flags, counts: Counts, classes: int) -> Floats:
    """True boxes to be found, `(K, 4, B)`."""
    total = np.zeros((classes, counted.shape[1], counts.shape[1]))
    for m in range(len(image)):
        for r in range(counted.shape[1]):
            if counted[m, r]:
                _add(total[category[m], r], counts[image[m]], 1)
    return total


@numba.njit(cache=True, nogil=True, inline="always")
def _add(total: Floats, weight: Counts, sign: int) -> None:
    for b in range(len(total)):
        total[b] += sign * weight[b]


@numba.njit(cache=True, nogil=True, error_model="numpy", inline="always")
def _recall_points(hits: float, positives: float) -> float:
    """How many of the 101 recall points `hits` reach, compared in floating point as COCO does."""
    whole = np.floor(100 * hits / positives)
    return whole + (whole * 0.01 <= hits / positives) if hits > 0 else 0.0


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
                                        weight, needed,
                                    )  # fmt: skip
                                elif false_alarm[d, r] >> t & 1:
                                    _add(alarms[t], weight, -1)
                last = first - 1

            for t in range(thresholds):
                for b in range(lanes):
                    total[t, b] = total[t, b] * 100 / 101 if needed[b] > 0 else np.nan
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
) -> None:
    """Take one hit off the ranking, and credit the recall points that it was first to reach."""
    for b in range(len(total)):
        after = hits[b]
        before = after - weight[b]
        best[b] = max(best[b], after / max(after + alarms[b] + always_false[b], 1.0))
        total[b] += best[b] * (_recall_points(after, needed[b]) - _recall_points(before, needed[b]))
        hits[b] = before
