"""Draws of `Parts` as tables: each cause's part of a gap, or of a difference, with intervals."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gamblerlab.analysis.contrast import TOO_FEW
from gamblerlab.data.dataset import Floats, Ints
from gamblerlab.evaluation.bootstrap import Draws
from gamblerlab.evaluation.causes import CAUSES
from gamblerlab.evaluation.intervals import Evidence
from gamblerlab.evaluation.metrics import defined_mean
from gamblerlab.evaluation.uncertainty import ALPHA, Estimate, q_values

# Interpolation flatters a small sample by an amount that shrinks as n ** (-2 / 3). A resample's
# bias is that of half the images against all of them, which is this share of the whole.
SHARE_OF_BIAS_SEEN = 2 ** (2 / 3) - 1


def parts_table(draws: Draws, scores: Ints) -> pd.DataFrame:
    """Six rows for each of the score figures at `scores`, whose parts follow them in `draws`.

    With two methods, `q` and the verdict allow for all rows of the table.
    """
    causes = len(CAUSES)
    rows = (scores[:, None] + 1 + np.arange(causes)).ravel()
    evidence = Evidence.of(draws, rows)
    one_error = np.repeat([_one_error(draws, row) for row in scores], causes)
    columns: dict[str, Any] = {
        "name": [draws.figures[row].name for row in rows],
        "instances": evidence.instances,
    }
    means = {side: own[:, :, 0].mean(axis=0) for side, own in draws.values.items()}
    prefix = {side: "" if len(means) == 1 else f"{side}_" for side in means}
    columns |= {f"{prefix[side]}score": mean[scores].repeat(causes) for side, mean in means.items()}
    columns["cause"] = CAUSES * len(scores)
    if len(means) == 1:
        [(side, mean)] = means.items()
        columns["lost"] = mean[rows]
        columns["low"], columns["high"] = _ends_of_loss(evidence, side, one_error)
    else:
        columns |= {side: mean[rows] for side, mean in means.items()}
        columns |= _differences(evidence, one_error)
    if draws.figures[scores[0]].kind == "score":
        columns |= {f"{prefix[side]}alone": mean[rows + causes] for side, mean in means.items()}
    return pd.DataFrame(columns)


def _one_error(draws: Draws, row: int) -> float:
    """The root mean square of what a true box is worth to a mean over classes, in points."""
    category = draws.truth.objects.category[draws.figures[row].boxes]
    boxes = np.unique(category, return_counts=True)[1]
    return 100 * np.sqrt((1 / boxes).sum() / boxes.sum()) / len(boxes) if len(boxes) else np.nan


def _with_unseen_errors(found: Estimate, one_error: Floats, sides: int) -> Estimate:
    """Resampling knows nothing of errors too rare to be in the sample, so each side gets one."""
    return replace(found, images=found.images + sides * one_error**2)


def _ends_of_loss(evidence: Evidence, side: str, one_error: Floats) -> tuple[Floats, Floats]:
    """Wilson's interval, as parts are skewed, stretched to hold its bias-corrected twin too."""
    found = _with_unseen_errors(evidence.level(side), one_error, 1)
    resampled = evidence.draws.values[side][:, evidence.rows, 1:].mean(axis=0)
    bias = (defined_mean(resampled.T) - found.value) / SHARE_OF_BIAS_SEEN
    typical = found.value.clip(one_error, 100 - one_error)
    with np.errstate(divide="ignore", invalid="ignore"):
        pull = np.where(evidence.judged, found.margin() ** 2 / (typical * (100 - typical)), np.nan)

    def end(points: Floats, sign: int) -> Floats:
        share = points.clip(0, 100) / 100
        half = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
        return (100 * (share + pull / 2 + sign * half) / (1 + pull)).round(11).clip(0, 100)

    # As in Fay and Feuer's interval for weighted counts, the upper end counts that unseen error.
    return end(found.value - bias.clip(0), -1), end(found.value - bias.clip(max=0) + one_error, 1)


def _differences(evidence: Evidence, one_error: Floats) -> dict[str, Any]:
    partners = evidence.draws.partners("baseline", "method")
    found = evidence.difference("baseline", "method", partners).moderated(evidence.judged)
    # The points that the method loses count against it.
    found = _with_unseen_errors(replace(found, value=0 - found.value), one_error, 2)
    low, high = evidence.ends(found, of_difference=True)
    q = q_values(np.where(evidence.judged, found.p_value(), np.nan))
    verdict = np.select(
        [evidence.instances == 0, ~evidence.judged, q >= ALPHA, found.value > 0],
        ["no instances", TOO_FEW, "unclear", "better"],
        "worse",
    )
    return {"difference": found.value, "low": low, "high": high, "q": q, "verdict": verdict}
