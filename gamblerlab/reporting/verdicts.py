"""A comparison in sentences."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from gamblerlab.analysis.comparison import Comparison


def verdict(comparison: "Comparison") -> str:
    row = comparison.summary.iloc[0]
    method, baseline = "method", "baseline"
    if comparison.runs == (1, 1):
        method, baseline = "method checkpoint", "baseline checkpoint"
    figure = f"{row['difference']:+.2f} AP"
    if row["verdict"] == "too few":
        return f"The difference is {figure}, but the validation set is too small to judge it."
    figure += f" (95% interval {row['low']:+.2f} to {row['high']:+.2f})"
    if row["verdict"] == "unclear":
        return f"There is no clear difference between the {method} and the {baseline}: {figure}."
    return f"The {method} is {row['verdict']} than the {baseline}: {figure}."


def scope(comparison: "Comparison") -> str:
    runs = comparison.runs
    images = f"{comparison.resamples:,} resamples of {comparison.images:,} images"
    if runs == (1, 1):
        return (
            "With one run a side, this compares two checkpoints, not two methods: intervals "
            f"cover the choice of images ({images}), but not training seeds."
        )
    lone = " The side with one run is taken to vary as the other does." if 1 in runs else ""
    return (
        f"Intervals cover training seeds ({runs[0]} baseline and {runs[1]} method "
        f"runs) and the choice of images ({images}).{lone}"
    )


def remarks(comparison: "Comparison") -> list[str]:
    tally = comparison.classes["verdict"].value_counts()
    better, worse, unclear, few = (
        tally.get(name, 0) for name in ("better", "worse", "unclear", "too few")
    )
    sentences = [scope(comparison)]
    if not np.isnan(smallest := comparison.detectable):
        sentences.append(
            f"The smallest difference it would detect 4 times in 5 is {smallest:.2f} AP."
        )
    sentences.append(
        f"Classes at a false discovery rate of 5%: {better:,} better, "
        f"{worse:,} worse, {unclear:,} unclear, and {few:,} with too few instances to judge."
    )
    return [*sentences, *comparison.notes]
