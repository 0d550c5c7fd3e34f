"""From planted errors to the probability of real ones.

A model learns to tell planted errors from the labels as given. That alone would be wrong twice
over: it learns the planted rate, and the given labels hold real errors. But its odds are the ratio
of two densities, that of errors over that of the given labels. Where only errors are found, the
given labels' density is that of errors times their true rate. So the least ratio of the two gives
that rate, and the rate times the odds gives each label's probability.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.isotonic import IsotonicRegression

from gamblerlab.analysis.label_errors.evidence import SAME_OBJECT, Evidence, Witness, best_of
from gamblerlab.analysis.label_errors.keys import KINDS
from gamblerlab.data.builders.damage import as_objects, joined, moved_sides, placed_anywhere
from gamblerlab.data.dataset import Dataset, Flags, Floats, Ints, Objects
from gamblerlab.evaluation.pairs import Pairs

MISSING, SPURIOUS, MISLABELLED, LOOSE, REPEATED = range(len(KINDS))
CLEAN = -1
RATE = 0.035  # of each kind in each round: low, so that errors seldom meet
PLANTED = 1500  # of each kind, over all rounds
MOST_ROUNDS, MOST_CLEAN = 40, 20_000
SURE, LOOK_ALIKES = 0.99, 1.5
LEAST_REPEAT = 0.6  # the IoU below which two labels are neighbours
DOUBT = 12  # a spurious label's probability is multiplied by its class's recall to this power
SIZES = 3  # strata of missing boxes, since people overlook small objects at another rate
MOST_CONFUSED = 0.05  # the share of boxes that a detector is taken to misname steadily, at most
PLATEAU = 0.5  # in log odds

# For each kind, the features that raise its odds and those that lower them. A model held to these
# directions cannot learn the quirks of the planting, so it also knows errors of other makes.
_SUPPORT = [f"score from IoU {least}" for least in (0.2, 0.5, 0.7, 0.85)]
SIGNS = {
    MISSING: (
        ["score", "score beside the image's best", "class's precision"],
        [
            *("fit", "on another class's label", "on a spare label"),
            *("inside a label", "around a label", "inside a better detection"),
            *("on a better detection", "on another class's", "odd size", "odd aspect"),
        ],
    ),
    SPURIOUS: (
        ["class's strength", "size"],
        [*_SUPPORT, "best IoU", "best IoU of any class", "labels in the image"],
    ),
    MISLABELLED: (
        ["rival's IoU", "rival's score", "best IoU of any class", "class's strength"],
        [*_SUPPORT, "score, even if shared", "rival's fit elsewhere", "on another class's"],
    ),
    LOOSE: (
        ["own score", _SUPPORT[0], "class's strength", "size", "odd aspect"],
        ["own IoU", "best IoU", "best IoU of any class", *_SUPPORT[2:], "labels in the image"],
    ),
    REPEATED: (["on a stronger label"], ["own score", "labels in the image"]),
}


@dataclass(frozen=True)
class Suspicion:
    labels: Floats  # (M, kinds): the probability of each kind of error; `missing` is 0
    candidates: Floats  # the probability that each candidate is an object with no label
    findable: float  # the share of missing boxes that would be a candidate at all


def judged(objects: Objects) -> Flags:
    return ~objects.crowd & ~objects.difficult & (objects.box_area > 0)


def _plant(truth: Dataset, random: np.random.Generator) -> tuple[Objects, Ints, Objects]:
    """Damaged labels, the kind of each one's error, and the boxes that were dropped."""
    objects, count = truth.objects, len(truth.objects)
    kind = (random.random(count) / RATE).astype(np.int64)
    kind[(kind >= len(KINDS)) | ~judged(objects)] = CLEAN
    category, boxes = objects.category.copy(), objects.boxes.copy()

    rows, used = np.flatnonzero(kind == MISLABELLED), np.flatnonzero(truth.instances)
    category[rows] = np.where(
        random.random(len(rows)) < 0.5,
        random.choice(objects.category, len(rows)),
        random.choice(used, len(rows)),
    )
    kind[rows[category[rows] == objects.category[rows]]] = CLEAN
    rows = np.flatnonzero(kind == LOOSE)
    shifts = random.uniform(-1, 1, (len(rows), 4))
    shifts *= random.uniform(0.15, 0.49, (len(rows), 1)) / abs(shifts).max(axis=1, keepdims=True)
    boxes[rows] = moved_sides(truth, rows, shifts)

    spurious, repeated = (np.flatnonzero(kind == each) for each in (SPURIOUS, REPEATED))
    shifts = random.uniform(-0.1, 0.1, (len(repeated), 4)) * random.random((len(repeated), 1))
    rows = np.concatenate([spurious, repeated])
    new = [
        placed_anywhere(truth, spurious, random.random((len(spurious), 2))),
        moved_sides(truth, repeated, shifts),
    ]
    added = as_objects(
        objects.image[rows], objects.category[rows], np.vstack(new), objects.id[rows]
    )
    added.category[: len(spurious) // 2] = random.choice(used, len(spurious) // 2)
    own, keep = np.where(kind == SPURIOUS, CLEAN, kind), kind != MISSING
    labels = joined(replace(objects, category=category, boxes=boxes)[keep], added)
    return labels, np.concatenate([own[keep], kind[rows]]), objects[~keep]


def suspect(witness: Witness, given: Evidence, random: np.random.Generator) -> Suspicion:
    truth = witness.truth
    candidates, real = witness.found[witness.candidates], judged(truth.objects)
    of_labels, of_candidates, dropped = [], [], 0
    for _ in range(int(np.clip(PLANTED / (RATE * real.sum()), 1, MOST_ROUNDS))):
        labels, kind, gone = _plant(truth, random)
        evidence = witness.examine(labels)
        # Of a box and its repeat, the error is the one that the detections support less.
        kind[(kind == REPEATED) & (evidence.labels["on a stronger label"] < LEAST_REPEAT)] = CLEAN
        rows = np.flatnonzero(kind != CLEAN)
        of_labels.append((evidence.labels.iloc[rows], kind[rows], labels.image[rows]))
        pairs = Pairs.of(candidates, gone, 0.5)
        best = best_of(
            len(gone),
            pairs.other,
            candidates.score[pairs.one],
            pairs.alike & evidence.unlabelled[pairs.one],
        )
        rows = pairs.one[best[best >= 0]]
        of_candidates.append((evidence.candidates.iloc[rows], candidates.image[rows]))
        dropped += len(gone)

    fold = random.permutation(len(truth.files)) % 2
    features, kind, image = map(_joined, zip(*of_labels, strict=True))
    labels_p = np.zeros((len(real), len(KINDS)))
    for each in (SPURIOUS, MISLABELLED, LOOSE, REPEATED):
        planted = features[kind == each], fold[image[kind == each]]
        labels_p[real, each] = _probability(
            each, planted, (given.labels[real], fold[truth.objects.image[real]]), random
        )
    labels_p[given.labels["on a stronger label"] < LEAST_REPEAT, REPEATED] = 0
    # A label that no detection supports is just what a poor detector leaves of a true one.
    labels_p[:, SPURIOUS] *= witness.recall[truth.objects.category] ** DOUBT

    features, image = map(_joined, zip(*of_candidates, strict=True))
    missing, open_ = np.zeros(len(candidates)), given.unlabelled
    missing[open_] = _probability(
        MISSING,
        (features, fold[image]),
        (given.candidates[open_], fold[candidates.image[open_]]),
        random,
    )
    missing[given.candidates["on another class's"] >= SAME_OBJECT] = 0  # one box for one object
    missing = _within_trust(witness, given, labels_p, missing)
    total = labels_p.sum(axis=1, keepdims=True)
    return Suspicion(labels_p * SURE / total.clip(SURE), missing, len(features) / max(dropped, 1))


def _within_trust(witness: Witness, given: Evidence, labels_p: Floats, missing: Floats) -> Floats:
    """Limit `labels_p` in place, and return `missing` limited.

    The count cannot tell a detector that is steadily wrong from labels that are. So a finding is
    never much surer than such detections are right, by the labels as given; unless wrong classes
    are too many to be the detector's own, for then they drag that measure down too.
    """
    trust = np.append(witness.precision, 0)  # nothing can be suggested without a detection
    agreement = witness.agreement[witness.truth.objects.category]
    beyond = 1 - MOST_CONFUSED / max(labels_p[:, MISLABELLED].mean(), MOST_CONFUSED)
    limits = {
        MISLABELLED: np.maximum(
            np.sqrt(trust[given.rival] * agreement), beyond * (given.rival >= 0)
        ),
        LOOSE: np.sqrt(trust[given.own]),
    }
    for kind, limit in limits.items():
        labels_p[:, kind] = np.minimum(labels_p[:, kind], limit)
    return np.minimum(missing, np.sqrt(trust[witness.candidates]))


def _joined(parts: Any) -> Any:
    return pd.concat(parts) if isinstance(parts[0], pd.DataFrame) else np.concatenate(parts)


Sample = tuple[Any, Ints]  # rows of features, and the fold of each


def _probability(kind: int, planted: Sample, given: Sample, random: np.random.Generator) -> Floats:
    """For each given row, the probability that it is an error of the planted kind."""
    if min(np.bincount(each[1], minlength=2).min() for each in (planted, given)) < 5:
        return np.zeros(len(given[0]))
    errors, rest = _out_of_fold(kind, planted, given, random)
    if kind != MISSING:
        return _calibrated(errors, rest)
    edges = np.quantile(planted[0]["size"], np.arange(1, SIZES) / SIZES)
    of_errors, of_rest = (np.searchsorted(edges, each[0]["size"]) for each in (planted, given))
    probability = np.zeros(len(rest))
    for stratum in np.intersect1d(of_errors, of_rest):
        own = of_rest == stratum
        probability[own] = _calibrated(errors[of_errors == stratum], rest[own])
    return probability


def _calibrated(errors: Floats, rest: Floats) -> Floats:
    """The probability of each of the `rest`, from their log odds and those of planted `errors`."""
    # Among the highest odds the model's order is noise, so those are not told apart.
    thresholds = np.quantile(errors, np.linspace(0, 0.9, 19))
    thresholds = thresholds.clip(max=thresholds[-1] - PLATEAU)
    caught = (errors[:, None] >= thresholds).mean(axis=0)
    flagged = len(rest) - np.searchsorted(np.sort(rest), thresholds)
    # The threshold with the lowest upper bound, so that a lucky gap does not decide. One that
    # catches under half of the planted is taken only if its count is clearly lower.
    bounds, half = (np.sqrt(flagged + 1) + 1) ** 2 / caught, len(thresholds) // 2 + 1
    level = flagged[half] / caught[half] <= bounds.min()
    best = int(np.argmin(bounds[: half + 1] if level else bounds))
    count = (flagged[best] + 0.5) / caught[best]

    is_planted = np.repeat([1.0, 0.0], [len(errors), len(rest)])
    pooled = np.concatenate([errors, rest]).clip(max=thresholds[best])
    share = IsotonicRegression(out_of_bounds="clip").fit_transform(pooled, is_planted)[
        len(errors) :
    ]
    probability = (count / len(errors) * share / (1 - share).clip(1e-9)).clip(0, 1)
    # The top of any ranking looks like errors. That it is takes many such rows, and a count that
    # stays the same further down; one that keeps rising there shows a weak detector's own mistakes.
    many = (flagged[best] + 1) / (flagged[best] + 1 + LOOK_ALIKES)
    middle = min(best, half)
    steady = min(1, count * caught[middle] / (flagged[middle] + 0.5))
    probability *= SURE * many * np.sqrt(steady)
    return probability * (0.97 + 0.03 / (1 + np.exp(-rest)))  # which orders the ties


def _out_of_fold(
    kind: int, planted: Sample, given: Sample, random: np.random.Generator
) -> list[Floats]:
    """Each row's log odds, by a model that saw nothing of its image."""
    raising, lowering = SIGNS[kind]
    planted, given = (
        (rows[raising + lowering].to_numpy(), folds) for rows, folds in (planted, given)
    )
    odds = [np.zeros(len(each[0])) for each in (planted, given)]
    for fold in (0, 1):
        errors, rest = (features[folds != fold] for features, folds in (planted, given))
        rest = rest[random.permutation(len(rest))[: MOST_CLEAN // 2]]
        model = HistGradientBoostingClassifier(
            learning_rate=0.15,
            max_iter=40,
            max_leaf_nodes=12,
            min_samples_leaf=min(20, len(rest) // 4 + 1),
            l2_regularization=3,
            max_bins=63,
            monotonic_cst=[1] * len(raising) + [-1] * len(lowering),
            early_stopping=False,
        ).fit(np.vstack([errors, rest]), np.repeat([1, 0], [len(errors), len(rest)]))
        for own, (features, folds) in zip(odds, (planted, given), strict=True):
            own[folds == fold] = model.decision_function(features[folds == fold]) - np.log(
                len(errors) / len(rest)
            )
    return odds
