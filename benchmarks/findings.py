"""Keep finished studies' tables in analyses/results, and draw every chart in figures/ from those.

python benchmarks/findings.py                    # redraws
python benchmarks/findings.py studies/thesis/*   # takes these studies' tables first
"""

import argparse
from pathlib import Path

import pandas as pd

import across
from gamblerlab.plots import style, sweeps
from gamblerlab.studies.design import read_design
from gamblerlab.tables import write_csv

ROOT = Path(__file__).parents[1]
TABLES = ROOT / "analyses/results"


def keep(study):
    """Times are left out: they depend on what else the machine was doing."""
    table = pd.read_csv(study / "results.csv", dtype={"baseline_runs": str, "method_runs": str})
    write_csv(
        TABLES / f"{study.name}.csv", table.drop(columns=["baseline_minutes", "minutes"]).round(4)
    )


def draw(name, table):
    if "dataset" in table:
        return across.draw(table)
    design = read_design(name)
    return sweeps.study(table, design.sweep and design.sweep.over, next(iter(design.arms)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", type=Path, help="folders named for their designs")
    for study in parser.parse_args().studies:
        keep(study)
    for file in sorted(TABLES.glob("*.csv")):
        style.save_figure(draw(file.stem, pd.read_csv(file)), ROOT / f"figures/{file.stem}.png")


if __name__ == "__main__":
    main()
