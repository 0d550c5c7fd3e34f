"""Betting maps, from the table of anchors in a `BetMap`."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from gamblerlab.data.dataset import Floats
from gamblerlab.data.images import Size
from gamblerlab.data.thumbnails import Thumbnail
from gamblerlab.plots import images, style
from gamblerlab.plots.images import PRINT_DPI

_SHADES = {"background": 0.0, "foreground": 0.5, "ignored": 1.0}  # the thesis's
_TILE, _GAP = 160, 5  # pixels
_HEAT = "inferno"
# Clear at a uniform bet, and darker from there on, so that it reads in grey too.
_GLOW = LinearSegmentedColormap.from_list(
    "glow", ["#FFE00000", "#FFA500B0", "#D02800D8", "#3C0010F0"]
)
FAVOURED, MARKED = 1.2, 5  # the least multiple of a uniform bet, and the most objects, to mark


def on_image(level: pd.DataFrame, values: Floats, size: Size, width: int) -> Floats:
    """One level's `values` as `(rows, width, A)` over an image of `size`.

    Each pixel takes the cell whose anchors are centred nearest to it, so padding falls away.
    """
    shapes = level["shape"].nunique()
    cells = []
    for axis, side in zip("yx", size[::-1], strict=True):
        centres = np.unique(level[axis].to_numpy()[::shapes])
        count = max(1, round(width * side / size[0]))
        pixels = (np.arange(count) + 0.5) * side / count
        cells.append(np.searchsorted((centres[1:] + centres[:-1]) / 2, pixels))
    return values.reshape(-1, len(centres), shapes)[np.ix_(*cells)]


def heat(anchors: pd.DataFrame, size: Size, width: int) -> Floats:
    """One run's budget per pixel, over all levels and shapes, as a multiple of a uniform bet's.

    A coarse cell spreads its bets over many pixels, so it shows only as much as it holds.
    """
    levels = [own for _, own in anchors.groupby("level")]
    maps = [on_image(own, own["bet"].to_numpy(), size, width).mean(axis=2) for own in levels]
    weights = [0.25 ** own["level"].iloc[0] for own in levels]
    return len(anchors) * np.average(maps, axis=0, weights=weights)


def _runs(anchors: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Each run's anchors under its title, which gives beta where the runs differ in it."""
    varied = anchors["beta"].nunique() > 1
    return {
        f"{name}" + (f", β = {own['beta'].iloc[0]:g}" if varied else ""): own
        for name, own in anchors.groupby("run", sort=False)
    }


def _panels(count: int, columns: int, aspect: float, margin: float) -> tuple[Figure, list[Axes]]:
    """A figure one column of text wide, or two for more than two panels across."""
    rows = -(-count // columns)
    width = style.COLUMN if columns <= 2 else style.PAGE
    figure = style.new_figure(width, rows * (aspect * (width - margin) / columns + 0.36), PRINT_DPI)
    return figure, [figure.add_subplot(rows, columns, at + 1) for at in range(count)]


def heat_maps(anchors: pd.DataFrame, image: Thumbnail) -> Figure:
    """The bets over the image and its boxes; several runs side by side, on one scale."""
    runs = _runs(anchors)
    maps = [heat(own, image.size, min(image.pixels.shape[1], 640)) for own in runs.values()]
    high = max(1.1, *(each.max() for each in maps))
    columns = len(runs) if len(runs) <= 4 else 3 if len(runs) in (5, 6, 9) else 4
    figure, axes = _panels(len(runs), columns, images.aspect(image), 0.5)
    pale = 110 + image.pixels.mean(axis=2) * 145 / 255
    for ax, (name, table), own in zip(axes, runs.items(), maps, strict=True):
        images.show(ax, pale, image, cmap="gray", vmin=0, vmax=255)
        heat_map = images.show(ax, own, image, cmap=_GLOW, vmin=1, vmax=high)
        images.draw_boxes(ax, image.boxes, style.BLUE, 0.3, edged=False)
        images.title(ax, name + _favourites(ax, table, image, 3 if len(runs) == 1 else 1))
    bar = figure.colorbar(heat_map, ax=axes, fraction=0.04, pad=0.02, shrink=0.85, aspect=30)
    bar.set_label("Budget per pixel, x uniform", fontsize=style.SMALL)
    bar.ax.tick_params(labelsize=style.SMALL)
    return figure


def _favourites(ax: Axes, anchors: pd.DataFrame, image: Thumbnail, named: int) -> str:
    """Mark the objects whose anchors drew most, and say what all objects drew."""
    if "object" not in anchors or (own := anchors[anchors["object"] >= 0]).empty:
        return ""
    drew = own.groupby("object").agg(
        name=("name", "first"), bet=("bet", "sum"), mean=("bet", "mean")
    )
    top = drew[drew["mean"] * len(anchors) > FAVOURED].nlargest(MARKED, "bet")
    boxes = image.boxes[top.index]
    images.draw_boxes(ax, boxes, style.BLUE, 0.9, edged=False)
    tags = [
        (f"{style.shortened(name, 16)} {100 * bet:.2g}%", box[0], box[1], "white")
        for name, bet, box in zip(top["name"], top["bet"], boxes, strict=True)
    ]
    images.tag(ax, tags[:named], image)
    return f"\nObjects: {own['bet'].sum():.1%}, {own['bet'].mean() * len(anchors):.1f}x uniform"


def _block(ax: Axes, level: pd.DataFrame, image: Thumbnail, title: str) -> None:
    """The thesis's Figure 14: rows of labels, loss and bets, and a column per anchor shape."""

    def scaled(column: str) -> Floats:
        values = level[column].to_numpy()
        return (values - values.min()) / (np.ptp(values) or 1)

    rows = {"Bets": (scaled("bet"), _HEAT)}
    if "kind" in level:
        labels: Floats = level["kind"].map(_SHADES).to_numpy().astype(np.float64)
        rows = {"Labels": (labels, "gray"), "Loss": (scaled("loss"), _HEAT)} | rows
    width = round(_TILE / max(1, image.size[1] / image.size[0])) or 1
    tiles = np.array(
        [
            colormaps[colours](on_image(level, values, image.size, width), bytes=True)
            for values, colours in rows.values()
        ]
    )
    tiles = np.pad(tiles, [(0, 0), (0, _GAP), (0, _GAP), (0, 0), (0, 0)], constant_values=255)
    _, height, width, shapes, _ = tiles.shape
    mosaic = tiles.transpose(0, 1, 3, 2, 4).reshape(len(rows) * height, shapes * width, 4)
    ax.imshow(mosaic, interpolation="nearest")

    sides = np.sqrt(level["width"] * level["height"])[:shapes]
    ax.set_xticks((np.arange(shapes) + 0.5) * width, [f"{side:.0f} px" for side in sides])
    ax.set_yticks((np.arange(len(rows)) + 0.5) * height, list(rows), rotation=90, va="center")
    ax.tick_params(length=0, pad=1, labelsize=(style.SMALL - 1) * min(1, 4 / shapes))
    ax.spines[:].set_visible(False)
    images.title(ax, f"{title}: {level['bet'].sum():.1%} of the budget")


def _block_aspect(anchors: pd.DataFrame, image: Thumbnail) -> float:
    return images.aspect(image) * (3 if "kind" in anchors else 1) / anchors["shape"].nunique()


def level_grids(anchors: pd.DataFrame, image: Thumbnail) -> Figure:
    """The thesis's Figures 15 and 19, for one run. Loss and bets are scaled to 0-1 per level."""
    levels = anchors.groupby("level")
    figure, (first, *axes) = _panels(1 + len(levels), 2, _block_aspect(anchors, image), 0.25)
    images.show(first, image.pixels, image)
    images.draw_boxes(first, image.boxes, "#56E0FF", 0.3)
    images.title(first, anchors["run"].iloc[0])
    for ax, (number, level) in zip(axes, levels, strict=True):
        _block(ax, level, image, f"P{number}")
    key = ""
    if "kind" in anchors:
        key = "Labels: grey is foreground, white ignored, black background.\n"
    figure.supxlabel(
        f"{key}Each row runs from its level's least (dark) to its most (bright).",
        fontsize=style.SMALL - 1,
    )
    return figure


def level_across_runs(anchors: pd.DataFrame, image: Thumbnail) -> Figure:
    """The thesis's Figure 16, from the anchors of one level."""
    runs = _runs(anchors)
    figure, axes = _panels(len(runs), min(len(runs), 5), _block_aspect(anchors, image) + 0.08, 0.25)
    for ax, (name, own) in zip(axes, runs.items(), strict=True):
        _block(ax, own, image, f"{name}\nP{own['level'].iloc[0]}")
    return figure


def smoothing(limits: pd.DataFrame, marked: list[float], ax: Axes | None = None) -> Axes:
    """The thesis's Figure 21, from `bet_limits`, with a line at each `marked` beta."""
    ax = style.axes_for(ax, style.COLUMN, 2.6)
    anchors = limits["anchors"].iloc[0]
    ax.loglog(limits["beta"], limits["largest"], color=style.RED, label="Largest possible bet")
    ax.axhline(1 / anchors, color=style.GREY, label=f"Uniform over {anchors:,} anchors")
    ax.loglog(
        limits["beta"], limits["smallest"], color=style.BLUE, ls="--", label="Smallest possible bet"
    )
    for at, beta in enumerate(each for each in marked if each > 0):
        ax.axvline(
            beta, color="black", linestyle=":", linewidth=1, label=None if at else "As trained"
        )
    ax.set(xlabel="Smoothing β", ylabel="Share of the budget")
    style.legend(ax)
    return ax


def busiest_level(anchors: pd.DataFrame) -> int:
    """The level with the most foreground, or without labels the one with the largest bet."""
    activity = (
        anchors["kind"] == "foreground"
        if "kind" in anchors
        else anchors["bet"] == anchors["bet"].max()
    )
    return int(np.bincount(anchors["level"], activity).argmax())
