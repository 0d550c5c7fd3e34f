"""Two detectors and the truth, side by side."""

from typing import Literal

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gamblerlab.analysis.disagreement import CORNERS
from gamblerlab.analysis.photographs import Photograph
from gamblerlab.plots import photos, style

_OUTCOMES: dict[str, tuple[str, Literal["solid", "dashed", "dotted"]]] = {
    "not scored": ("#CCCCCC", "dotted"),
    "object": ("#56E0FF", "solid"),
    "miss": ("#FFE500", "dashed"),
    "hit": ("#2EE68A", "solid"),
    "false alarm": ("#FF4D4D", "solid"),
}
MAX_TAGS = 12  # a panel with more boxes than this would be hidden by their names


def _counted(count: int, one: str, many: str) -> str:
    return f"{count} {one if count == 1 else many}"


def side_by_side(boxes: pd.DataFrame, photo: Photograph) -> Figure:
    """The thesis's Figure 20, from the boxes of a `Disagreement`."""
    width = 2 * photos.COLUMN_WIDTH
    figure = style.new_figure(width, photos.aspect(photo) * width / 3 + 0.45, photos.PRINT_DPI)
    for ax, panel in zip(figure.subplots(1, 3), ("method", "baseline", "truth"), strict=True):
        own = boxes[boxes["panel"] == panel]
        photos.show(ax, photo.pixels, photo)
        for outcome, (colour, dashes) in _OUTCOMES.items():
            corners = own[own["outcome"] == outcome][CORNERS].to_numpy()
            photos.draw_boxes(ax, corners, colour, 0.7, linestyles=dashes)
        # Where the boxes are many, only false alarms say what they claim to be.
        tagged = own if len(own) <= MAX_TAGS else own[own["outcome"] == "false alarm"][:MAX_TAGS]
        for box in tagged.to_dict("records"):
            _tag(ax, box["name"], box["score"], box["x0"], box["y0"], box["outcome"], photo)
        tally = own["outcome"].value_counts()
        errors = _counted(tally.get("miss", 0), "miss", "misses")
        errors += ", " + _counted(tally.get("false alarm", 0), "false alarm", "false alarms")
        objects = _counted(tally.get("object", 0), "object", "objects")
        photos.title(ax, f"{panel.capitalize()}: {objects if panel == 'truth' else errors}")
    keys = [
        Line2D([], [], color=colour, linestyle=dashes, label=outcome.capitalize())
        for outcome, (colour, dashes) in reversed(_OUTCOMES.items())
    ]
    figure.legend(
        handles=keys, loc="outside lower center", ncols=5, frameon=False, fontsize=photos.FONT_SIZE
    )
    return figure


def _tag(
    ax: Axes, name: str, score: float, x: float, y: float, outcome: str, photo: Photograph
) -> None:
    text, properties = style.literal(
        name[: style.MAX_NAME_LENGTH] + ("" if pd.isna(score) else f" {score:.2f}")
    )
    ground = {"facecolor": _OUTCOMES[outcome][0], "pad": 0.5, "linewidth": 0, "alpha": 0.85}
    below = y < 0.05 * photo.size[1]
    ax.text(
        max(x, 0),
        max(y, 0),
        text,
        fontsize=5,
        va="top" if below else "bottom",
        bbox=ground,
        clip_on=True,
        in_layout=False,
        **properties,
    )


def confidence(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The mean score of the detections above each threshold."""
    ax = style.axes_for(ax, 4.6, 3.2)
    for side, colour in (("baseline", style.BLUE), ("method", style.ORANGE)):
        own = table[table["side"] == side]
        ax.plot(own["threshold"], own["mean_score"], ".-", color=colour, label=side.capitalize())
    ax.set(xlabel="Score threshold", ylabel="Mean score of detections above it", xlim=(0, 1))
    ax.legend(frameon=False)
    return ax
