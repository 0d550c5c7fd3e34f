"""The figures of the ILSVRC supplement."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gamblerlab.columns import LABELS, MEASURES, UPPER_BOUND
from gamblerlab.plots import style


def _looks(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    looks = style.series(name for name in names if name != UPPER_BOUND)
    return looks | {UPPER_BOUND: {"color": "black", "marker": "x"}}


def distributions(classes: pd.DataFrame) -> Figure:
    """Figure 2: each measure's spread over the classes of each `dataset`, with its mean dashed."""
    import seaborn  # slow to import, and no other figure here needs it

    measures = [name for name in MEASURES if classes[name].notna().any()]
    colours, rows = style.colours(classes["dataset"]), -(-len(measures) // 2)
    figure, means = style.new_figure(style.PAGE, 0.3 + 1.7 * rows), {}
    for at, measure in enumerate(measures, 1):
        ax = style.axes_for(figure.add_subplot(rows, 2, at))
        own = classes.dropna(subset=measure)
        seaborn.histplot(
            own,
            x=measure,
            hue="dataset",
            palette=colours,
            bins=min(20, max(6, len(own) // 2)),
            stat="percent",
            common_norm=False,
            multiple="dodge",
            shrink=0.85,
            linewidth=0,
            legend=False,
            ax=ax,
        )
        for name, mean in own.groupby("dataset", sort=False)[measure].mean().items():
            means[str(name)] = ax.axvline(mean, color=colours[str(name)], linestyle="--")
        ax.set(xlabel=LABELS[measure], ylabel="Classes (%)")
    handles = {f"{name} (mean)": line for name, line in means.items()}
    style.legend(figure, handles)
    return figure


def guess_curves(curves: pd.DataFrame) -> Figure:
    """Figure 1: accuracy against the number of guesses."""
    figure, looks = style.new_figure(style.PAGE, 2.6), _looks(curves["method"])
    titles = {
        "classification": "Classification",
        "localization": "Classification with localization",
    }
    for ax, (task, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
        lines = {
            str(name): ax.plot(own["guesses"], own[task], ms=3.5, **looks[str(name)])[0]
            for name, own in curves.groupby("method", sort=False)
        }
        style.axes_for(ax).set_xlabel("Guesses")
        ax.set_title(title, fontsize=style.TEXT)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.grid(axis="y", color="#E5E5E5")
    figure.axes[0].set_ylabel("Accuracy (%)")
    style.legend(figure, lines)
    return figure


def cumulative_accuracy(
    classes: pd.DataFrame, crossings: pd.DataFrame, ax: Axes | None = None
) -> Axes:
    """Figure 3: mean accuracy over the classes up to each CPL, and the last change of lead."""
    ax, looks = style.axes_for(ax), _looks(classes["method"])
    lines = {
        str(name): ax.step(own["cpl"], own["cumulative"], where="post", ms=0, **looks[str(name)])[0]
        for name, own in classes.groupby("method", sort=False)
    }
    if len(crossings):
        last = crossings.sort_values("cpl").iloc[-1]
        label = f"Crossing at {last['cpl']:.2g}%"
        lines[label] = ax.axvline(last["cpl"], color="black", linestyle=":", linewidth=1)
    ax.set(xlabel=LABELS["cpl"], ylabel="Mean accuracy up to here (%)")
    style.legend(ax, lines)
    return ax
