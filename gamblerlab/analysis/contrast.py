"""Two methods' draws, as a table of differences with intervals and verdicts."""

from typing import Any

import numpy as np
import pandas as pd

from gamblerlab.data.dataset import Ints
from gamblerlab.data.results.bind import WithheldError
from gamblerlab.evaluation.bootstrap import Draws
from gamblerlab.evaluation.intervals import Evidence
from gamblerlab.evaluation.uncertainty import ALPHA, q_values

TOO_FEW = "too few"


def nothing_learned() -> WithheldError:
    return WithheldError(
        "No side does better than chance: their detections find no more in their own images than "
        "they would in others. There is nothing to compare until one has learned something."
    )


def check_lost_images(draws: Draws, baseline: str, method: str, row: int) -> None:
    """Withhold a verdict that a few lost images could account for."""
    shares = [draws.lost.get(name, 0) for name in (baseline, method)]
    if not any(shares):
        return
    evidence = Evidence.of(draws, np.array([row]))
    gap = evidence.difference(baseline, method, draws.partners(baseline, method))
    costs = [
        evidence.level(name).value[0] * share / (1 - share)
        for name, share in zip((baseline, method), shares, strict=True)
    ]
    seen, mended = gap.value[0], gap.value[0] + costs[1] - costs[0]
    if len({np.sign(each) * (abs(each) > gap.margin()[0]) for each in (seen, mended)}) > 1:
        raise WithheldError(
            f"The results of {method if shares[1] else baseline} have no detections in "
            f"{max(shares):.1%} of the images that hold objects, which their scores do not "
            "explain, and the verdict hangs on those. Was a shard lost? Pass --common-images to "
            "score only the images that are covered, or --as-is if nothing was found there."
        )


def levels(draws: Draws, method: str, rows: Ints) -> pd.DataFrame:
    """One method's `value` of each of the figures at `rows`, from `low` to `high`."""
    evidence = Evidence.of(draws, rows)
    found = evidence.level(method)
    low, high = evidence.ends(found)
    return pd.DataFrame(_described(evidence) | {"value": found.value, "low": low, "high": high})


def _described(evidence: Evidence) -> dict[str, Any]:
    names = [evidence.draws.figures[row].name for row in evidence.rows]
    return {"name": names, "instances": evidence.instances, "images": evidence.images}


def contrast(
    draws: Draws, baseline: str, method: str, rows: Ints, *, family: bool = False
) -> pd.DataFrame:
    """A row for each of the figures at `rows`. A `family`, such as the classes, is judged by `q`.

    `detectable` is the smallest difference that would be found four times in five.
    """
    evidence = Evidence.of(draws, rows)
    if {baseline, method} <= draws.at_chance and evidence.judged.any():
        raise nothing_learned()
    estimates = {
        "baseline": evidence.level(baseline),
        "method": evidence.level(method),
        "difference": evidence.difference(baseline, method, draws.partners(baseline, method)),
    }
    if family:
        estimates = {name: each.moderated(evidence.judged) for name, each in estimates.items()}
    difference = estimates["difference"]
    columns = _described(evidence) | {name: each.value for name, each in estimates.items()}
    columns["low"], columns["high"] = evidence.ends(difference, of_difference=True)
    for side in ("method", "baseline"):
        columns[f"{side}_low"], columns[f"{side}_high"] = evidence.ends(estimates[side])

    columns["p"] = level = np.where(evidence.judged, difference.p_value(), np.nan)
    if family:
        columns["q"] = level = q_values(level)
    gains = (difference.value > 0) == [draws.figures[row].higher_is_better for row in rows]
    columns["verdict"] = np.select(
        [evidence.instances == 0, ~evidence.judged, level >= ALPHA, gains],
        ["no instances", TOO_FEW, "unclear", "better"],
        "worse",
    )
    columns["detectable"] = np.where(evidence.judged, difference.detectable(), np.nan)
    return pd.DataFrame(columns)
