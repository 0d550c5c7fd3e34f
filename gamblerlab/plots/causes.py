"""Where points of AP go, by cause of error."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from gamblerlab.plots import style

MAX_BARS = 30
_HATCHES = ("", "", "//////", "xxxxxx", "......", "\\" * 6)  # the first two differ in lightness


def waterfall(steps: pd.DataFrame, metric: str = "AP", ax: Axes | None = None) -> Axes:
    """From the first score to the last, a cause at a time. Whiskers are each step's interval."""
    ax = style.axes_for(ax, style.COLUMN, 2.2)
    ax.use_sticky_edges = False
    level, change = steps["level"].to_numpy(), steps["change"].to_numpy()
    rows, start = np.arange(len(steps)), level - change
    colours = np.where(change < 0, style.RED, style.GREEN)
    ax.barh(rows[1:-1], change[1:-1], 0.62, left=start[1:-1], color=colours[1:-1])
    ax.hlines(rows, start + steps["low"], start + steps["high"], "black", linewidth=0.8)
    ax.vlines(level[:-1], rows[:-1], rows[1:], "#555555", linewidth=0.6, linestyles="dotted")
    ax.plot(level[[0, -1]], rows[[0, -1]], "D", color=style.BLUE, ms=5)
    ax.set_yticks(rows, steps["step"].str.capitalize())
    ax.set_ylim(len(steps) - 0.4, -0.6)
    figures = [
        f"{own:.2f}" if np.isnan(step) else f"{step:+z.2f}"
        for own, step in zip(level, change, strict=True)
    ]
    style.figures_beside(ax, figures)
    ax.grid(axis="x", color="#E5E5E5")
    ax.set_axisbelow(True)
    ax.set_xlabel(f"{metric} (each step's 95% interval)")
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

    ax = style.axes_for(ax, style.COLUMN, 1.1 + 0.17 * len(heads))
    ax.use_sticky_edges = not compares
    ends = np.zeros((2, len(heads)))  # of the gains so far, and of the losses
    for cause, own, colour, hatch in zip(causes, values.T, style.PALETTE, _HATCHES, strict=True):
        side = (own < 0).astype(int)
        look: dict[str, Any] = {"facecolor": colour, "edgecolor": "white", "linewidth": 0.3}
        look |= {"hatch": hatch, "hatch_linewidth": 0.5}
        ax.barh(rows, own, 0.72, left=ends[side, rows], label=cause.capitalize(), **look)
        ends[side, rows] += own
    ax.set_xlabel(f"{metric} lost")
    if compares:
        ax.axvline(0, color="black", linewidth=0.6)
        ax.plot(values.sum(axis=1), rows, "D", color="black", mec="white", ms=4, label="Sum")
        ax.set_xlabel(f"Method − baseline ({metric})")  # noqa: RUF001
    if hidden:
        ax.set_ylabel(f"The {MAX_BARS} most frequent of {MAX_BARS + hidden:,} classes")
    style.name_ticks(ax.yaxis, heads["name"].tolist())
    ax.set_ylim(max(len(heads), 1) - 0.4, -0.6)
    style.legend(ax, ncols=3, loc="lower right", bbox_to_anchor=(1, 1), handlelength=1.4)
    return ax
