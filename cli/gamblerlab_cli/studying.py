"""Commands that run and report whole experiments."""

import glob
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Context, Option

import gamblerlab
from gamblerlab_cli import options
from gamblerlab_cli.output import AGAIN, complain, explaining_stops, print_table, say, withholding

if TYPE_CHECKING:
    from gamblerlab.studies.findings import Findings

OwnArms = Annotated[
    list[str] | None,
    Option(metavar="FILE.py:NAME", help="Your own, or MODULE:NAME, as an arm. Repeatable."),
]


class Executors(StrEnum):
    HERE = "here"
    SLURM = "slurm"
    LOCAL = "local"


def _print_findings(findings: "Findings", folder: Path) -> None:
    from gamblerlab.reporting.tables import leaderboard_rows, study_rows

    if findings.leaderboard:
        header, *rows = leaderboard_rows(findings.leaderboard)[0]
        print_table(header, rows)
    elif findings.contrasts:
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
    jobs: Annotated[
        int | None, Option(min=1, metavar="N", help="Runs at once. [default: up to three]")
    ] = None,
    format: options.Format = options.Formats.PNG,
) -> None:
    """Run a small study on generated scenes, and write its report. Needs no download.

    Example: gamblerlab demo --out demo
    """
    with explaining_stops(AGAIN):
        findings = gamblerlab.demo(out, steps=steps, jobs=jobs, format=format).findings
    assert findings is not None
    _conclude({out: findings})


def study(
    designs: Annotated[
        list[str],
        Argument(
            metavar="NAME_OR_FILE...",
            help="A TOML file, or benchmark, smoothing, lambda, image-mode, "
            "noise, subsets, long-tail, remedies, recipe or methods. Several share their runs, "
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
    weighting: OwnArms = None,
    criterion: OwnArms = None,
    assigner: OwnArms = None,
    sampler: OwnArms = None,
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
    format: options.Format = options.Formats.PNG,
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
            criteria=criterion or (),
            assigners=assigner or (),
            samplers=sampler or (),
            seeds=seeds,
            dry_run=dry_run,
            executor=executor.value,
            jobs=jobs,
            submit=parse_assignments(submit or []),
            format=format,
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
    context: Context,
    folder: Annotated[
        Path, Argument(metavar="DIR", help="A study, a folder of runs, or where to write.")
    ],
    data: Annotated[
        Path | None,
        Option("--data", metavar="DATA", help=f"{options.DATA_HELP} Runs know their own."),
    ] = None,
    baseline: Annotated[
        list[Path] | None,
        Option(metavar="RESULTS", help=f"{options.RESULTS_HELP} Repeat it for each seed."),
    ] = None,
    method: Annotated[
        list[str] | None,
        Option(
            metavar="[NAME=]RESULTS",
            help="Likewise. Several named methods with no --baseline make a leaderboard.",
        ),
    ] = None,
    split: options.Split = None,
    images: options.Images = None,
    protocol: options.Protocol = options.Protocols.AUTO,
    iou_type: options.IouType = options.IouTypes.AUTO,
    max_detections: options.MaxDetections = None,
    common_images: options.CommonImages = False,
    as_is: options.AsIs = False,
    cluster_by: options.ClusterBy = "auto",
    paired: options.Paired = None,
    resamples: options.Resamples = 1000,
    seed: options.Seed = 0,
    format: options.Format = options.Formats.PNG,
    overwrite: options.Overwrite = False,
) -> None:
    """Write one page for any results or a study: did it help, where, and why.

    Example: gamblerlab report page --data val.json --baseline old.json --method new.json
    """
    from gamblerlab.studies.manifest import is_study

    named = [each for each in method or [] if _is_named(each)]
    with withholding(json=False):
        findings = gamblerlab.report(
            folder,
            data=data,
            baseline=baseline or (),
            method=[each for each in method or [] if each not in named],
            methods=options.named_methods(named),
            format=format,
            overwrite=overwrite,
            **options.shared(context),
        )
    _conclude({folder: findings})
    if findings.withheld and not is_study(folder):  # a study shows such rows, and goes on
        raise typer.Exit(1)


def _is_named(text: str) -> bool:
    """A path, or a glob, may hold an equals sign too."""
    return "=" in text and not Path(text).exists() and not glob.glob(text)  # noqa: PTH207
