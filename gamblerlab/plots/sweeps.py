"""Figures over many runs: AP along a sweep, and the course of training."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy

from gamblerlab.plots import forest, style

FEWEST_POINTS = 3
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
    figure = style.new_figure(style.PAGE, 0.9 + 0.2 * len(table))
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
    figure = style.new_figure(style.PAGE, 2.6)
    left, right = map(style.axes_for, figure.subplots(1, 2))
    values = list(dict.fromkeys(table["value"]))
    numeric = not any(isinstance(value, str | bool) for value in values)
    table = table.assign(
        x=table["value"] if numeric else table["value"].map(values.index)
    ).sort_values("x")
    looks = style.series([baseline, *table["arm"]])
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
        look: dict[str, Any] = looks[name] | ({} if numeric else {"linestyle": ""})
        colour = look["color"]
        [lines[name]] = ax.plot(x, y, ms=3.5, **look)
        if numeric and len(x) > 1 and len(looks) == 2:
            ax.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
        else:  # more bands would hide each other, so bars stand side by side
            points = _DODGE * (list(looks).index(name) - (len(looks) - 1) / 2)
            for drawn in (lines[name], ax.vlines(x, low, high, color=colour, alpha=0.6)):
                drawn.set_transform(offset_copy(ax.transData, figure, points, units="points"))
            ax.margins(x=0.1)
    left.set_ylim(bottom=0)  # so that noise does not pass for a gain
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
    style.legend(figure, lines)
    return figure


def training(curves: pd.DataFrame) -> Figure:
    """A panel for each figure that was measured often enough to make a curve."""
    steps = curves.groupby("figure")["step"].nunique()
    shown = [name for name in _FIGURES if steps.get(name, 0) >= FEWEST_POINTS] or ["class_loss"]
    looks, lines = style.series(curves["label"]), {}
    figure = style.new_figure(style.PAGE, 2.1 + 0.15 * (len(looks) // 4))
    for at, name in enumerate(shown, 1):
        ax = style.axes_for(figure.add_subplot(1, len(shown), at))
        for label, own in curves[curves["figure"] == name].groupby("label", sort=False):
            own, look = own.sort_values("step"), looks[str(label)]
            size = 3 if len(own) < 12 else 0
            [lines[str(label)]] = ax.plot(own["step"], own["mean"], ms=size, lw=1, **look)
            ax.fill_between(
                own["step"], own["low"], own["high"], color=look["color"], alpha=0.18, lw=0
            )
        ax.set(xlabel="Detector updates", ylabel=_FIGURES[name], xlim=(0, None), ylim=(0, None))
    style.legend(figure, lines)
    return figure
