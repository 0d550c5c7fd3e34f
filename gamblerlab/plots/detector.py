"""Precision-recall curves, confusion matrices and reliability, for one detector or two."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from gamblerlab.plots import style

MAX_CURVES = 21  # the mean, and the classes that have bands
MAX_CONFUSED = 25
_IDS = ("true_id", "predicted_id")
_COLOURS = {"results": style.BLUE, "baseline": style.BLUE, "method": style.ORANGE}
_DASHES = {"results": "-", "baseline": "-", "method": "--"}


def curves(table: pd.DataFrame, iou: float = 0.5) -> Figure:
    """The mean over classes, and the most frequent classes, with a 95% band at each recall."""
    panels = [own for _, own in table.groupby("id", sort=False, dropna=False)][:MAX_CURVES]
    columns = min(len(panels), 4 if len(panels) <= 12 else 7)
    rows = -(-len(panels) // columns)
    figure = style.new_figure(
        style.PAGE if columns > 2 else style.COLUMN, 0.6 + rows * min(1.6, 7.6 / columns)
    )
    for at, panel in enumerate(panels):
        ax = style.axes_for(figure.add_subplot(rows, columns, at + 1))
        for side, own in panel.groupby("side", sort=False):
            colour = _COLOURS[str(side)]
            ax.fill_between(own["recall"], own["low"], own["high"], color=colour, alpha=0.25, lw=0)
            ax.plot(
                own["recall"],
                own["precision"],
                _DASHES[str(side)],
                color=colour,
                lw=1,
                label=str(side).title(),
            )
        name, properties = style.literal(style.shortened(panel["name"].iloc[0], 16))
        ax.set_title(
            name, fontsize=style.SMALL, fontweight="normal" if at else "bold", **properties
        )
        ax.set(xlim=(0, 100), ylim=(-3, 103), xticks=[0, 50, 100], yticks=[0, 50, 100])
        ax.tick_params(labelleft=at % columns == 0)
    if table["side"].nunique() > 1:
        style.legend(figure)
    figure.supxlabel(f"Recall at IoU {iou:g} (%)", fontsize=style.TEXT)
    figure.supylabel("Precision (%)", fontsize=style.TEXT)
    return figure


def confusion(table: pd.DataFrame) -> Figure:
    """Counts, shaded by their share of the row. Of many classes, the rarer ones are merged."""
    named = pd.concat(
        table[[f"{which}_id", which, "count"]].set_axis(["id", "name", "count"], axis=1)
        for which in ("true", "predicted")
    )
    sizes = named.groupby("id").agg(name=("name", "first"), count=("count", "sum"))
    kept = sizes.nlargest(MAX_CONFUSED, "count")
    names = [*kept["name"], *(["(others)"] if len(kept) < len(sizes) else []), "(background)"]
    place = dict.fromkeys(sizes.index, len(kept)) | {id_: at for at, id_ in enumerate(kept.index)}

    sides = table["side"].unique()
    large = len(names) > 9  # then each side takes the page's width, one above the other
    grid = (len(sides), 1) if large else (1, len(sides))
    width = style.PAGE if large or len(sides) > 1 else style.COLUMN
    figure = style.new_figure(width, grid[0] * (1.3 + 0.14 * len(names) if large else 3))
    for at, side in enumerate(sides, 1):
        own, counts = table[table["side"] == side], np.zeros((len(names), len(names)))
        true, predicted = ([place.get(id_, -1) for id_ in own[key]] for key in _IDS)
        np.add.at(counts, (true, predicted), own["count"])
        shares = counts / counts.sum(axis=1, keepdims=True).clip(1e-9)
        ax = figure.add_subplot(*grid, at)
        ax.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 1), aspect="auto")
        for row, column in np.argwhere(counts > 0.5).tolist():
            colour = "white" if shares[row, column] > 0.35 else "black"
            size = 5.5 if large else 6
            text = f"{counts[row, column]:.0f}"
            ax.text(column, row, text, ha="center", va="center", color=colour, size=size)
        for axis in (ax.xaxis, ax.yaxis):
            style.name_ticks(axis, names)
        ax.tick_params("x", labelrotation=90)
        ax.set(xlabel="Predicted", ylabel="True")
        title = f"{side.capitalize()}, at" if len(sides) > 1 else "At"
        ax.set_title(f"{title} the best-F1 threshold", fontsize=style.TEXT)
    return figure


def reliability(bins: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The share of hits against the score. A marker's area follows its bin's detections."""
    ax = style.axes_for(ax, style.COLUMN, 3.2)
    ax.plot([0, 1], [0, 100], color=style.GREY, linewidth=0.6)
    for side, own in bins.groupby("side", sort=False):
        error = own["calibration_error"].iloc[0]
        name = "Calibration" if side == "results" else f"{str(side).capitalize()}:"
        colour, area = _COLOURS[str(side)], 5 + 150 * own["detections"] / own["detections"].sum()
        ax.plot(
            own["score"],
            own["precision"],
            _DASHES[str(side)],
            color=colour,
            label=f"{name} error {error:.2f}",
        )
        ax.scatter(own["score"], own["precision"], area, colour, clip_on=False, zorder=3)
    style.legend(ax)
    ax.set(xlabel="Score", ylabel="Detections that hit (%)", xlim=(0, 1), ylim=(0, 100))
    return ax
