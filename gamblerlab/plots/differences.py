"""Per-class differences against the properties of the classes."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter
from matplotlib.transforms import Bbox

from gamblerlab.plots import images, style

DIFFERENCE = "Method − baseline (AP)"  # noqa: RUF001
_VERDICTS = {
    "too few": ("Too few instances", "#909090", "x"),
    "unclear": ("Unclear", "#555555", "o"),
    "better": ("Better (q < 0.05)", style.GREEN, "^"),
    "worse": ("Worse (q < 0.05)", style.RED, "v"),
}
TREND_BINS, NAMED_OUTLIERS = 12, 8
_SPREAD_OUT = ("frequency", "size", "entropy")


def _marker_size(classes: int) -> float:
    return 4 if classes <= 30 else 3 if classes <= style.MAX_NAMED else 2.2


def _by_verdict(ax: Axes, rows: pd.DataFrame, x: str, *, intervals: bool) -> None:
    size = _marker_size(len(rows))
    for verdict, (label, colour, marker) in _VERDICTS.items():
        if len(own := rows[rows["verdict"] == verdict]):
            if intervals:
                faint = 0.7 if len(rows) <= style.MAX_NAMED else 0.3
                ax.vlines(own[x], own["low"], own["high"], colour, linewidth=size / 4, alpha=faint)
            ax.plot(
                own[x], own["difference"], marker, color=colour, ms=size, mew=size / 5, label=label
            )
    ax.axhline(0, color="black", linewidth=0.6, zorder=1)
    ax.set_ylabel(DIFFERENCE)


def _name_outliers(ax: Axes, rows: pd.DataFrame, x: str) -> None:
    """Name the classes furthest from the usual difference, as long as no name covers another.

    Those with too few instances to judge come last, since they lie far out by chance.
    """
    rows = rows.dropna(subset=[x, "difference"])
    far = (rows["difference"] - rows["difference"].median()).abs()
    rows = rows.assign(far=-far, few=rows["verdict"] == "too few").sort_values(["few", "far"])
    ax.get_ylim()  # which settles the automatic limits
    frame, taken = ax.get_window_extent(), list[Bbox]()
    for point in rows[: NAMED_OUTLIERS if len(rows) > 10 else None].to_dict("records"):
        place = point[x], point["difference"]
        across = (ax.transData.transform(place)[0] - frame.x0) / frame.width
        text, properties = style.literal(style.shortened(point["name"], 18))
        properties |= {
            "size": 6,
            "ha": "left" if across < 0.2 else "right" if across > 0.8 else "center",
        }
        properties["bbox"] = {"facecolor": "white", "alpha": 0.7, "pad": 0.3, "linewidth": 0}
        for rise in (4, -9):
            label = ax.annotate(
                text, place, (0, rise), textcoords="offset points", zorder=5, **properties
            )
            label.set_in_layout(False)
            box = label.get_window_extent().padded(2)
            if not any(map(box.overlaps, taken)):
                taken.append(box)
                break
            label.remove()


def _trend(ax: Axes, rows: pd.DataFrame, column: str, colour: str, label: str) -> None:
    """Means over bins of neighbouring classes, where single ones are too many to follow."""
    bins = np.arange(len(rows)) * TREND_BINS // len(rows)
    means = rows[["place", column]].groupby(bins).mean()
    ax.plot(means["place"], means[column], color=colour, linewidth=1.5, label=label, zorder=4)


def _caption(figure: Figure, text: str) -> None:
    lines = textwrap.wrap(text, int(images.LETTERS_PER_INCH * figure.get_figwidth()))
    shown = "\n".join(style.literal(line)[0] for line in lines)
    figure.supxlabel(shown, fontsize=style.SMALL, color="#555555", **style.literal(text)[1])


def sorted_classes(classes: pd.DataFrame, by: str, label: str, caption: str = "") -> Figure:
    """The thesis's Figures 17 and 22: the difference and both APs, with classes sorted `by`."""
    rows = classes.dropna(subset=by).sort_values(by, kind="stable")
    rows = rows.assign(place=np.arange(1, len(rows) + 1))
    many = len(rows) > style.MAX_NAMED
    figure = style.new_figure(style.class_axis_width(len(rows)), 5.4)
    top, middle, bottom = map(
        style.axes_for, figure.subplots(3, sharex=True, height_ratios=[4, 4, 1.3])
    )

    _by_verdict(top, rows, "place", intervals=True)
    size = _marker_size(len(rows))
    for (side, look), shift in zip(
        style.series(("baseline", "method")).items(), (-0.16, 0.16), strict=True
    ):
        colour = look["color"]
        x, faint = rows["place"] + shift, 0.35 if many else 1
        middle.vlines(
            x, rows[f"{side}_low"], rows[f"{side}_high"], colour, lw=size / 4, alpha=0.6 * faint
        )
        middle.plot(
            x,
            rows[side],
            look["marker"],
            color=colour,
            ms=size,
            mew=0,
            alpha=faint**0.5,
            label=side.capitalize(),
        )
        if many:
            _trend(middle, rows, side, colour, f"{side.capitalize()}, binned mean")
    if many:
        _trend(top, rows, "difference", "black", "Binned mean")
    if many:
        top.margins(y=0.12)
        _name_outliers(top, rows, "place")
    middle.set_ylabel("AP")
    middle.set_ylim(bottom=0)
    for ax in (top, middle):
        style.legend(ax, ncols=5 if len(rows) > 20 else 2, markerscale=4 / size)

    bottom.plot(rows["place"], rows[by], "." if not many else "-", color="black", ms=size + 1)
    _scale(bottom, "y", rows[by], by, ticks=3)
    bottom.set_ylabel(by.capitalize())
    style.name_classes(bottom, rows["name"].tolist(), label[0].lower() + label[1:])
    _caption(figure, caption)
    return figure


def _scale(ax: Axes, axis: str, values: pd.Series, name: str, ticks: int) -> None:
    """A logarithmic axis for values that span orders of magnitude, with plain numbers on it."""
    own = ax.xaxis if axis == "x" else ax.yaxis
    positive = values[(values > 0) & (name in _SPREAD_OUT)]
    if len(positive) and positive.max() > 30 * positive.min() and len(positive) == len(values):
        ax.set(**{f"{axis}scale": "log"})
        own.set_major_locator(LogLocator(numticks=ticks + 2))
        own.set_minor_formatter(NullFormatter())
    elif len(positive) and positive.max() > 1000 * positive.min() >= 1000:
        getattr(ax, f"set_{axis}scale")("symlog", linthresh=1)  # counts that include 0
    else:
        own.set_major_locator(MaxNLocator(ticks))
    own.set_major_formatter(StrMethodFormatter("{x:,.10g}"))


def scatter(points: pd.DataFrame, correlations: pd.DataFrame, caption: str = "") -> Figure:
    """A panel per property, titled with its rank correlation."""
    rows = -(-len(correlations) // 2)
    figure = style.new_figure(style.PAGE, 0.5 + 2.2 * rows)
    for at, row in enumerate(correlations.to_dict("records"), 1):
        ax = style.axes_for(figure.add_subplot(rows, 2, at))
        own = points[points["property"] == row["property"]]
        _by_verdict(ax, own, "value", intervals=False)
        _scale(ax, "x", own["value"], row["property"], ticks=5)
        ax.margins(0.1)
        _name_outliers(ax, own, "value")
        title = f"Rank correlation {row['rho']:+.2f} ({row['low']:+.2f} to {row['high']:+.2f})"
        if np.isnan(row["low"]):
            title = "Too few classes, or too alike, to correlate"
        ax.set_title(title, fontsize=style.TEXT)
        ax.set_xlabel(row["label"])
    style.legend(figure, markerscale=4 / _marker_size(len(own)))
    _caption(figure, caption)
    return figure
