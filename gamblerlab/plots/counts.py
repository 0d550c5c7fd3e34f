"""How a dataset's boxes spread over classes and images."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator, StrMethodFormatter

from gamblerlab.data.dataset import Floats, Ints
from gamblerlab.plots import style
from gamblerlab.tables import Table


def _count_axis(ax: Axes, counts: Ints | Floats) -> None:
    ax.set_ylabel("Instances")
    if len(counts) and counts.max() > 50 * counts.min():
        ax.set_yscale("log")
        ax.set_ylim(max(0.6, 10 ** np.floor(np.log10(0.9 * counts.min()))), 1.3 * counts.max())
        ax.yaxis.set_minor_locator(NullLocator())
        ax.yaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    else:
        ax.yaxis.set_major_locator(MaxNLocator(integer=True))


def _bars(ax: Axes, heights: Ints | Floats, colour: str, label: str | None = None) -> None:
    """One artist for any number of bars, with gaps while they are few enough to see."""
    gap = 0.2 if len(heights) <= style.MAX_NAMED else 0
    edges = (np.arange(1, len(heights) + 1)[:, None] + [gap / 2 - 0.5, 0.5 - gap / 2]).ravel()
    values = np.column_stack([heights, np.zeros(len(heights))]).ravel()[:-1]
    if len(heights):
        ax.stairs(values, edges, fill=True, color=colour, linewidth=0, label=label)


def _by_count(table: Table, column: str) -> tuple[Ints, list[str]]:
    counts = np.asarray(table[column])
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    return order, np.asarray(table["name"], object)[order].tolist()


def instances_per_class(classes: Table, ax: Axes | None = None) -> Axes:
    """The thesis's Figure 11, from columns `name` and `instances`. Empty classes are left out."""
    order, names = _by_count(classes, "instances")
    counts = np.asarray(classes["instances"])[order]
    ax = style.axes_for(ax, style.class_axis_width(len(order)), 2.6)
    _bars(ax, counts, style.BLUE)
    _count_axis(ax, counts)
    style.name_classes(ax, names, "instances")
    return ax


def categories_per_image(variety: Table, ax: Axes | None = None) -> Axes:
    """The thesis's Figure 11, from columns `categories` and `images`."""
    images = np.asarray(variety["images"])
    ax = style.axes_for(ax)
    ax.bar(variety["categories"], 100 * images / max(1, images.sum()), color=style.BLUE)
    ax.set(xlabel="Categories in the image", ylabel="Images (%)")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def before_and_after(classes: Table, ax: Axes | None = None) -> Axes:
    """The thesis's Figure 18, from columns `name`, `before`, `after` and `target`."""
    order, names = _by_count(classes, "before")
    before, after, target = (
        np.asarray(classes[column], np.float64)[order] for column in ("before", "after", "target")
    )
    ax = style.axes_for(ax, style.class_axis_width(len(order)), 2.6)
    rare = ~np.isnan(target)
    _bars(ax, before, "#DDDDDD", "Before")
    _bars(ax, after * ~rare, style.BLUE, "After")
    _bars(ax, after * rare, style.ORANGE, "After, rare classes")
    _count_axis(ax, np.concatenate([before, after[after > 0]]))
    style.name_classes(ax, names, "instances before")
    style.legend(ax, ncols=3, handlelength=1)
    return ax
