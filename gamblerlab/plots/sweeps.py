"""Figures over many runs: AP along a sweep, and the course of training."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy

from gamblerlab.plots import forest, style

_DODGE = 4  # points
_FIGURES = {
    "class_loss": "Classification loss",
    "box_loss": "Box loss",
    "AP": "Validation AP",
    "multiple": "Winnings, x uniform",
}


def study(table: pd.DataFrame, swept: str | None, baseline: str) -> Figure:
    """A study's table: along its sweep, or else as each arm's difference from the baseline."""
    arms = table[table["arm"] != baseline]
    if swept and len(arms):
        return sweep(arms, swept, baseline)
    figure = style.new_figure(8, 1.5 + 0.35 * len(table))
    left, right = figure.subplots(1, 2)
    runs = [
        (baseline, table["baseline_runs"].iloc[0]),
        *zip(table["label"], table["method_runs"], strict=True),
    ]
    forest.runs({name: list(map(float, str(own).split())) for name, own in runs}, left)
    forest.differences(table.assign(name=table["label"]), right)
    return figure


def sweep(table: pd.DataFrame, swept: str, baseline: str) -> Figure:
    """Each arm's AP, and its difference from the baseline, with 95% intervals."""
    figure = style.new_figure(8, 3.6)
    left, right = map(style.axes_for, figure.subplots(1, 2))
    values = list(dict.fromkeys(table["value"]))
    numeric = not any(isinstance(value, str | bool) for value in values)
    table = table.assign(
        x=table["value"] if numeric else table["value"].map(values.index)
    ).sort_values("x")
    colours = style.colours([baseline, *table["arm"]])
    series = [(left, baseline, table.drop_duplicates("x"), "baseline", "baseline_")]
    for arm, own in table.groupby("arm", sort=False):
        series += [
            (left, str(arm), own, "method", "method_"),
            (right, str(arm), own, "difference", ""),
        ]
    lines = {}
    for ax, name, own, column, prefix in series:
        x, y, low, high = (
            own[key].to_numpy(np.float64) for key in ("x", column, f"{prefix}low", f"{prefix}high")
        )
        [lines[name]] = ax.plot(x, y, "o-" if numeric else "o", color=colours[name], ms=4)
        if numeric and len(x) > 1 and len(colours) == 2:
            ax.fill_between(x, low, high, color=colours[name], alpha=0.18, linewidth=0)
        else:  # more bands would hide each other, so bars stand side by side
            points = _DODGE * (list(colours).index(name) - (len(colours) - 1) / 2)
            for drawn in (lines[name], ax.vlines(x, low, high, color=colours[name], alpha=0.6)):
                drawn.set_transform(offset_copy(ax.transData, figure, points, units="points"))
            ax.margins(x=0.1)
    right.axhline(0, color="black", linewidth=0.6)
    places = values if numeric else range(len(values))
    for ax, label in ((left, "AP"), (right, "Arm − baseline (AP)")):  # noqa: RUF001
        if numeric and 0 < 20 * min(values) < max(values):
            ax.set_xscale("log")
            ax.minorticks_off()
        ax.set_xticks(
            places, [f"{value:g}" if numeric else str(value) for value in values], parse_math=False
        )
        ax.set(xlabel=swept, ylabel=label)
    style.legend(figure, lines, loc="outside upper center", ncols=5)
    return figure


def training(curves: pd.DataFrame) -> Figure:
    shown = [name for name in _FIGURES if name in set(curves["figure"])]
    labels = list(dict.fromkeys(curves["label"]))
    colours = style.colours(labels)
    figure, lines = style.new_figure(8, 5 + 0.2 * (len(labels) // 3)), {}
    for at, name in enumerate(shown, 1):
        ax = style.axes_for(figure.add_subplot(2, 2, at))
        for label, own in curves[curves["figure"] == name].groupby("label", sort=False):
            own, colour = own.sort_values("step"), colours[str(label)]
            marker = "o" if len(own) < 12 else ""
            [lines[str(label)]] = ax.plot(
                own["step"], own["mean"], color=colour, marker=marker, ms=3, lw=1.2
            )
            ax.fill_between(own["step"], own["low"], own["high"], color=colour, alpha=0.18, lw=0)
        ax.set(xlabel="Detector updates", ylabel=_FIGURES[name], xlim=(0, None))
    style.legend(figure, lines, loc="outside upper center", ncols=3, fontsize=9)
    return figure
