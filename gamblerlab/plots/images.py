"""Images and boxes on axes, measured in the pixels of the image's file."""

import textwrap
from collections.abc import Iterable
from typing import Any

from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.transforms import Bbox

from gamblerlab.data.dataset import Floats
from gamblerlab.data.thumbnails import Thumbnail
from gamblerlab.plots import style

PRINT_DPI = 300
LETTERS_PER_INCH = 17
MAX_TAGS, TAG_SIZE = 8, 5.5


def aspect(image: Thumbnail) -> float:
    """Height over width, within what a page can hold."""
    return min(max(image.size[1] / image.size[0], 0.3), 2)


def show(ax: Axes, pixels: Any, image: Thumbnail, **options: Any) -> Any:
    width, height = image.size
    drawn = ax.imshow(pixels, extent=(0, width, height, 0), interpolation="auto", **options)
    ax.set(xlim=(0, width), ylim=(height, 0))
    ax.set_axis_off()
    return drawn


def draw_boxes(
    ax: Axes, boxes: Floats, colour: str, width: float = 0.6, *, edged: bool = True, **options: Any
) -> None:
    """Outlines, by default with a dark edge, so that they show on any image."""
    edge = patheffects.withStroke(linewidth=width + 0.5, foreground="black", alpha=0.6)
    outlines = PolyCollection(
        list(boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]),
        facecolors="none",
        edgecolors=colour,
        linewidths=width,
        path_effects=[edge] if edged else [],
        **options,
    )
    ax.add_collection(outlines, autolim=False)


def title(ax: Axes, text: str) -> None:
    """Wrapped to the width of its panel."""
    room = int(LETTERS_PER_INCH * _panel_width(ax))
    lines = [part for line in text.split("\n") for part in textwrap.wrap(line, room) or [""]]
    shown, properties = zip(*map(style.literal, lines), strict=True)
    ax.set_title("\n".join(shown), fontsize=style.SMALL, pad=3, **properties[0])


def tag(ax: Axes, tags: Iterable[tuple[str, float, float, str]], image: Thumbnail) -> None:
    """Each text above its x and y, on its colour, as long as it covers no earlier one."""
    point = image.size[0] / (72 * _panel_width(ax))  # in the file's pixels
    taken: list[Bbox] = []
    for said, left, top, colour in tags:
        text, properties = style.literal(said)
        width, height = 0.62 * TAG_SIZE * len(text) * point, 1.4 * TAG_SIZE * point
        x, y = max(0, min(left, image.size[0] - width)), max(top, height)
        place = Bbox.from_bounds(x, y - height, width, height)
        if len(taken) < MAX_TAGS and not any(map(place.overlaps, taken)):
            taken.append(place)
            properties["bbox"] = {"facecolor": colour, "pad": 0.5, "linewidth": 0}
            ax.text(x, y, text, size=TAG_SIZE, va="bottom", in_layout=False, **properties)


def _panel_width(ax: Axes) -> float:
    spec, figure = ax.get_subplotspec(), ax.get_figure(root=True)
    assert spec is not None
    assert figure is not None
    return figure.get_figwidth() / spec.get_gridspec().ncols
