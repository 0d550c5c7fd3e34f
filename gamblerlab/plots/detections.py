"""Two detectors and the truth, side by side."""

from typing import Literal

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox

from gamblerlab.columns import CORNERS
from gamblerlab.data.thumbnails import Thumbnail
from gamblerlab.plots import images, style

_OUTCOMES: dict[str, tuple[str, Literal["solid", "dashed", "dotted"]]] = {
    "not scored": ("#CCCCCC", "dotted"),
    "object": ("#56E0FF", "solid"),
    "miss": ("#FFE500", "dashed"),
    "hit": ("#2EE68A", "solid"),
    "false alarm": ("#FF4D4D", "solid"),
}
_TAG_ORDER = ("false alarm", "miss", "hit", "object", "not scored")
MAX_TAGS, TAG_SIZE = 10, 5


def _counted(count: int, one: str, many: str) -> str:
    return f"{count} {one if count == 1 else many}"


def side_by_side(boxes: pd.DataFrame, image: Thumbnail) -> Figure:
    """The thesis's Figure 20, from the boxes of a `Disagreement`."""
    width = 2 * images.COLUMN_WIDTH
    figure = style.new_figure(width, images.aspect(image) * width / 3 + 0.45, images.PRINT_DPI)
    for ax, panel in zip(figure.subplots(1, 3), ("method", "baseline", "truth"), strict=True):
        own = boxes[boxes["panel"] == panel]
        images.show(ax, image.pixels, image)
        for outcome, (colour, dashes) in _OUTCOMES.items():
            corners = own[own["outcome"] == outcome][CORNERS].to_numpy()
            images.draw_boxes(ax, corners, colour, 0.7, linestyles=dashes)
        _tag(ax, own, image)
        tally = own["outcome"].value_counts()
        errors = _counted(tally.get("miss", 0), "miss", "misses")
        errors += ", " + _counted(tally.get("false alarm", 0), "false alarm", "false alarms")
        objects = _counted(tally.get("object", 0), "object", "objects")
        images.title(ax, f"{panel.capitalize()}: {objects if panel == 'truth' else errors}")
    keys = [
        Line2D([], [], color=colour, linestyle=dashes, label=outcome.capitalize())
        for outcome, (colour, dashes) in reversed(_OUTCOMES.items())
    ]
    figure.legend(
        handles=keys, loc="outside lower center", ncols=5, frameon=False, fontsize=images.FONT_SIZE
    )
    return figure


def _tag(ax: Axes, boxes: pd.DataFrame, image: Thumbnail) -> None:
    """Name the boxes, errors first, as long as the names do not cover one another."""
    point = image.size[0] / (72 * 2 * images.COLUMN_WIDTH / 3)  # in the file's pixels
    urgency = boxes["outcome"].map({outcome: at for at, outcome in enumerate(_TAG_ORDER)})
    ranked = boxes.assign(urgency=urgency).sort_values(
        ["urgency", "score"], ascending=[True, False]
    )
    taken: list[Bbox] = []
    for box in ranked.to_dict("records"):
        score = "" if pd.isna(box["score"]) else f" {box['score']:.2f}"
        text, properties = style.literal(box["name"][: style.MAX_NAME_LENGTH] + score)
        width, height = 0.62 * TAG_SIZE * len(text) * point, 1.4 * TAG_SIZE * point
        x, y = max(0, min(box["x0"], image.size[0] - width)), max(box["y0"], height)
        place = Bbox.from_bounds(x, y - height, width, height)
        if len(taken) < MAX_TAGS and not any(map(place.overlaps, taken)):
            taken.append(place)
            ground = {"facecolor": _OUTCOMES[box["outcome"]][0], "pad": 0.5, "linewidth": 0}
            ax.text(
                x, y, text, size=TAG_SIZE, va="bottom", bbox=ground, in_layout=False, **properties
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
