"""Forest plots: a row for each method, figure, class or slice, with its interval."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from gamblerlab.plots import style

MAX_ROWS = 40
_MARKS = {"better": (style.GREEN, "^"), "worse": (style.RED, "v"), "too few": (style.GREY, "x")}


def _axes(ax: Axes | None, names: list[str]) -> Axes:
    ax = style.axes_for(ax, style.COLUMN, 0.65 + 0.17 * len(names))
    style.name_ticks(ax.yaxis, names)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.grid(axis="x", color="#E5E5E5")
    ax.set_axisbelow(True)
    return ax


def values(table: pd.DataFrame, label: str, ax: Axes | None = None) -> Axes:
    """From columns `name`, `value`, `low` and `high`."""
    ax, rows = _axes(ax, table["name"].tolist()), np.arange(len(table))
    ax.hlines(rows, table["low"], table["high"], style.BLUE, linewidth=1.4)
    ax.plot(table["value"], rows, "o", color=style.BLUE, ms=5)
    ax.set_xlabel(label)
    return ax


def runs(scores: dict[str, list[float]], ax: Axes | None = None) -> Axes:
    """A dot for each run. The axis starts at 0, so that noise does not pass for a gain."""
    ax = _axes(ax, list(scores))
    for at, own in enumerate(scores.values()):
        ax.plot(own, [at] * len(own), "o", color=style.BLUE, alpha=0.6, ms=5)
    ax.set(xlabel="AP of each run", xlim=(0, max(1, 1.1 * max(map(max, scores.values())))))
    return ax


def counts(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """From the `counts` of label errors."""
    ax = _axes(ax, table["kind"].tolist())
    ax.barh(range(len(table)), table["estimated"], color=style.GREY, label="Estimated")
    ax.barh(range(len(table)), table["likely"], 0.4, color=style.BLUE, label="Likely findings")
    ax.set_xlabel("Errors")
    style.legend(ax)
    return ax


def methods(table: pd.DataFrame, metric: str = "AP", ax: Axes | None = None) -> Axes:
    """From a leaderboard's `methods`. A filled dot marks a method that no other clearly beats."""
    ax = values(table.assign(value=table[metric]), f"{metric} (95% interval)", ax)
    rows, beaten = np.arange(len(table)), (table["best_rank"] > 1).to_numpy()
    ax.plot(table[metric][beaten], rows[beaten], "o", color="white", ms=3)
    spans = zip(table["best_rank"], table["worst_rank"], strict=True)
    style.figures_beside(
        ax, [f"{best}" if best == worst else f"{best} to {worst}" for best, worst in spans]
    )
    ax.annotate(
        "Rank",
        (1, 1),
        (4, 2),
        xycoords="axes fraction",
        textcoords="offset points",
        size=style.SMALL,
    )
    return ax


def differences(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """From a comparison's `summary`, `classes` or `slices`. Of many rows, it keeps a few."""
    table = table.dropna(subset="difference")
    if "id" in table:
        table = table.sort_values("difference", ascending=False, kind="stable")
    whole, judged, kept = len(table), table.dropna(subset="low"), "that gain and lose most"
    if len(judged) > MAX_ROWS:
        table = pd.concat([judged[: MAX_ROWS // 2], judged[-MAX_ROWS // 2 :]])
    elif whole > MAX_ROWS:
        table, kept = (
            table[table["images"].rank(method="first") > whole - MAX_ROWS],
            "in most images",
        )
    ax = _axes(ax, table["name"].tolist())
    for at, row in enumerate(table.to_dict("records")):
        colour, marker = _MARKS.get(row["verdict"], ("#555555", "o"))
        ax.hlines(at, row["low"], row["high"], colour, linewidth=1.4)
        ax.plot(row["difference"], at, marker, color=colour, ms=4)
    ax.axvline(0, color="black", linewidth=0.6)
    ax.set_xlabel("Method − baseline (95% interval)", loc="right")  # noqa: RUF001
    if len(table) < whole:
        ax.set_ylabel(f"The {len(table)} of {whole:,} {kept}")
    return ax


def classes(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """From an evaluation's `classes`: each one's AP, or of many the spread of their APs."""
    table = table.dropna(subset="AP").sort_values("AP", ascending=False, kind="stable")
    if len(table) > MAX_ROWS:
        ax = style.axes_for(ax)
        ax.hist(table["AP"], range(0, 105, 5), color=style.BLUE, rwidth=0.9)
        ax.set_ylabel("Classes")
    else:
        ax = _axes(ax, table["name"].tolist())
        ax.barh(range(len(table)), table["AP"], color=style.BLUE)
    ax.set(xlabel="AP", xlim=(0, 100))
    return ax
