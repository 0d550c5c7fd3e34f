"""What all figures share: colours, axes, and text that stays text."""

import io
from collections.abc import Iterable
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import Any

from matplotlib import colormaps, font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gamblerlab.files import replacing

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, GREY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#B0B0B0"
PALETTE = (BLUE, ORANGE, GREEN, RED, "#CC79A7", "#56B4E9")
MAX_NAMED = 100  # classes whose names fit along an axis
MAX_NAME_LENGTH = 24
_BASE_FONT = "DejaVu Sans"


class _Figure(Figure):
    """A notebook shows a figure that pyplot did not make only if it can draw itself."""

    def _repr_png_(self) -> bytes:
        stream = io.BytesIO()
        self.savefig(stream, format="png", dpi=110)
        return stream.getvalue()


def new_figure(width: float, height: float, dpi: int = 150) -> Figure:
    return _Figure(figsize=(width, height), dpi=dpi, layout="constrained")


def axes_for(ax: Axes | None, width: float = 6.4, height: float = 3.6) -> Axes:
    ax = ax or new_figure(width, height).add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def class_axis_width(classes: int) -> float:
    """Inches for a plot with a class at each tick."""
    return max(6.4, 1.2 + 0.125 * classes) if classes <= MAX_NAMED else 9.0


def name_classes(ax: Axes, names: list[str], order: str) -> None:
    """Label positions 1, 2, ... of the x axis with class names, or with ranks if they are many."""
    ax.set_xlim(0.3, len(names) + 0.7)
    ax.set_xlabel(f"Classes, by {order}")
    if len(names) > MAX_NAMED:
        return
    short = list(map(shortened, names))
    upright = len(names) * max(map(len, short), default=0) <= 70
    shown = [literal(name) for name in short]
    ax.set_xticks(range(1, len(names) + 1), [text for text, _ in shown])
    ax.tick_params("x", labelrotation=0 if upright else 90, labelsize=7 if len(names) > 30 else 9)
    for label, (_, properties) in zip(ax.get_xticklabels(), shown, strict=True):
        label.set(**properties)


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


def legend(owner: Axes | Figure, handles: dict[str, Any], **options: Any) -> None:
    """A legend whose labels are users' names."""
    drawn = owner.legend(handles.values(), ["?"] * len(handles), frameon=False, **options)
    for text, name in zip(drawn.get_texts(), handles, strict=True):
        shown, properties = literal(name)
        text.set(text=shown, **properties)


def save_figure(drawn: Figure | Axes, path: Path) -> None:
    figure = drawn.get_figure(root=True)
    assert figure is not None
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:])
