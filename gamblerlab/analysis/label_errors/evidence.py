"""What detections say about each label, and labels about each detection, as rows of features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.isotonic import IsotonicRegression

from gamblerlab.data.dataset import Dataset, Flags, Floats, Ints, Objects, xyxy_to_xywh
from gamblerlab.data.results.detections import Detections
from gamblerlab.data.results.fit import rank_within
from gamblerlab.evaluation.pairs import Pairs, box_area

SAME_OBJECT = 0.6  # the IoU from which several detectors' boxes are merged
SAME_LABEL = 0.75  # the IoU past which two labels are no more surely one object's

Features = dict[str, Any]


def _most(count: int, at: Ints, values: Floats, where: Flags) -> Floats:
    most = np.zeros(count)
    np.maximum.at(most, at[where], values[where])
    return most


def best_of(count: int, at: Ints, values: Floats, where: Flags) -> Ints:
    """For each of `count` rows, its pair of the highest value, or -1."""
    best, most = np.full(count, -1), _most(count, at, values, where)
    winners = np.flatnonzero(where & (values == most[at]))
    best[at[winners]] = winners
    return best


def _taken(values: Floats, at: Ints) -> Floats:
    """0 where `at` is -1."""
    return np.append(values, 0)[at]


def _size_and_aspect(rows: Objects | Detections) -> list[Floats]:
    sides = np.log((rows.boxes[:, 2:] - rows.boxes[:, :2]).clip(1))
    return [sides.sum(axis=1), sides[:, 0] - sides[:, 1]]


def _rank_in_image(found: Detections) -> Ints:
    order = np.lexsort((-found.score, found.image))
    rank = np.empty(len(found), np.int64)
    rank[order] = rank_within(found.image[order])
    return rank


def fuse(truth: Dataset, results: Sequence[Detections]) -> Detections:
    """One set of detections, scored from 0 to 1. Each has the mean score that the sets give it."""
    held = np.bincount(truth.objects.image, minlength=len(truth.files))
    sets = []
    for found in results:
        found = found[_judged(truth, found)]
        found = found[_rank_in_image(found) < 20 + 4 * held[found.image]]
        low, high = found.score.min(initial=0), found.score.max(initial=1)
        sets.append(
            replace(found, score=(found.score - low) / (high - low), masks=None, mask_area=None)
        )
    if len(sets) == 1:
        return sets[0]
    columns = (
        np.concatenate([getattr(each, name) for each in sets])
        for name in ("image", "category", "xywh", "score")
    )
    pool = Detections.from_xywh(*columns)
    source = np.repeat(np.arange(len(sets)), list(map(len, sets)))
    pairs = Pairs.of(pool, pool, SAME_OBJECT)
    score, boxes = np.zeros(len(pool)), np.zeros((len(pool), 4))
    for at in range(len(sets)):
        best = best_of(
            len(pool), pairs.one, pool.score[pairs.other], pairs.alike & (source[pairs.other] == at)
        )
        vote = _taken(pool.score[pairs.other], best)
        score, boxes = (
            score + vote,
            boxes + vote[:, None] * pool.boxes[np.append(pairs.other, 0)[best]],
        )
    rank = np.argsort(np.argsort(-pool.score, kind="stable"))
    outranked = pairs.alike & (rank[pairs.other] < rank[pairs.one])
    keep = (np.bincount(pairs.one[outranked], minlength=len(pool)) == 0) & (score > 0)
    xywh = xyxy_to_xywh(boxes[keep] / score[keep, None])
    return Detections.from_xywh(
        pool.image[keep], pool.category[keep], xywh, score[keep] / len(sets)
    )


def _judged(truth: Dataset, found: Detections) -> Flags:
    """LVIS says nothing of a class that was not looked for in an image."""
    if truth.federation is None:
        return np.ones(len(found), bool)
    labelled = np.column_stack([truth.objects.image, truth.objects.category])
    return _among(truth, found, np.vstack([labelled, truth.federation.negative]))


def _among(truth: Dataset, found: Detections, cells: Ints) -> Flags:
    """Whether each detection's image and class are one of these pairs."""
    classes = len(truth.names)
    return np.isin(found.image * classes + found.category, cells @ [classes, 1])


class Witness:
    """Fused detections, and what is known of them and of each class before anything is planted.

    A class's figures must not follow the planting, or they would give the planted labels away.
    """

    def __init__(self, truth: Dataset, found: Detections) -> None:
        self.truth, self.found = truth, found
        labels, pairs = truth.objects, Pairs.of(found, truth.objects, 0.3)
        support = found.score[pairs.one] * pairs.iou**2
        strength = _most(len(labels), pairs.other, support, pairs.alike)
        hit = _most(len(found), pairs.one, pairs.iou, pairs.alike) > 0.5
        self._strength = self._class_means(labels.category, strength)
        self._precision = self._class_means(found.category, hit, found.score**2)
        self._usual = [
            self._class_means(labels.category, each) for each in _size_and_aspect(labels)
        ]
        # The share of each class's labels that the detectors notice at all.
        self.recall = self._class_means(labels.category, strength > 0)

        # How often a detection of each one's score is a hit, and how often the detectors' best
        # guess at an object that they see is its label's class.
        self.precision = np.zeros(len(found))
        if len(found):
            self.precision = IsotonicRegression(out_of_bounds="clip").fit_transform(
                found.score, hit
            )
        best_guess = _most(len(labels), pairs.other, support, pairs.iou > 0)
        self.agreement = self._class_means(labels.category, strength == best_guess, best_guess)

        held = np.bincount(labels.image, minlength=len(truth.files))
        rank = _rank_in_image(found)
        eligible = (rank < 5 + 1.5 * held[found.image]) & ~self._in_crowds() & (box_area(found) > 0)
        if truth.federation:
            eligible &= ~_among(truth, found, truth.federation.not_exhaustive)
        self.candidates = np.flatnonzero(eligible)  # for an object that has no label
        own = found[self.candidates]
        pairs = Pairs.of(own, own)
        above = own.score[pairs.other] > own.score[pairs.one]
        covered = _covered(pairs, box_area(own), box_area(own))[0]
        best = _most(len(truth.files), own.image, own.score, own.score > -1)
        self._fixed = {
            "score": own.score,
            "score beside the image's best": own.score / best[own.image].clip(1e-9),
            "on a better detection": _most(len(own), pairs.one, pairs.iou, above & pairs.alike),
            "on another class's": _most(len(own), pairs.one, pairs.iou, above & ~pairs.alike),
            "inside a better detection": _most(len(own), pairs.one, covered, above),
            "class's precision": self._precision[own.category],
            **self._shape(own),
        }

    def _class_means(
        self, category: Ints, values: Floats | Flags, weights: Floats | float = 1.0
    ) -> Floats:
        weights, count = np.broadcast_to(weights, len(category)), len(self.truth.names)
        total = np.bincount(category, weights, count).clip(1e-9)
        return np.bincount(category, values * weights, count) / total

    def _in_crowds(self) -> Flags:
        crowds = self.truth.objects[self.truth.objects.crowd]
        pairs = Pairs.of(self.found, crowds, 1e-9)
        covered = _covered(pairs, box_area(self.found), box_area(crowds))[0]
        return _most(len(self.found), pairs.one, covered, pairs.alike) > 0.5

    def _shape(self, rows: Objects | Detections) -> Features:
        plain = _size_and_aspect(rows)
        size, aspect = (
            abs(own - usual[rows.category]) for own, usual in zip(plain, self._usual, strict=True)
        )
        return {"size": plain[0], "odd size": size, "odd aspect": aspect}

    def examine(self, labels: Objects) -> "Evidence":
        found, count = self.found, len(labels)
        pairs = Pairs.of(found, labels)
        at, iou, alike, score = pairs.other, pairs.iou, pairs.alike, found.score[pairs.one]
        support = score * iou**2
        # A detection speaks for the label of its class that it fits best, and less for any other.
        fit = _most(len(found), pairs.one, iou, alike)
        claimed = best_of(len(found), pairs.one, iou, alike)[pairs.one] == np.arange(len(iou))
        own, rival = (
            best_of(count, at, support, claimed),
            best_of(count, at, support * (1 - fit[pairs.one]), ~alike & (iou > 0.4)),
        )
        strength = _taken(support, own)
        others = Pairs.of(labels, labels)
        apart = others.one != others.other
        weaker = (strength[others.one] < strength[others.other]) | (
            (strength[others.one] == strength[others.other]) & (others.one > others.other)
        )
        of_labels = {
            **{
                f"score from IoU {least}": _most(count, at, score, claimed & (iou >= least))
                for least in (0.2, 0.5, 0.7, 0.85)
            },
            "score, even if shared": _most(count, at, score, alike & (iou >= 0.5)),
            "best IoU": _most(count, at, iou, alike),
            "best IoU of any class": _most(count, at, iou, iou > 0),
            "own IoU": _taken(iou, own),
            "own score": _taken(score, own),
            "rival's IoU": _taken(iou, rival),
            "rival's score": _taken(score, rival),
            "rival's fit elsewhere": _taken(fit[pairs.one], rival),
            "on a stronger label": _most(
                count, others.one, others.iou.clip(max=SAME_LABEL), apart & others.alike & weaker
            ),
            "on another class's": _most(count, others.one, others.iou, ~others.alike),
            "class's strength": self._strength[labels.category],
            "labels in the image": np.bincount(labels.image)[labels.image],
            **self._shape(labels),
        }

        inside, around = _covered(pairs, box_area(found), box_area(labels))
        size, rows = len(found), self.candidates
        spare = iou * (1 - strength[at])  # on a label that has no better detection
        of_detections = {
            "fit": fit,
            "on another class's label": _most(size, pairs.one, iou, ~alike),
            "on a spare label": _most(size, pairs.one, spare, iou > 0),
            "inside a label": _most(size, pairs.one, inside, alike),
            "around a label": _most(size, pairs.one, around, alike),
        }
        return Evidence(
            pd.DataFrame(of_labels),
            pd.DataFrame({name: own[rows] for name, own in of_detections.items()} | self._fixed),
            fit[rows] < 0.5,
            np.append(pairs.one, -1)[own],
            np.append(pairs.one, -1)[rival],
        )


@dataclass(frozen=True)
class Evidence:
    labels: pd.DataFrame  # a row for each label, and a column for each feature
    candidates: pd.DataFrame  # a row for each of the witness's candidates
    unlabelled: Flags  # per candidate: no label of its class lies on it
    own: Ints  # (M,): the detection of its own class that speaks most for each label, or -1
    rival: Ints  # (M,): likewise of another class


def _covered(pairs: Pairs, one_area: Floats, other_area: Floats) -> tuple[Floats, Floats]:
    """The share of each box of a pair that the other covers."""
    one, other = one_area[pairs.one], other_area[pairs.other]
    shared = pairs.iou * (one + other) / (1 + pairs.iou)
    return shared / one, shared / other
