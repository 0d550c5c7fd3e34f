"""A comparison in sentences."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

    from gamblerlab.analysis.comparison import Comparison
    from gamblerlab.analysis.power import Plan


def verdict(comparison: "Comparison") -> str:
    row, metric = comparison.headline, comparison.metric
    method, baseline = "method", "baseline"
    if comparison.runs == (1, 1):
        method, baseline = "method checkpoint", "baseline checkpoint"
    if row["verdict"] == "no instances":
        return f"No true box bears on {metric}, so there is no difference to judge."
    figure = f"{row['difference']:+.2f} {metric}"
    if row["verdict"] == "too few":
        return f"The difference is {figure}, but the validation set is too small to judge it."
    figure += f" (95% interval {row['low']:+.2f} to {row['high']:+.2f})"
    if row["verdict"] == "unclear":
        return f"There is no clear difference between the {method} and the {baseline}: {figure}."
    if row["verdict"] == "no worse":
        within = f"to within {comparison.margin:g} {metric}"
        return f"The {method} is no worse than the {baseline}, {within}: {figure}."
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
    paired = ", paired by seed" if comparison.paired else ""
    return (
        f"Intervals cover training seeds ({runs[0]} baseline and {runs[1]} method "
        f"runs{paired}) and the choice of images ({images}).{lone}"
    )


def remarks(comparison: "Comparison") -> list[str]:
    metric, basis = comparison.metric, comparison.basis
    sentences = [scope(comparison), basis.scored, basis.resampled]
    if comparison.runs != (1, 1):
        sentences.append(each_seed(comparison.seeds, metric))
    if comparison.margin is not None and comparison.headline["verdict"] in ("unclear", "worse"):
        sentences.append(f"A loss of more than {comparison.margin:g} {metric} is not ruled out.")
    if not np.isnan(smallest := comparison.detectable):
        sentences.append(
            f"The smallest difference it would detect 4 times in 5 is {smallest:.2f} {metric}."
        )
    if comparison.plan:
        sentences.append(_planned(comparison, comparison.plan))
    tally = comparison.classes["verdict"].value_counts()
    better, worse, unclear, few = (
        tally.get(name, 0) for name in ("better", "worse", "unclear", "too few")
    )
    sentences.append(
        f"Classes{'' if metric == 'AP' else ', by AP,'} at a false discovery rate of 5%: "
        f"{better:,} better, {worse:,} worse, {unclear:,} unclear, "
        f"and {few:,} with too few instances to judge."
    )
    return [*sentences, *comparison.notes]


def each_seed(seeds: "pd.DataFrame", metric: str) -> str:
    listed = [
        f"{name} {', '.join(f'{value:.2f}' for value in own['value'])}"
        for name, own in seeds.sort_values("seed", kind="stable").groupby("method", sort=False)
    ]
    return f"Each seed's {metric}: {'; '.join(listed)}."


def _planned(comparison: "Comparison", plan: "Plan") -> str:
    aim = f"{plan.detect:g} {comparison.metric}"
    if comparison.detectable <= plan.detect:
        return f"So a true difference of {aim} would probably have shown."
    runs, images = min(comparison.runs), comparison.images
    ways = []
    if plan.seeds:
        ways.append(f"{plan.seeds:,} seeds a side ({plan.seeds - runs:,} more)")
    if plan.images:
        ways.append(f"{plan.images:,} images ({plan.images - images:,} more)")
    if plan.both:
        ways.append(f"both {plan.both[0]:,} seeds a side and {plan.both[1]:,} images")
    if not ways:
        return f"The {plan.limit} are the limit, and no practical number would detect {aim}."
    return (
        f"The {plan.limit} are the limit. Detecting {aim} 4 times in 5 takes {', or '.join(ways)}."
    )
