"""Two detectors and the truth, side by side."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gamblerlab.columns import CORNERS
from gamblerlab.data.thumbnails import Thumbnail
from gamblerlab.plots import images, style

# Told apart by lightness and by dashes too, and in the order in which they get their names.
_OUTCOMES: dict[str, tuple[str, Literal["solid", "dashed", "dashdot"], str]] = {
    "false alarm": ("#FF8A3D", "dashdot", "False alarm of this side alone"),
    "miss": ("#FFF04D", "dashed", "Missed by this side alone"),
    "hit": ("#56C8FF", "solid", "Found by this side alone"),
}
_ALIKE, _VEIL = "#FFFFFF", 0.25
NAMED = 3  # boxes of each outcome


def _counted(count: int, one: str, many: str) -> str:
    return f"{count} {one if count == 1 else many}"


def side_by_side(boxes: pd.DataFrame, image: Thumbnail) -> Figure:
    """The thesis's Figure 20, from the boxes of a `Disagreement`. What is alike recedes."""
    figure = style.new_figure(
        style.PAGE, images.aspect(image) * style.PAGE / 3 + 0.45, images.PRINT_DPI
    )
    for ax, panel in zip(figure.subplots(1, 3), ("method", "baseline", "truth"), strict=True):
        own = boxes[boxes["panel"] == panel]
        dimmed = 1 if panel == "truth" else 1 - _VEIL
        images.show(ax, (dimmed * image.pixels).astype(np.uint8), image)
        alike, apart = own[~own["differs"]], own[own["differs"]]
        if panel != "truth":
            alike = alike[alike["outcome"] != "miss"]
        images.draw_boxes(ax, alike[CORNERS].to_numpy(), _ALIKE, 0.25, alpha=0.6, edged=False)
        looks = {"object": (_ALIKE, "solid", "")} if panel == "truth" else _OUTCOMES
        tags = []
        for outcome, (colour, dashes, _) in looks.items():
            rows = apart[apart["outcome"] == outcome].sort_values("score", ascending=False)
            images.draw_boxes(ax, rows[CORNERS].to_numpy(), colour, 1.0, linestyles=dashes)
            tags += [
                (_name(box), box["x0"], box["y0"], colour)
                for box in rows[:NAMED].to_dict("records")
            ]
        images.tag(ax, tags, image)
        tally = own["outcome"].value_counts()
        errors = _counted(tally.get("miss", 0), "miss", "misses")
        errors += ", " + _counted(tally.get("false alarm", 0), "false alarm", "false alarms")
        objects = _counted(tally.get("object", 0), "object", "objects")
        images.title(ax, f"{panel.capitalize()}: {objects if panel == 'truth' else errors}")
    edge = [patheffects.withStroke(linewidth=2.2, foreground="black")]
    keys = {
        label: Line2D([], [], color=colour, linestyle=dashes, path_effects=edge)
        for colour, dashes, label in reversed(_OUTCOMES.values())
    }
    keys["Alike on both sides"] = Line2D([], [], color=style.GREY, linewidth=0.5)
    style.legend(figure, keys, loc="outside lower center")
    return figure


def _name(box: Mapping[Any, Any]) -> str:
    return style.shortened(box["name"], 16) + (
        "" if pd.isna(box["score"]) else f" {box['score']:.2f}"
    )


def confidence(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The mean score of the detections above each threshold."""
    ax = style.axes_for(ax)
    for side, look in style.series(("baseline", "method")).items():
        own = table[table["side"] == side]
        ax.plot(own["threshold"], own["mean_score"], ms=2.5, label=side.capitalize(), **look)
    ax.set(xlabel="Score threshold", ylabel="Mean score of detections above it", xlim=(0, 1))
    style.legend(ax)
    return ax
