"""A detector as it would be deployed: its best score threshold, confusions and calibration."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gamblerlab.data.dataset import Flags, Floats, Ints, Rows
from gamblerlab.evaluation.causes import Diagnosis
from gamblerlab.evaluation.matching import MatchTable

FOLDS = 5
BINS = 10
# Files are cut at different scores, and the many detections below this would hide the rest.
LEAST_SCORE = 0.05
NO_CLASS = -1  # the background, in a confusion


@dataclass(frozen=True)
class Outcomes(Rows):
    """The hits and false alarms of all classes together, best first."""

    image: Ints
    score: Floats
    hit: Flags

    @classmethod
    def of(cls, table: MatchTable, threshold: int) -> "Outcomes":
        hit, false = table.outcomes(threshold)
        rows = np.flatnonzero(hit | false)
        rows = rows[np.argsort(-table.score[rows])]
        return cls(table.image[rows], table.score[rows], hit[rows])

    @property
    def are_probabilities(self) -> bool:
        return bool(((self.score >= 0) & (self.score <= 1)).all())


def best_threshold(outcomes: Outcomes, positives: int) -> float:
    """The least score to keep for the highest F1. It is infinite where nothing is found."""
    if not outcomes.hit.any():
        return np.inf
    cuts = np.flatnonzero(np.diff(outcomes.score, append=-np.inf))  # equal scores go together
    f1 = np.cumsum(outcomes.hit)[cuts] / (cuts + 1 + positives)
    return float(outcomes.score[cuts[f1.argmax()]])


def operating_point(outcomes: Outcomes, true_image: Ints, fold: Ints) -> dict[str, float]:
    """The best threshold, and in points what such a threshold achieves on images it has not seen.

    Each `fold` of the images is judged at the threshold that is best on the others.
    """
    own, true = fold[outcomes.image], fold[true_image]
    kept = np.zeros(len(outcomes), bool)
    for each in np.unique(fold):
        least = best_threshold(outcomes[own != each], int((true != each).sum()))
        kept |= (own == each) & (outcomes.score >= least)
    hits, threshold = int(outcomes.hit[kept].sum()), best_threshold(outcomes, len(true))
    return {
        "threshold": threshold if np.isfinite(threshold) else np.nan,
        "precision": 100 * hits / kept.sum() if kept.any() else np.nan,
        "recall": 100 * hits / len(true),
        "F1": 200 * hits / (kept.sum() + len(true)),
    }


def deal_folds(cluster: Ints, random: np.random.Generator) -> Ints:
    """Each image's fold. A cluster stays whole, or its images would vouch for one another."""
    return random.permutation(cluster.max() + 1)[cluster] % FOLDS


def confusions(diagnosis: Diagnosis, threshold: int, least_score: float) -> pd.DataFrame:
    """The `count` of each pair of `true` and `predicted` class, among detections that score enough.

    Hits are as AP has them. Any other detection takes the box of another class that it overlaps
    most, if the overlap is enough and no hit or better detection has that box.
    """
    table = diagnosis.table
    category, true_category = (
        table.detections.category[table.admitted],
        table.truth.objects.category,
    )
    confident = table.detections.score[table.admitted] >= least_score
    hit, false = np.zeros((2, len(confident)), bool)
    hit[diagnosis.place], false[diagnosis.place] = table.outcomes(threshold)
    hit, false = hit & confident, false & confident

    unfound, taken_by = table.counted[:, 0].copy(), table.taken_by[:, threshold]
    taken = np.flatnonzero(taken_by >= 0)
    unfound[taken[table.score[taken_by[taken]] >= least_score]] = False
    near = confident & ~hit & (diagnosis.iou[1] >= table.protocol.thresholds[threshold])
    claims = np.flatnonzero(near)[unfound[diagnosis.nearest[1, near]]]
    confused, best = np.unique(diagnosis.nearest[1, claims], return_index=True)
    unfound[confused] = false[claims[best]] = False

    pairs = [
        (category[hit], category[hit]),
        (true_category[confused], category[claims[best]]),
        (NO_CLASS, category[false]),
        (true_category[unfound], NO_CLASS),
    ]
    true, predicted = np.hstack([np.broadcast_arrays(*each) for each in pairs])
    return pd.DataFrame({"true": true, "predicted": predicted}).value_counts().reset_index()


def reliability(outcomes: Outcomes) -> pd.DataFrame:
    """For each tenth of the scores: its `detections`, their mean `score`, and the share that hit.

    It has no rows if the scores are not probabilities.
    """
    shown = outcomes[(outcomes.score >= LEAST_SCORE) & outcomes.are_probabilities]
    place = (shown.score * BINS).astype(np.int64).clip(max=BINS - 1)
    bins, place, detections = np.unique(place, return_inverse=True, return_counts=True)
    return pd.DataFrame(
        {
            "from": (bins / BINS).clip(LEAST_SCORE),
            "to": (bins + 1) / BINS,
            "detections": detections,
            "score": np.bincount(place, shown.score) / detections,
            "precision": 100 * np.bincount(place, shown.hit) / detections,
        }
    )


def calibration_error(bins: pd.DataFrame) -> float:
    """The mean distance in points between a detection's bin's score and its precision."""
    gaps = (100 * bins["score"] - bins["precision"]).abs()
    return float(np.average(gaps, weights=bins["detections"])) if len(bins) else np.nan
