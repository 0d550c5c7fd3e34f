"""Betting maps, from the table of anchors in a `BetMap`."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gamblerlab.data.dataset import Floats
from gamblerlab.data.images import Size
from gamblerlab.data.thumbnails import Thumbnail
from gamblerlab.plots import images, style
from gamblerlab.plots.images import COLUMN_WIDTH, FONT_SIZE, PRINT_DPI

_SHADES = {"background": 0.0, "foreground": 0.5, "ignored": 1.0}  # the thesis's
_TILE, _GAP = 160, 5  # pixels
_HEAT = "inferno"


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
    """One run's largest bet at each pixel, over levels and shapes, as a multiple of uniform."""
    levels = [
        on_image(level, level["bet"].to_numpy() * len(anchors), size, width).max(axis=2)
        for _, level in anchors.groupby("level")
    ]
    return np.max(levels, axis=0)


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
    width = COLUMN_WIDTH * (1 if columns <= 2 else 2)
    figure = style.new_figure(width, rows * (aspect * (width - margin) / columns + 0.32), PRINT_DPI)
    return figure, [figure.add_subplot(rows, columns, at + 1) for at in range(count)]


def heat_maps(anchors: pd.DataFrame, image: Thumbnail) -> Figure:
    """The bets over the image and its boxes; several runs side by side, on one scale."""
    runs = _runs(anchors)
    maps = [heat(own, image.size, min(image.pixels.shape[1], 640)) for own in runs.values()]
    low, high = min(1, *(each.min() for each in maps)), max(1.1, *(each.max() for each in maps))
    figure, axes = _panels(len(runs), min(len(runs), 5), images.aspect(image), 0.7)
    grey = image.pixels.mean(axis=2)
    for ax, name, own in zip(axes, runs, maps, strict=True):
        images.show(ax, grey, image, cmap="gray", vmin=0, vmax=255)
        heat_map = images.show(ax, own, image, cmap=_HEAT, vmin=low, vmax=high, alpha=0.62)
        images.draw_boxes(ax, image.boxes, "#56E0FF", 0.5 if len(runs) == 1 else 0.3)
        images.title(ax, name)
    bar = figure.colorbar(heat_map, ax=axes, fraction=0.05, pad=0.02, shrink=0.85, aspect=30)
    bar.set_label("Bet / uniform bet", fontsize=FONT_SIZE)
    bar.ax.tick_params(labelsize=FONT_SIZE)
    return figure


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
    ax.tick_params(length=0, pad=1, labelsize=(FONT_SIZE - 1) * min(1, 4 / shapes))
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
        fontsize=FONT_SIZE - 1,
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
    ax = style.axes_for(ax, 4.6, 3.2)
    anchors = limits["anchors"].iloc[0]
    ax.loglog(limits["beta"], limits["largest"], color=style.RED, label="Largest possible bet")
    ax.axhline(1 / anchors, color=style.GREY, label=f"Uniform over {anchors:,} anchors")
    ax.loglog(limits["beta"], limits["smallest"], color=style.BLUE, label="Smallest possible bet")
    for at, beta in enumerate(each for each in marked if each > 0):
        ax.axvline(
            beta, color="black", linestyle=":", linewidth=1, label=None if at else "As trained"
        )
    ax.set(xlabel="Smoothing β", ylabel="Share of the budget")
    ax.legend(fontsize=8, loc="lower right", framealpha=1, edgecolor="none")
    return ax


def busiest_level(anchors: pd.DataFrame) -> int:
    """The level with the most foreground, or without labels the one with the largest bet."""
    activity = (
        anchors["kind"] == "foreground"
        if "kind" in anchors
        else anchors["bet"] == anchors["bet"].max()
    )
    return int(np.bincount(anchors["level"], activity).argmax())
