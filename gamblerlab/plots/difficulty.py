"""The figures of the ILSVRC supplement."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gamblerlab.columns import LABELS, MEASURES, UPPER_BOUND
from gamblerlab.plots import style


def _colours(names: Iterable[str]) -> dict[str, Any]:
    return style.colours(name for name in names if name != UPPER_BOUND) | {UPPER_BOUND: "black"}


def distributions(classes: pd.DataFrame) -> Figure:
    """Figure 2: each measure's spread over the classes of each `dataset`, with its mean dashed."""
    import seaborn  # slow to import, and no other figure here needs it

    measures = [name for name in MEASURES if classes[name].notna().any()]
    colours, rows = _colours(classes["dataset"]), -(-len(measures) // 2)
    figure, means = style.new_figure(7.6, 0.4 + 2.3 * rows), {}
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
    style.legend(figure, handles, loc="outside upper center", ncols=3)
    return figure


def guess_curves(curves: pd.DataFrame) -> Figure:
    """Figure 1: accuracy against the number of guesses."""
    figure, colours = style.new_figure(7.6, 3.5), _colours(curves["method"])
    titles = {
        "classification": "Classification",
        "localization": "Classification with localization",
    }
    for ax, (task, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
        lines = {
            str(name): ax.plot(own["guesses"], own[task], "o-", color=colours[str(name)], ms=4)[0]
            for name, own in curves.groupby("method", sort=False)
        }
        style.axes_for(ax).set(title=title, xlabel="Guesses")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.grid(axis="y", color="#E5E5E5")
    figure.axes[0].set_ylabel("Accuracy (%)")
    style.legend(figure, lines, loc="outside upper center", ncols=3)
    return figure


def cumulative_accuracy(
    classes: pd.DataFrame, crossings: pd.DataFrame, ax: Axes | None = None
) -> Axes:
    """Figure 3: mean accuracy over the classes up to each CPL, and the last change of lead."""
    ax, colours = style.axes_for(ax), _colours(classes["method"])
    lines = {
        str(name): ax.step(own["cpl"], own["cumulative"], where="post", color=colours[str(name)])[0]
        for name, own in classes.groupby("method", sort=False)
    }
    if len(crossings):
        last = crossings.sort_values("cpl").iloc[-1]
        label = f"Crossing at {last['cpl']:.2g}%"
        lines[label] = ax.axvline(last["cpl"], color="black", linestyle=":", linewidth=1)
    ax.set(xlabel=LABELS["cpl"], ylabel="Mean accuracy of classes up to here (%)")
    style.legend(ax, lines, loc="lower right")
    return ax
