"""The points of AP that each cause of error costs: its Shapley value over the 64 sets of fixes.

A set of fixes is a number, with a bit for each cause.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb

import numba
import numpy as np
from numpy.typing import NDArray

from gamblerlab.data.dataset import Dataset, Flags, Floats, Ints
from gamblerlab.errors import InputError, unknown_name
from gamblerlab.evaluation.causes import (
    BACKGROUND,
    BOTH,
    CAUSES,
    CLASSIFICATION,
    DUPLICATE,
    LOCALIZATION,
    MISSED,
    Diagnosis,
)
from gamblerlab.evaluation.matching import MatchTable
from gamblerlab.evaluation.metrics import Counts, Figure, defined_mean
from gamblerlab.evaluation.precision import class_totals, recall_points
from gamblerlab.evaluation.protocol import Protocol

Events = NDArray[np.int8]

SETS = 1 << len(CAUSES)
RANKINGS = 1 << MISSED  # fixing `missed` changes how many boxes there are, and not the ranking
SIZES = ("small", "medium", "large")
FREQUENCIES = {"r": "rare", "c": "common", "f": "frequent"}

# What an entry of the ranking is. The low bits hold 1 + the cause of a false alarm. The high bits
# hold 1 + the cause whose fix makes it a hit, or `ALWAYS` for a hit as it stands.
ALARM_BITS, ALARM_MASK, ALWAYS = 3, 0b111, 3


@dataclass(frozen=True)
class Target:
    """The figure to explain."""

    name: str
    thresholds: Sequence[int]
    area: int = 0
    scope: str = "all"


def choose_target(truth: Dataset, protocol: Protocol, name: str) -> Target:
    every = range(len(protocol.thresholds))
    targets = [Target("AP", every), Target("AP50", [0])]
    if not protocol.devkit:
        targets.append(Target("AP75", [5]))
        targets += [Target(f"AP{size[0]}", every, at, size) for at, size in enumerate(SIZES, 1)]
    if protocol.federated and truth.federation:
        targets += [Target(f"AP{key}", every, 0, group) for key, group in FREQUENCIES.items()]
    for target in targets:
        if target.name.lower() == name.lower():
            return target
    if name.upper().startswith("AR"):
        raise InputError("explain divides up average precision, and not recall. Try --metric AP.")
    raise unknown_name("metric", name, [target.name for target in targets])


def _summaries() -> Floats:
    """`(13, SETS)`: from AP under each set to AP as it is, the six parts, and each fix alone."""
    causes = len(CAUSES)
    weights = np.zeros((1 + 2 * causes, SETS))
    weights[0, 0] = 1
    for cause in range(causes):
        bit = 1 << cause
        for before in (each for each in range(SETS) if not each & bit):
            share = 1 / (causes * comb(causes - 1, before.bit_count()))
            weights[1 + cause, [before, before | bit]] = -share, share
        weights[1 + causes + cause, [0, bit]] = -1, 1
    return weights


class Parts:
    """A metric. Each scope has a figure of kind "score", six of kind "part" and six "alone".

    The scopes are all objects, each size, LVIS's frequency groups, and then each class. Classes
    have no "alone" figures, and their kinds are "class score" and "class part".
    """

    def __init__(self, diagnosis: Diagnosis, target: Target) -> None:
        table = diagnosis.table
        truth, protocol, objects = table.truth, table.protocol, table.truth.objects
        self.classes, self.steps, self.area = len(truth.names), protocol.recall_steps, target.area
        counted = table.counted[:, : 1 if protocol.devkit else None]
        self.true_boxes = objects.image, objects.category, counted.astype(np.float64)
        self.ranking, self.misses = _rank(diagnosis, target.thresholds, counted.shape[1])
        self.scopes = _scopes(table)

        figures = []
        for scope, (area, members) in self.scopes.items():
            boxes = np.flatnonzero(counted[:, area] & members[objects.category])
            figures += _figures(scope, boxes, "score", ["part", "alone"])
        scored = np.flatnonzero(counted[:, target.area])
        category = objects.category[scored]
        ends = np.cumsum(np.bincount(category, minlength=self.classes))
        by_class = np.split(scored[np.argsort(category, kind="stable")], ends[:-1])
        for name, boxes in zip(truth.names, by_class, strict=True):
            figures += _figures(name, boxes, "class score", ["class part"])
        self.figures: Sequence[Figure] = figures

    def __call__(self, counts: Counts) -> Floats:
        counts = np.ascontiguousarray(counts, np.int32)
        positives = class_totals(*self.true_boxes, counts, self.classes)
        values = _parts(*self.ranking, *self.misses, positives, counts, self.steps, _summaries())
        values = abs(values.round(11))  # so that a part of nothing is exactly 0
        means = [defined_mean(values[members, area]) for area, members in self.scopes.values()]
        own = values[:, self.area, : 1 + len(CAUSES)]
        return np.vstack([*means, own.reshape(-1, counts.shape[1])])


def _scopes(table: MatchTable) -> dict[str, tuple[int, Flags]]:
    """Each one's area range, and its classes."""
    everything, federation = np.ones(len(table.truth.names), bool), table.truth.federation
    scopes = {"all": (0, everything)}
    if not table.protocol.devkit:
        scopes |= {size: (at, everything) for at, size in enumerate(SIZES, 1)}
    if table.protocol.federated and federation:
        frequency = np.array(federation.frequency)
        scopes |= {name: (0, frequency == key) for key, name in FREQUENCIES.items()}
    return scopes


def _figures(name: str, boxes: Ints, score: str, kinds: list[str]) -> list[Figure]:
    lost = [Figure(name, boxes, kind, higher_is_better=False) for kind in kinds for _ in CAUSES]
    return [Figure(name, boxes, score), *lost]


def _rank(
    diagnosis: Diagnosis, thresholds: Sequence[int], areas: int
) -> tuple[tuple[Ints, Ints, Flags, Events], tuple[Ints, Ints, Flags]]:
    """One ranking for all thresholds and ranges, and the true boxes by class with their misses.

    It holds the table's rows, and each detection that a fix would move to another class.
    """
    table = diagnosis.table
    found, objects, admitted = table.detections, table.truth.objects, table.admitted
    errors = [diagnosis.errors(threshold, areas) for threshold in thresholds]

    def key(category: Ints, place: Ints) -> Ints:
        return category * len(admitted) + place

    own = key(table.category, diagnosis.place)
    fixed = [[key(objects.category[each.target], each.mended) for each in row] for row in errors]
    added = np.unique(np.concatenate([each for row in fixed for each in row]))
    keys = np.sort(np.concatenate([own, np.setdiff1d(added, own, assume_unique=True)]))
    rows = np.searchsorted(keys, own)

    events = np.zeros((len(thresholds), areas, len(keys)), np.int8)
    missed = np.zeros((len(thresholds), areas, len(objects)), bool)
    for at, threshold in enumerate(thresholds):
        alarm = 1 + errors[at][0].cause[diagnosis.place]
        for area, each in enumerate(errors[at]):
            hit, false = table.outcomes(threshold, area)
            events[at, area, rows] = false * alarm + hit * np.int8(ALWAYS << ALARM_BITS)
            mended = np.searchsorted(keys, fixed[at][area])
            events[at, area, mended] |= (1 + each.cause[each.mended]) << ALARM_BITS
            missed[at, area, each.missed] = True

    category, place = np.divmod(keys, max(len(admitted), 1))
    image, score = found.image[admitted[place]], found.score[admitted[place]]
    tied = np.zeros(len(keys), bool)
    tied[1:] = (np.diff(category) == 0) & (np.diff(image) == 0) & (np.diff(score) == 0)
    edges = np.arange(len(table.truth.names) + 1)
    boxes = np.argsort(objects.category, kind="stable")
    return (np.searchsorted(category, edges), image, tied, events), (
        np.searchsorted(objects.category[boxes], edges),
        objects.image[boxes],
        missed.take(boxes, axis=2),
    )


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _parts(
    starts: Ints,
    image: Ints,
    tied: Flags,
    events: Events,
    box_starts: Ints,
    box_image: Ints,
    missed: Flags,
    positives: Floats,
    counts: Counts,
    steps: int,
    summaries: Floats,
) -> Floats:
    """`(K, areas, 13, B)`. A class that fixing `missed` leaves with no box scores 100."""
    classes, areas, lanes = positives.shape
    result = np.full((classes, areas, len(summaries), lanes), np.nan)
    total, needed = np.empty((SETS, lanes)), np.empty((2, lanes))
    for k in range(classes):
        span = slice(starts[k], starts[k + 1])
        for area in range(areas):
            if not positives[k, area].any():
                continue
            total[:] = 0
            for t in range(len(events)):
                for b in range(lanes):
                    needed[0, b] = needed[1, b] = positives[k, area, b]
                for m in range(box_starts[k], box_starts[k + 1]):
                    if missed[t, area, m]:
                        _add(needed[1], counts[box_image[m]], -1)
                _walk(events[t, area, span], image[span], tied[span], counts, needed, steps, total)
                for b in range(lanes):
                    if needed[1, b] == 0:
                        for fixes in range(RANKINGS, SETS):
                            total[fixes, b] += steps + 1

            own, scale = result[k, area], 100 / (steps + 1) / len(events)
            for row in range(len(summaries)):
                for b in range(lanes):
                    own[row, b] = 0 if positives[k, area, b] else np.nan
                for fixes in range(SETS):
                    if summaries[row, fixes]:
                        _add(own[row], total[fixes], summaries[row, fixes] * scale)
    return result


@numba.njit(cache=True, nogil=True, inline="always")
def _add(total: Floats, values: Floats | Counts, factor: float) -> None:
    for b in range(len(total)):
        total[b] += factor * values[b]


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _walk(
    events: Events,
    image: Ints,
    tied: Flags,
    counts: Counts,
    needed: Floats,
    steps: int,
    total: Floats,
) -> None:
    """Add one class's area under the curve, in recall points, for every set of fixes.

    Going up from the bottom, each rise in the best precision so far counts for all the recall
    points reached there. Precision can rise only just above a false alarm, so a set is looked at
    only if it has passed one since its last hit.
    """
    lanes = counts.shape[1]
    last = len(events) - 1
    while last >= 0 and not events[last] >> ALARM_BITS:
        last -= 1
    while 0 <= last < len(events) - 1 and tied[last + 1]:
        last += 1
    if last < 0:
        return
    # Rows are the codes of the events. Row 0, for events of neither kind, is never read.
    alarms = np.zeros((1 + MISSED, lanes), np.int32)
    hits = np.zeros((1 + ALWAYS, lanes), np.int32)
    for at in range(last + 1):
        alarm, hit, own = events[at] & ALARM_MASK, events[at] >> ALARM_BITS, image[at]
        if alarm:
            for b in range(lanes):
                alarms[alarm, b] += counts[own, b]
        if hit:
            for b in range(lanes):
                hits[hit, b] += counts[own, b]

    best, scratch = np.zeros((RANKINGS, lanes)), np.empty((8, lanes))
    due = _ALL  # a bit for each ranking whose precision may have risen
    while last >= 0:
        # A repeated image's equal scores rank as a, b, a, b, as in `precision.py`.
        first, any_hit, own = last, events[last] >> ALARM_BITS, image[last]
        while tied[first]:
            first -= 1
            any_hit |= events[first] >> ALARM_BITS
        replay = first < last and any_hit != 0
        for copy in range(counts[own].max() if replay else 1):
            for at in range(last, first - 1, -1):
                if not events[at]:
                    continue
                alarm, hit = events[at] & ALARM_MASK, events[at] >> ALARM_BITS
                rankings = due & HIT_IN[hit]
                if rankings:
                    _raise(rankings, alarms, hits, needed, steps, best, total, scratch)
                due = (due & ~rankings) | ALARM_IN[alarm]
                for b in range(lanes):
                    alarms[alarm, b] -= counts[own, b] > copy if replay else counts[own, b]
                if hit:
                    for b in range(lanes):
                        hits[hit, b] -= counts[own, b] > copy if replay else counts[own, b]
        last = first - 1


def _rankings_that_fix(cause: int) -> int:
    return sum(1 << fixes for fixes in range(RANKINGS) if fixes >> cause & 1)


# By an event's code: the rankings in which it is a hit, and those in which it is a false alarm.
_ALL = (1 << RANKINGS) - 1
HIT_IN = np.array([0, _rankings_that_fix(CLASSIFICATION), _rankings_that_fix(LOCALIZATION), _ALL])
ALARM_IN = np.array([0, *(_ALL - _rankings_that_fix(cause) for cause in range(MISSED))])


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _raise(
    rankings: int,
    alarms: Counts,
    hits: Counts,
    needed: Floats,
    steps: int,
    best: Floats,
    total: Floats,
    scratch: Floats,
) -> None:
    """Credit any rise in precision here, in each of `rankings`."""
    found, ranked, rise = scratch[0], scratch[1], scratch[2]
    points, points_unmissed, others = scratch[3], scratch[4], scratch[5:]
    lanes = len(found)
    for cause in range(3):
        for b in range(lanes):
            others[cause, b] = alarms[1 + BOTH + cause, b]
    for mends in range(4):  # the fixes of classification and localization, which add hits
        if not rankings >> mends & 0x11111111:
            continue
        reclassify, relocate = float(mends & 1), float(mends >> 1)
        for b in range(lanes):
            found[b] = hits[ALWAYS, b] + reclassify * hits[1, b] + relocate * hits[2, b]
        for b in range(lanes):
            ranked[b] = found[b] + (1 - reclassify) * alarms[1, b] + (1 - relocate) * alarms[2, b]
        _reach(points, found, needed[0], steps)
        _reach(points_unmissed, found, needed[1], steps)
        for fixes in range(mends, RANKINGS, 4):
            if not rankings >> fixes & 1:
                continue
            both, duplicate = float(~fixes >> BOTH & 1), float(~fixes >> DUPLICATE & 1)
            background = float(~fixes >> BACKGROUND & 1)
            for b in range(lanes):
                rest = both * others[0, b] + duplicate * others[1, b] + background * others[2, b]
                rise[b] = max(found[b] / max(ranked[b] + rest, 1.0) - best[fixes, b], 0.0)
            for b in range(lanes):
                best[fixes, b] += rise[b]
            for b in range(lanes):
                total[fixes, b] += rise[b] * points[b]
            for b in range(lanes):
                total[RANKINGS + fixes, b] += rise[b] * points_unmissed[b]


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _reach(points: Floats, hits: Floats, needed: Floats, steps: int) -> None:
    for b in range(len(points)):
        points[b] = recall_points(hits[b], max(needed[b], 1.0), steps)
