"""The errors that cost most, and the objects that one method finds and the other does not."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gamblerlab.columns import CORNERS
from gamblerlab.data.dataset import Dataset, Flags, Floats, Ints
from gamblerlab.evaluation.causes import (
    BACKGROUND,
    BOTH,
    CAUSES,
    CLASSIFICATION,
    LOCALIZATION,
    MISSED,
    Diagnosis,
)
from gamblerlab.evaluation.matching import MatchTable

TRUE_CORNERS = [f"true_{name}" for name in CORNERS]
PER_CLASS = 2  # examples of one class that come before any other class's


class Prices:
    """What single changes to one run's ranking would add to its AP, in points.

    AP is taken as the mean precision at the hits, without interpolation, and at one threshold.
    """

    def __init__(self, diagnosis: Diagnosis, threshold: int, area: int, members: Flags) -> None:
        table = diagnosis.table
        self.hit, self.false = table.outcomes(threshold, area)
        self.admitted, classes = len(table.admitted), len(members)
        self.keys = table.category * self.admitted + diagnosis.place
        self.starts = np.searchsorted(table.category, np.arange(classes + 1))
        counted = table.truth.objects.category[table.counted[:, area]]
        self.positives = np.bincount(counted, minlength=classes) * members
        # What a unit of precision at one hit is worth, in each class.
        self.worth = 100 * (self.positives > 0) / self.positives.clip(1)
        self.worth /= max(np.count_nonzero(self.positives), 1)

        self.category, rows = table.category, np.arange(len(table.row))
        self._hits, self._ranked = _running(self.hit), _running(self.hit | self.false)
        hits, rank = self._above(self.category, rows + 1)
        self.precision = self.hit * hits / rank.clip(1)
        self._freed = _running(self.precision / (rank - 1).clip(1))
        self._lifted = _running(self.hit * (1 - self.precision) / (rank + 1))
        self._turned = _running(self.hit / rank.clip(1))

    def _above(self, category: Ints, row: Ints) -> tuple[Floats, Floats]:
        start = self.starts[category]
        return self._hits[row] - self._hits[start], self._ranked[row] - self._ranked[start]

    def removing(self) -> Floats:
        """Each row of the table, if it is a false alarm."""
        below = self._freed[self.starts[self.category + 1]] - self._freed[:-1]
        return self.false * below * self.worth[self.category]

    def adding(self, category: Ints, place: Ints, instead: Flags) -> Floats:
        """A hit of each class, ranked as the detection at `place`, or `instead` of its alarm."""
        row = np.searchsorted(self.keys, category * self.admitted + place)
        hits, rank = self._above(category, row)
        end = self.starts[category + 1]
        lifted, turned = (sums[end] - sums[row] for sums in (self._lifted, self._turned))
        below = np.where(instead, turned, lifted)
        return ((hits + 1) / (rank + 1) + below) * self.worth[category]


def _running(values: Floats | Flags) -> Floats:
    return np.concatenate([[0.0], np.cumsum(values)])


def costliest_errors(
    diagnosis: Diagnosis, prices: Prices, threshold: int, area: int, count: int
) -> pd.DataFrame:
    """Up to `count` cases of each cause."""
    table, objects = diagnosis.table, diagnosis.table.truth.objects
    errors = diagnosis.errors(threshold, area + 1)[area]
    cost, false = np.zeros(len(table.admitted)), np.zeros(len(table.admitted), bool)
    cost[diagnosis.place], false[diagnosis.place] = prices.removing(), prices.false
    instead = false[errors.mended] & (errors.cause[errors.mended] == LOCALIZATION)
    cost[errors.mended[instead]] = 0
    cost[errors.mended] += prices.adding(objects.category[errors.target], errors.mended, instead)
    found, cases = table.detections, []
    for cause, name in enumerate(CAUSES[:MISSED]):
        own = np.flatnonzero((errors.cause == cause) & (cost > 0))
        rows = table.admitted[own]
        own = own[_varied(cost[own], found.image[rows], found.category[rows], count)]
        true = diagnosis.nearest[int(cause in (CLASSIFICATION, BOTH)), own]
        true = np.full(len(own), -1) if cause == BACKGROUND else true
        case = _true_columns(table.truth, true) | _found_columns(table, table.admitted[own])
        cases.append(pd.DataFrame({"cause": name, "cost": cost[own]} | case))

    # A miss costs its share of its class's recall. Within a class, the largest come first.
    missed = errors.missed[np.argsort(-objects.area[errors.missed], kind="stable")]
    missed = missed[prices.positives[objects.category[missed]] > 0]
    cost = prices.worth[objects.category[missed]]
    chosen = _varied(cost, objects.image[missed], objects.category[missed], count)
    case = _found_columns(table, np.full(len(chosen), -1))
    case |= _true_columns(table.truth, missed[chosen])
    cases.append(pd.DataFrame({"cause": CAUSES[MISSED], "cost": cost[chosen]} | case))
    return pd.concat(cases, ignore_index=True)


@dataclass(frozen=True)
class Finds:
    """For each true box, what one run's hit on it adds to AP, and that hit's score and box."""

    credit: Floats
    score: Floats
    boxes: Floats

    @classmethod
    def of(cls, table: MatchTable, prices: Prices, threshold: int, area: int) -> "Finds":
        row = table.taken_by[:, threshold]
        taken = (row >= 0) & table.counted[:, area]
        row, count = row[taken], len(taken)
        finds = cls(np.zeros(count), np.full(count, np.nan), np.full((count, 4), np.nan))
        finds.credit[taken] = prices.precision[row] * prices.worth[table.category[row]]
        finds.score[taken] = table.score[row]
        finds.boxes[taken] = table.shapes[0].boxes[table.row[row]]
        return finds


def changed_objects(
    truth: Dataset, baseline: Sequence[Finds], method: Sequence[Finds], count: int
) -> tuple[pd.DataFrame, dict[str, int]]:
    """Objects that most runs of one side find, and most of the other's do not; and how many."""
    objects, cases, totals = truth.objects, [], {}
    for name, finder, loser in (("gained", method, baseline), ("lost", baseline, method)):
        own, other = (np.array([each.credit for each in side]) for side in (finder, loser))
        rows = np.flatnonzero(((own > 0).mean(axis=0) > 0.5) & ((other > 0).mean(axis=0) < 0.5))
        totals[name] = len(rows)
        cost = own[:, rows].mean(axis=0) - other[:, rows].mean(axis=0)
        chosen = _varied(cost, objects.image[rows], objects.category[rows], count)
        rows, run = rows[chosen], own[:, rows[chosen]].argmax(axis=0)
        case = {"cause": name, "cost": cost[chosen]} | _true_columns(truth, rows)
        case["predicted"] = case["true"]
        case["score"] = np.array([each.score[rows] for each in finder])[run, np.arange(len(run))]
        boxes = np.array([each.boxes[rows] for each in finder])[run, np.arange(len(run))]
        cases.append(pd.DataFrame(case | dict(zip(CORNERS, boxes.T, strict=True))))
    return pd.concat(cases, ignore_index=True), totals


def _varied(cost: Floats, image: Ints, category: Ints, count: int) -> Ints:
    """The costliest, one to an image, and few to a class while other classes have any."""
    ranked = pd.DataFrame({"cost": cost, "image": image, "category": category})
    ranked = ranked.sort_values("cost", ascending=False, kind="stable").drop_duplicates("image")
    turn = ranked.groupby("category").cumcount() // PER_CLASS
    return ranked.index[np.sort(np.argsort(turn.to_numpy(), kind="stable")[:count])].to_numpy()


def _pick(values: np.ndarray, rows: Ints, blank: object = np.nan) -> np.ndarray:
    """`values` at `rows`, and `blank` where a row is -1."""
    picked = np.full((len(rows), *values.shape[1:]), blank)
    picked[rows >= 0] = values[rows[rows >= 0]]
    return picked


def _true_columns(truth: Dataset, rows: Ints) -> dict[str, object]:
    objects, names = truth.objects, np.array(truth.names, object)
    return {
        "image": _pick(objects.image, rows, -1),
        "annotation_id": _pick(objects.id, rows, None),
        "true": _pick(names, _pick(objects.category, rows, -1), None),
        **dict(zip(TRUE_CORNERS, _pick(objects.boxes, rows).T, strict=True)),
    }


def _found_columns(table: MatchTable, rows: Ints) -> dict[str, object]:
    found, names = table.detections, np.array(table.truth.names, object)
    return {
        "image": _pick(found.image, rows, -1),
        "predicted": _pick(names, _pick(found.category, rows, -1), None),
        "score": _pick(found.score, rows),
        **dict(zip(CORNERS, _pick(table.shapes[0].boxes, rows).T, strict=True)),
    }
