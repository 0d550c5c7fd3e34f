"""Per-class differences against the properties of the classes."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from gamblerlab.plots import style

DIFFERENCE = "Method − baseline (AP)"  # noqa: RUF001
_VERDICTS = {
    "too few": ("Too few instances", style.GREY, "x"),
    "unclear": ("Unclear", "#555555", "o"),
    "better": ("Better (q < 0.05)", style.GREEN, "^"),
    "worse": ("Worse (q < 0.05)", style.RED, "v"),
}
TREND_BINS = 12
_SPREAD_OUT = ("frequency", "size", "entropy")


def _marker_size(classes: int) -> float:
    return 6 if classes <= 30 else 4 if classes <= style.MAX_NAMED else 2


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


def _trend(ax: Axes, rows: pd.DataFrame, column: str, colour: str, label: str) -> None:
    """Means over bins of neighbouring classes, where single ones are too many to follow."""
    bins = np.arange(len(rows)) * TREND_BINS // len(rows)
    means = rows[["place", column]].groupby(bins).mean()
    ax.plot(means["place"], means[column], color=colour, linewidth=2, label=label, zorder=4)


def _legend_above(ax: Axes) -> None:
    scale = 2 if len(ax.lines) and ax.lines[0].get_markersize() < 3 else 1
    ax.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=5,
        frameon=False,
        fontsize=8,
        markerscale=scale,
        columnspacing=1,
        handletextpad=0.3,
    )


def _caption(figure: Figure, text: str) -> None:
    shown, properties = style.literal(text)
    figure.supxlabel(shown, fontsize=8, color="#555555", **properties)


def sorted_classes(classes: pd.DataFrame, by: str, label: str, caption: str = "") -> Figure:
    """The thesis's Figures 17 and 22: the difference and both APs, with classes sorted `by`."""
    rows = classes.dropna(subset=by).sort_values(by, kind="stable")
    rows = rows.assign(place=np.arange(1, len(rows) + 1))
    many = len(rows) > style.MAX_NAMED
    figure = style.new_figure(style.class_axis_width(len(rows)), 6.6)
    top, middle, bottom = map(
        style.axes_for, figure.subplots(3, sharex=True, height_ratios=[4, 4, 1.3])
    )

    _by_verdict(top, rows, "place", intervals=True)
    size = _marker_size(len(rows))
    for side, colour, shift in (("baseline", style.BLUE, -0.14), ("method", style.ORANGE, 0.14)):
        x, faint = rows["place"] + shift, 0.35 if many else 1
        middle.vlines(
            x, rows[f"{side}_low"], rows[f"{side}_high"], colour, lw=size / 4, alpha=0.6 * faint
        )
        middle.plot(
            x,
            rows[side],
            "o",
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
    middle.set_ylabel("AP")
    middle.set_ylim(bottom=0)
    for ax in (top, middle):
        _legend_above(ax)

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
    figure = style.new_figure(7.6, 0.6 + 2.9 * rows)
    for at, row in enumerate(correlations.to_dict("records"), 1):
        ax = style.axes_for(figure.add_subplot(rows, 2, at))
        own = points[points["property"] == row["property"]]
        _by_verdict(ax, own, "value", intervals=False)
        _scale(ax, "x", own["value"], row["property"], ticks=5)
        ax.margins(0.1)
        for point in own.to_dict("records") if len(own) <= 10 else ():
            text, properties = style.literal(point["name"][: style.MAX_NAME_LENGTH])
            place = point["value"], point["difference"]
            ax.annotate(
                text,
                place,
                (0, 5),
                textcoords="offset points",
                ha="center",
                fontsize=7,
                **properties,
            )
        interval = "" if np.isnan(row["low"]) else f" ({row['low']:+.2f} to {row['high']:+.2f})"
        rho = "undefined" if np.isnan(row["rho"]) else f"{row['rho']:+.2f}{interval}"
        ax.set_title(f"Rank correlation {rho}", fontsize=10)
        ax.set_xlabel(row["label"])
    handles = figure.axes[0].get_legend_handles_labels()
    figure.legend(
        *handles,
        loc="outside upper center",
        ncols=4,
        frameon=False,
        fontsize=8,
        markerscale=6 / _marker_size(len(own)),
    )
    _caption(figure, caption)
    return figure
