"""Run the remedies study on each dataset's test split, and gather the results in one table.

python benchmarks/remedies.py data/bccd data/aquarium --out studies/remedies --jobs 2
"""

import argparse
from pathlib import Path

import pandas as pd

import gamblerlab
from gamblerlab.plots import style
from gamblerlab.tables import write_csv

ROOT = Path(__file__).parents[1]
FIGURES = ["difference", "low", "high", "p", "q", "baseline", "method"]
FIGURES += ["minutes", "baseline_minutes"]


def draw(table):
    cases = table.groupby(["dataset", "noise"], sort=False)
    figure, colours = style.new_figure(style.PAGE, 1.6), style.colours(["baseline", *table["arm"]])
    axes = figure.subplots(1, len(cases), sharex=True, sharey=True, squeeze=False)[0]
    for ax, ((dataset, noise), own) in zip(map(style.axes_for, axes), cases, strict=True):
        shades = own["arm"].map(colours)
        ax.axvline(0, color="black", linewidth=0.6)
        ax.hlines(own["arm"], own["low"], own["high"], colors=shades)
        ax.scatter(own["difference"], own["arm"], c=shades, s=18, zorder=3)
        ax.set_title(f"{dataset}, {noise:.0%} noise" if noise else dataset, fontsize=style.TEXT)
    axes[0].set_ylim(table["arm"].nunique() - 0.5, -0.5)
    figure.supxlabel("Test AP against the baseline, with 95% intervals", fontsize=style.TEXT)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="a folder for the studies")
    parser.add_argument("--jobs", type=int, help="runs at once")
    options, tables = parser.parse_args(), []
    for data in options.datasets:
        out = options.out / data.name
        done = gamblerlab.study("remedies", data, out, val_split="test", jobs=options.jobs)
        tables.append(done.findings.table.assign(dataset=data.name))
    table = pd.concat(tables).rename(columns={"value": "noise"})
    table = table[["dataset", "noise", "arm", "seeds", *FIGURES]].round(4)
    write_csv(ROOT / "analyses/results/remedies.csv", table)
    style.save_figure(draw(table), ROOT / "figures/remedies.png")


if __name__ == "__main__":
    main()
