"""Run a study on several datasets' test splits, and keep one table and chart of the results.

python benchmarks/across.py remedies data/bccd data/aquarium --out studies/remedies --jobs 2
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import gamblerlab
from gamblerlab.plots import style
from gamblerlab.studies.curves import training_curves
from gamblerlab.tables import write_csv

ROOT = Path(__file__).parents[1]
COLUMNS = ["value", "arm", "seeds", "difference", "low", "high", "p", "q", "baseline", "method"]
COLUMNS += ["baseline_runs", "method_runs"]


def draw(table):
    """A panel for each dataset and rate of noise."""
    cases = table.assign(noise=table.get("noise", 0)).groupby(["dataset", "noise"], sort=False)
    arms = table["arm"].nunique()
    figure = style.new_figure(style.PAGE, 0.8 + 0.2 * arms)
    colours = style.colours(["baseline", *table["arm"]])
    axes = figure.subplots(1, len(cases), sharex=True, sharey=True, squeeze=False)[0]
    for ax, ((dataset, noise), own) in zip(map(style.axes_for, axes), cases, strict=True):
        shades = own["arm"].map(colours)
        ax.axvline(0, color="black", linewidth=0.6)
        ax.hlines(own["arm"], own["low"], own["high"], colors=shades)
        ax.scatter(own["difference"], own["arm"], c=shades, s=18, zorder=3)
        ax.set_title(f"{dataset}, {noise:.0%} noise" if noise else dataset, fontsize=style.TEXT)
    axes[0].set_ylim(arms - 0.5, -0.5)
    figure.supxlabel("Test AP against the baseline, with 95% intervals", fontsize=style.TEXT)
    return figure


def minutes(results):
    """Each kind of update counts at its median time, which other work hardly moves."""
    logs = (pd.read_json(each.run.metrics, lines=True) for each in results)
    totals = [log.groupby("phase")["seconds"].transform("median").sum() for log in logs]
    return np.median(totals) / 60


def costs(contrast):
    """`steps_to_match` is the first validation at which the arm has the baseline's final AP."""
    curves = training_curves({"": [each.run.path for each in contrast.runs]})
    reached = curves[(curves["figure"] == "AP") & (curves["mean"] >= contrast.row["baseline"])]
    return {
        "baseline_steps": contrast.reference[0].run.settings.schedule.steps,
        "steps": contrast.runs[0].run.settings.schedule.steps,
        "steps_to_match": reached["step"].min(),
        "baseline_minutes": minutes(contrast.reference),
        "minutes": minutes(contrast.runs),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    parser.add_argument("datasets", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="a folder for the studies")
    parser.add_argument("--steps", type=int, help="in place of the preset's")
    parser.add_argument("--jobs", type=int, help="runs at once")
    parser.add_argument(
        "--unclustered", nargs="+", default=[], help="names of datasets to resample by image"
    )
    options, tables = parser.parse_args(), {}
    settings = {"schedule.steps": options.steps} if options.steps else {}
    for data in options.datasets:
        out = options.out / data.name
        found = gamblerlab.study(
            options.study, data, out, val_split="test", settings=settings, jobs=options.jobs
        ).findings
        if data.name in options.unclustered:
            found = gamblerlab.report(out, cluster_by="none")
        own = found.table[COLUMNS].join(pd.DataFrame(map(costs, found.contrasts)))
        swept = own.rename(columns={"value": found.swept})
        tables[data.name] = swept if found.swept else own.drop(columns="value")
    table = pd.concat(tables, names=["dataset"]).reset_index("dataset").round(4)
    write_csv(ROOT / f"analyses/results/{options.study}.csv", table)
    style.save_figure(draw(table), ROOT / f"figures/{options.study}.png")


if __name__ == "__main__":
    main()
