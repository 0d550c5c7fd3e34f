"""Training curves, from the logs of runs."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from gamblerlab.runs.folder import RunFolder

POINTS = 60


def training_curves(runs: Mapping[str, list[Path]]) -> pd.DataFrame:
    """For each `label` and `figure`, the `mean`, `low`est and `high`est run's value by `step`."""
    parts = []
    for label, paths in runs.items():
        for run in map(RunFolder, paths):
            lines, scores = (
                pd.read_json(path, lines=True) for path in (run.metrics, run.validations)
            )
            lines["step"] = (lines["phase"] == "detector").cumsum()
            width = -(-run.settings.schedule.steps // POINTS)
            lines["step"] = (np.ceil(lines["step"] / width) * width).clip(
                upper=run.settings.schedule.steps
            )
            figures = (
                lines.filter(["step", "class_loss", "box_loss", "multiple"]).groupby("step").mean()
            )
            both = figures.join(scores.set_index("step")["AP"], how="outer").rename_axis("step")
            parts.append(both.reset_index().melt("step", var_name="figure").assign(label=label))
    values = pd.concat(parts).dropna().groupby(["label", "figure", "step"], sort=False)["value"]
    return values.agg(mean="mean", low="min", high="max").reset_index()
