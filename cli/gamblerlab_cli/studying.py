"""Commands that run and report whole experiments."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import gamblerlab
from gamblerlab_cli import options
from gamblerlab_cli.output import complain, explaining_stops, print_table, say

if TYPE_CHECKING:
    from gamblerlab.studies.findings import Findings

AGAIN = "Stopped. Run the same command again to continue."
Runs = Annotated[list[Path] | None, Option(metavar="RUN", help="A run. Repeat it for each seed.")]


class Executors(StrEnum):
    HERE = "here"
    SLURM = "slurm"
    LOCAL = "local"


def _print_findings(findings: "Findings", folder: Path) -> None:
    from gamblerlab.reporting.tables import study_rows

    if findings.contrasts:
        header, *rows = study_rows(findings.table)
        print_table(header, rows)
    for failure in findings.failures:
        complain(f"Missing: {failure}")
    say("\n".join(findings.sentences))
    say(f"The report is {folder / 'report.html'}.")


def _conclude(reports: "dict[Path, Findings]") -> None:
    for folder, findings in reports.items():
        if len(reports) > 1:
            say(f"\n{findings.title}\n")
        _print_findings(findings, folder)
    if not all(each.contrasts and not each.failures for each in reports.values()):
        raise typer.Exit(1)


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Folder for the runs and the report.")] = Path(
        "demo"
    ),
    steps: Annotated[int, Option(min=1, metavar="N", help="Detector updates per run.")] = 250,
) -> None:
    """Run a small study on generated scenes, and write its report. Needs no download.

    Example: gamblerlab demo --out demo
    """
    with explaining_stops(AGAIN):
        findings = gamblerlab.demo(out, steps=steps).findings
    assert findings is not None
    _conclude({out: findings})


def study(
    designs: Annotated[
        list[str],
        Argument(
            metavar="NAME_OR_FILE...",
            help="A TOML file, or benchmark, smoothing, lambda, image-mode, "
            "noise, subsets, long-tail or remedies. Several share their runs, "
            "and get a folder each within --out.",
        ),
    ],
    data: Annotated[Path, Option("--data", metavar="DATA", help=options.DATA_HELP)],
    out: Annotated[Path, Option(metavar="DIR", help="Folder for the runs and the report.")],
    split: options.Split = None,
    val: options.Val = None,
    val_split: options.ValSplit = None,
    images: options.Images = None,
    preset: options.Preset = None,
    steps: options.Steps = None,
    batch_size: options.BatchSize = None,
    image_size: options.ImageSize = None,
    assignments: options.Assignments = None,
    weighting: Annotated[
        list[str] | None,
        Option(
            metavar="FILE.py:NAME", help="Your own code, or MODULE:NAME, as an arm. Repeatable."
        ),
    ] = None,
    seeds: Annotated[
        int | None, Option(metavar="N", help="Runs per arm. [default: the study's]")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List the runs and estimate their time.")
    ] = False,
    executor: Annotated[
        Executors, Option(help="Train here, on Slurm, or through submitit's local executor.")
    ] = Executors.HERE,
    jobs: Annotated[
        int | None, Option(metavar="N", help="Runs at once, here. [default: one per GPU]")
    ] = None,
    submit: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="An option for submitit, such as slurm_partition=gpu."),
    ] = None,
) -> None:
    """Build the datasets, train, compare and report: one of the thesis's experiments, or your own.

    Example: gamblerlab study noise --data my-dataset --out studies/noise --dry-run
    """
    import pandas as pd

    from gamblerlab.runs.resolve import parse_assignments

    with explaining_stops(AGAIN):
        named: Any = designs[0] if len(designs) == 1 else designs
        result = gamblerlab.study(
            named,
            data,
            out,
            split=split,
            val=val,
            val_split=val_split,
            images=images,
            settings=options.chosen_settings(preset, steps, batch_size, image_size, assignments),
            weightings=weighting or (),
            seeds=seeds,
            dry_run=dry_run,
            executor=executor.value,
            jobs=jobs,
            submit=parse_assignments(submit or []),
        )
    several = isinstance(result, list)
    studies = result if isinstance(result, list) else [result]
    if not dry_run:
        folders = [out / each.folder.name for each in studies] if several else [out]
        _conclude(
            {at: each.findings for at, each in zip(folders, studies, strict=True) if each.findings}
        )
        return
    runs = pd.concat([each.runs.assign(study=each.folder.name) for each in studies])
    columns = ["study", *studies[0].runs.columns] if several else list(studies[0].runs.columns)
    runs = runs[columns].dropna(axis=1, how="all")
    print_table(list(runs.columns), runs.to_numpy().tolist(), left=len(runs.columns) - 1)
    left = runs[runs["status"] != "finished"]["run"].nunique()
    say(
        f"{left} runs to train: about {runs['minutes'].sum():,.0f} minutes here, "
        "one by one, plus validation."
    )


def report(
    folder: Annotated[
        Path, Argument(metavar="DIR", help="A study, a folder of runs, or where to write.")
    ],
    moved: options.MovedData = None,
    baseline: Runs = None,
    method: Runs = None,
    cluster_by: options.ClusterBy = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Write one self-contained HTML page for a study or a pair of runs.

    Example: gamblerlab report pair --baseline runs/plain --method runs/gambler
    """
    findings = gamblerlab.report(
        folder,
        data=moved,
        baseline=baseline or (),
        method=method or (),
        cluster_by=cluster_by,
        overwrite=overwrite,
    )
    _conclude({folder: findings})
