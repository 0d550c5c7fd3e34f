"""Images and boxes on axes, measured in the pixels of the image's file."""

import textwrap
from typing import Any

from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from gamblerlab.data.dataset import Floats
from gamblerlab.data.thumbnails import Thumbnail
from gamblerlab.plots import style

COLUMN_WIDTH = 3.5  # inches; these figures are drawn at the size that a paper prints them
PRINT_DPI = 300
FONT_SIZE = 7
LETTERS_PER_INCH = 17


def aspect(image: Thumbnail) -> float:
    """Height over width, within what a page can hold."""
    return min(max(image.size[1] / image.size[0], 0.3), 2)


def show(ax: Axes, pixels: Any, image: Thumbnail, **options: Any) -> Any:
    width, height = image.size
    drawn = ax.imshow(pixels, extent=(0, width, height, 0), interpolation="auto", **options)
    ax.set(xlim=(0, width), ylim=(height, 0))
    ax.set_axis_off()
    return drawn


def draw_boxes(ax: Axes, boxes: Floats, colour: str, width: float = 0.6, **options: Any) -> None:
    """Outlines with a dark edge, so that they show on any image."""
    outlines = PolyCollection(
        list(boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]),
        facecolors="none",
        edgecolors=colour,
        linewidths=width,
        path_effects=[patheffects.withStroke(linewidth=width + 0.5, foreground="black", alpha=0.6)],
        **options,
    )
    ax.add_collection(outlines, autolim=False)


def title(ax: Axes, text: str) -> None:
    """Wrapped to the width of its panel."""
    spec, figure = ax.get_subplotspec(), ax.get_figure(root=True)
    assert spec is not None
    assert figure is not None
    room = int(LETTERS_PER_INCH * figure.get_figwidth() / spec.get_gridspec().ncols)
    lines = [part for line in text.split("\n") for part in textwrap.wrap(line, room) or [""]]
    shown, properties = zip(*map(style.literal, lines), strict=True)
    ax.set_title("\n".join(shown), fontsize=FONT_SIZE, pad=3, **properties[0])
