"""What all figures share: colours, axes, and text that stays text."""

import io
from collections.abc import Iterable
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import Any

from matplotlib import colormaps, font_manager, rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from gamblerlab.files import replacing

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, GREY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#B0B0B0"
PALETTE = (BLUE, ORANGE, GREEN, RED, "#CC79A7", "#56B4E9")
MARKERS, DASHES = "osD^vP", ("-", "--", "-.", ":")  # which tell series apart in grey
# Figures are drawn at the size that a paper prints them: in inches, and in points.
COLUMN, PAGE = 3.4, 7.0
TEXT, SMALL = 8, 7
MAX_NAMED = 80  # classes whose names fit along an axis
MAX_NAME_LENGTH = 24
_BASE_FONT = "DejaVu Sans"


class _Figure(Figure):
    def add_subplot(self, *args: Any, **options: Any) -> Any:
        ax = super().add_subplot(*args, **options)
        ax.tick_params(labelsize=SMALL, length=2.5, width=0.6, pad=2)
        ax.spines[:].set_linewidth(0.6)
        for axis in (ax.xaxis, ax.yaxis):
            axis.label.set_fontsize(TEXT)
            axis.offsetText.set_fontsize(SMALL)
        return ax

    def _repr_png_(self) -> bytes:
        """A notebook shows a figure that pyplot did not make only if it can draw itself."""
        stream = io.BytesIO()
        self.savefig(stream, format="png", dpi=140)
        return stream.getvalue()


def new_figure(width: float, height: float, dpi: int = 200) -> Figure:
    return _Figure(figsize=(width, height), dpi=dpi, layout="constrained")


def axes_for(ax: Axes | None, width: float = COLUMN, height: float = 2.4) -> Axes:
    ax = ax or new_figure(width, height).add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def class_axis_width(classes: int) -> float:
    """Inches for a plot with a class at each tick."""
    return COLUMN if classes <= 20 else PAGE


def name_classes(ax: Axes, names: list[str], order: str) -> None:
    """Label positions 1, 2, ... of the x axis with class names, or with ranks if they are many."""
    ax.set_xlim(0.3, len(names) + 0.7)
    ax.set_xlabel(f"Classes, by {order}")
    if len(names) > MAX_NAMED:
        return
    name_ticks(ax.xaxis, names, start=1)
    upright = len(names) * max(map(len, names), default=0) <= 40
    size = 5.5 if len(names) > 55 else SMALL
    ax.tick_params("x", labelrotation=0 if upright else 90, labelsize=size)


def name_ticks(axis: Axis, names: list[str], start: int = 0) -> None:
    """Users' names at consecutive positions."""
    shown = [literal(shortened(name)) for name in names]
    axis.set_ticks(range(start, start + len(names)), [text for text, _ in shown])
    for label, (_, properties) in zip(axis.get_ticklabels(), shown, strict=True):
        label.set(**properties)


def figures_beside(ax: Axes, texts: list[str]) -> None:
    """A column of text to the right of rows 0, 1, ..."""
    right = ax.secondary_yaxis("right")
    right.set_ticks(range(len(texts)), texts)
    right.tick_params(length=0, labelsize=SMALL)
    right.spines["right"].set_visible(False)


def shortened(name: str, length: int = MAX_NAME_LENGTH) -> str:
    return name[: length - 1] + "…" if len(name) > length else name


def literal(text: str) -> tuple[str, dict[str, Any]]:
    """A user's text, and the properties that draw it as it is: no maths, and no empty boxes.

    A character that no installed font has is spelt as its escape.
    """
    fonts = {character: _font_with(character) for character in text}
    shown = "".join(
        each if fonts[each] else each.encode("unicode_escape").decode() for each in text
    )
    families = dict.fromkeys([_BASE_FONT, *filter(None, fonts.values())])
    return shown, {"parse_math": False, "fontfamily": list(families)}


@cache
def _font_with(character: str) -> str | None:
    if not character.isprintable():
        return None
    fonts = sorted(font_manager.fontManager.ttflist, key=lambda font: font.name != _BASE_FONT)
    for font in fonts:
        usable = font.style == "normal" and "Last Resort" not in font.name
        if usable and font_manager.get_font(font.fname).get_char_index(ord(character)):
            return font.name
    return None


def colours(names: Iterable[str]) -> dict[str, Any]:
    distinct = list(dict.fromkeys(names))
    palette = PALETTE if len(distinct) <= len(PALETTE) else list(map(colormaps["tab20"], range(20)))
    return dict(zip(distinct, cycle(palette)))


def series(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """A colour, a marker and dashes for each name."""
    looks = zip(colours(names).items(), cycle(MARKERS), cycle(DASHES))
    return {
        name: {"color": colour, "marker": marker, "linestyle": dashes}
        for (name, colour), marker, dashes in looks
    }


def legend(owner: Axes | Figure, handles: dict[str, Any] | None = None, **options: Any) -> None:
    """Above the plot. Its labels may be users' names; by default they are the artists' own."""
    if handles is None:
        artists, labels = (
            owner if isinstance(owner, Axes) else owner.axes[0]
        ).get_legend_handles_labels()
        handles = dict(zip(labels, artists, strict=True))
    usual: dict[str, Any] = {"loc": "outside upper center", "ncols": 4}
    if isinstance(owner, Axes):
        usual = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": 2, "borderaxespad": 0.1}
    usual |= {"frameon": False, "fontsize": SMALL, "columnspacing": 1, "handletextpad": 0.4}
    if handles:
        drawn = owner.legend(handles.values(), ["?"] * len(handles), **usual | options)
        for text, name in zip(drawn.get_texts(), handles, strict=True):
            shown, properties = literal(shortened(name, 40))
            text.set(text=shown, **properties)


def save_figure(drawn: Figure | Axes, path: Path) -> None:
    """As PNG, PDF or SVG, by the path's suffix. Text stays text, in fonts that publishers take."""
    figure = drawn.get_figure(root=True)
    assert figure is not None
    with replacing(path) as file, rc_context({"pdf.fonttype": 42, "svg.fonttype": "none"}):
        figure.savefig(file, format=path.suffix[1:])
