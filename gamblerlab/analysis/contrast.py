"""Two methods' draws, as a table of differences with intervals and verdicts."""

from typing import Any

import numpy as np
import pandas as pd

from gamblerlab.analysis.uncertainty import ALPHA, estimate, q_values
from gamblerlab.data.dataset import Ints
from gamblerlab.evaluation.bootstrap import Draws

# Below these, a resample cannot show how much a figure would vary on other images.
MIN_INSTANCES = 10
MIN_IMAGES = 5
TOO_FEW = "too few"


def contrast(
    draws: Draws, baseline: str, method: str, rows: Ints, *, family: bool = False
) -> pd.DataFrame:
    """A row for each of the figures at `rows`. A `family`, such as the classes, is judged by `q`.

    `detectable` is the smallest difference that would be found four times in five.
    """
    figures = [draws.figures[row] for row in rows]
    sides = [draws.values[name][:, rows] for name in (baseline, method)]
    instances = np.array([len(each.boxes) for each in figures])
    images = np.array([len(np.unique(draws.truth.objects.image[each.boxes])) for each in figures])
    least, most = np.array([each.bounds for each in figures], np.float64).T
    judged = (instances >= MIN_INSTANCES) & (images >= MIN_IMAGES)
    blank = np.where(judged, 0, np.nan)
    estimates = {
        "baseline": estimate(sides[:1], [1], images),
        "method": estimate(sides[1:], [1], images),
        "difference": estimate(sides, [-1, 1], images),
    }
    if family:
        estimates = {name: each.moderated(judged) for name, each in estimates.items()}
    columns: dict[str, Any] = {"name": [each.name for each in figures]}
    columns |= {"instances": instances, "images": images}
    columns |= {name: each.value for name, each in estimates.items()}
    for name, each in reversed(estimates.items()):
        prefix, bounds = f"{name}_", (least, most)
        if name == "difference":
            prefix, bounds = "", (least - most, most - least)
        for end, sign in (("low", -1), ("high", 1)):
            columns[prefix + end] = (each.value + sign * each.margin()).clip(*bounds) + blank

    difference = estimates["difference"]
    columns["p"] = evidence = difference.p_value() + blank
    if family:
        columns["q"] = evidence = q_values(evidence)
    gains = (difference.value > 0) == [each.higher_is_better for each in figures]
    columns["verdict"] = np.select(
        [instances == 0, ~judged, evidence >= ALPHA, gains],
        ["no instances", TOO_FEW, "unclear", "better"],
        "worse",
    )
    return pd.DataFrame(columns | {"detectable": difference.detectable() + blank})
