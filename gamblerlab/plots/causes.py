"""Where points of AP go, by cause of error."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from gamblerlab.plots import style

MAX_BARS = 30


def waterfall(steps: pd.DataFrame, metric: str = "AP", ax: Axes | None = None) -> Axes:
    """From the first score to the last, a cause at a time. Whiskers are each step's interval."""
    ax = style.axes_for(ax, 6.4, 3.4)
    ax.use_sticky_edges = False
    level, change = steps["level"].to_numpy(), steps["change"].to_numpy()
    rows, start = np.arange(len(steps)), level - change
    colours = np.where(change < 0, style.RED, style.GREEN)
    ax.barh(rows[1:-1], change[1:-1], 0.62, left=start[1:-1], color=colours[1:-1])
    ax.hlines(rows, start + steps["low"], start + steps["high"], "black", linewidth=1)
    ax.vlines(level[:-1], rows[:-1], rows[1:], "#555555", linewidth=0.6, linestyles="dotted")
    ax.plot(level[[0, -1]], rows[[0, -1]], "D", color=style.BLUE, ms=8)
    ax.set_yticks(rows, steps["step"].str.capitalize())
    ax.set_ylim(len(steps) - 0.4, -0.6)
    figures = [
        f"{own:.2f}" if np.isnan(step) else f"{step:+z.2f}"
        for own, step in zip(level, change, strict=True)
    ]
    right = ax.secondary_yaxis("right")
    right.set_ticks(rows, figures)
    right.tick_params(length=0)
    right.spines["right"].set_visible(False)
    ax.grid(axis="x", color="#E5E5E5")
    ax.set_axisbelow(True)
    ax.set_xlabel(f"{metric}, with each step's 95% interval")
    return ax


def stacked(parts: pd.DataFrame, metric: str = "AP", ax: Axes | None = None) -> Axes:
    """From an explanation's `scopes` or `classes`. Of many classes, the most frequent are kept."""
    causes, compares = parts["cause"].unique(), "difference" in parts
    values = parts["difference" if compares else "lost"].to_numpy().reshape(-1, len(causes))
    heads = parts[:: len(causes)].reset_index(drop=True)
    heads = heads[heads["instances"] > 0]
    hidden = max(len(heads) - MAX_BARS, 0)
    if "id" in heads:
        heads = heads.nlargest(MAX_BARS, "instances")
        heads = heads.iloc[np.argsort(-values[heads.index].sum(axis=1), kind="stable")]
    values, rows = values[heads.index], np.arange(len(heads))

    ax = style.axes_for(ax, 6.4, 1.4 + 0.24 * len(heads))
    ax.use_sticky_edges = not compares
    ends = np.zeros((2, len(heads)))  # of the gains so far, and of the losses
    for cause, own, colour in zip(causes, values.T, style.PALETTE, strict=True):
        side = (own < 0).astype(int)
        ax.barh(rows, own, 0.72, left=ends[side, rows], color=colour, label=cause.capitalize())
        ends[side, rows] += own
    ax.set_xlabel(f"{metric} lost")
    if compares:
        ax.axvline(0, color="black", linewidth=0.6)
        ax.plot(values.sum(axis=1), rows, "D", color="black", mec="white", ms=5, label="Sum")
        ax.set_xlabel(f"Method − baseline ({metric})")  # noqa: RUF001
    if hidden:
        ax.set_ylabel(f"The {MAX_BARS} most frequent of {MAX_BARS + hidden:,} classes")
    label_ticks(ax.yaxis, heads["name"].tolist(), 9)
    ax.set_ylim(max(len(heads), 1) - 0.4, -0.6)
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, fontsize=8)
    return ax


def label_ticks(axis: Axis, names: list[str], size: float) -> None:
    """Users' names at positions 0, 1, ..."""
    shown = [style.literal(style.shortened(name)) for name in names]
    axis.set_ticks(range(len(names)), [text for text, _ in shown], fontsize=size)
    for label, (_, properties) in zip(axis.get_ticklabels(), shown, strict=True):
        label.set(**properties)
