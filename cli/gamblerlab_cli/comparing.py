"""Commands that compare detectors."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Context, Option

import gamblerlab
from gamblerlab.errors import InputError
from gamblerlab_cli import options
from gamblerlab_cli.output import complain, print_json, print_table, say, withholding
from gamblerlab_cli.saving import claim

Train = Annotated[
    Path | None, Option(metavar="DATA", help="The training set. [default: the runs' or DATA's]")
]
Tables = Annotated[
    Path | None,
    Option(metavar="DIR", help="Save the figures here, and the tables as CSV, Markdown and LaTeX."),
]
MAX_ROWS = 100
NOT_MET = 3  # the exit status of a failed --require


class Requirements(StrEnum):
    BETTER = "better"
    NO_WORSE = "no-worse"


def compare(
    context: Context,
    baseline: options.Side,
    method: options.Side,
    data: options.RunData = None,
    moved: options.MovedData = None,
    metric: options.Metric = "AP",
    group: Annotated[
        list[str] | None,
        Option(metavar="NAME=CLASS,...", help="Give these classes a row together. Repeatable."),
    ] = None,
    slices: Annotated[
        list[str] | None,
        Option(
            "--slice",
            metavar="NAME=IMAGES",
            help="Give these images a row: a list or a file of them, a pattern for their names, "
            "or FIELD=VALUE. Repeatable.",
        ),
    ] = None,
    margin: Annotated[
        float | None, Option(metavar="X", help="Call a loss of under X points 'no worse'.")
    ] = None,
    require: Annotated[
        Requirements | None, Option(help=f"Exit with status {NOT_MET} unless that is the verdict.")
    ] = None,
    detect: Annotated[
        float, Option(metavar="X", help="If unclear, plan for detecting X points.")
    ] = 1.0,
    train: Train = None,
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
    out: Tables = None,
    format: options.Format = options.Formats.PNG,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Say whether the difference between two detectors is real, overall and per class.

    Example: gamblerlab compare val.json --baseline old.json --method new.json
    """
    from gamblerlab.reporting.tables import display_tables

    if require == Requirements.NO_WORSE and margin is None:
        raise InputError("--require no-worse needs --margin: how many points may be lost?")
    groups = {
        name: [member.strip() for member in members.split(",") if member.strip()]
        for name, members in options.named("--group", "NAME=CLASS,CLASS,...", group)
    }
    sliced = options.named("--slice", "NAME=IMAGES", slices)
    if len(dict(sliced)) < len(sliced):
        raise InputError("Give each --slice a name of its own.")
    claim(out, overwrite, "summary.csv", "classes.csv")
    with withholding(json):
        comparison = gamblerlab.compare(
            options.one_data(data, moved),
            baseline,
            method,
            metric=metric,
            groups=groups,
            slices=dict(sliced),
            margin=margin,
            detect=detect,
            train=train,
            **options.shared(context),
        )
    if out:
        comparison.save(out, overwrite=overwrite, format=format)
        complain(f"Wrote the tables and figures to {out}.")
    if json:
        print_json(comparison.to_json())
    else:
        summary, classes, *more = display_tables(comparison)
        _print_classes(classes)
        for header, *rows in (*more, summary):
            print_table(header, rows)
        say(
            "\n".join(
                [
                    *comparison.sentences,
                    "For the causes, give `gamblerlab explain` the same results.",
                ]
            )
        )
    accepted = ("better",) if require == Requirements.BETTER else ("better", "no worse")
    if require and comparison.headline["verdict"] not in accepted:
        complain(f"--require {require} is not met.")
        raise typer.Exit(NOT_MET)


def _print_classes(table: list[list[str]]) -> None:
    header, *rows = table
    shown = (
        rows if len(rows) <= MAX_ROWS else [row for row in rows if row[-1] in ("better", "worse")]
    )
    if shown:
        print_table(header, shown)
    if len(shown) < len(rows):
        say(f"{len(rows) - len(shown):,} unclear classes are only in --out and --json.\n")


def leaderboard(
    context: Context,
    method: Annotated[
        list[str],
        Option(
            metavar="NAME=RESULTS",
            help=f"{options.RESULTS_HELP} For several seeds, quote a glob or repeat the NAME.",
        ),
    ],
    data: options.RunData = None,
    moved: options.MovedData = None,
    metric: options.Metric = "AP",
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
    out: Tables = None,
    format: options.Format = options.Formats.PNG,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Rank any number of methods, with intervals and the ranks that each could hold.

    Example: gamblerlab leaderboard val.json --method 'old=old-*.json' --method 'new=new-*.json'
    """
    from gamblerlab.reporting.tables import leaderboard_rows, pair_rows

    methods = options.named_methods(method)
    claim(out, overwrite, "leaderboard.csv", "pairs.csv")
    with withholding(json):
        board = gamblerlab.leaderboard(
            options.one_data(data, moved), methods, metric=metric, **options.shared(context)
        )
    if out:
        board.save(out, overwrite=overwrite, format=format)
        complain(f"Wrote the tables and the figure to {out}.")
    if json:
        print_json(board.to_json())
        return
    for header, *rows in (pair_rows(board.pairs), leaderboard_rows(board)[0]):
        print_table(header, rows)
    say("\n".join(board.sentences))


def correlate(
    context: Context,
    baseline: options.Side,
    method: options.Side,
    out: options.OutFolder,
    data: options.RunData = None,
    moved: options.MovedData = None,
    train: Train = None,
    clutter: Annotated[
        bool, Option("--clutter", help="Add clutter, by searching the images.")
    ] = False,
    proposals: Annotated[
        Path | None, Option(metavar="FILE", help="Add clutter, by these boxes.")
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
    json: options.Json = False,
) -> None:
    """Relate per-class differences to class frequency, size, difficulty and baseline AP.

    Example: gamblerlab correlate --baseline runs/plain --method runs/gambler --out figures
    """
    claim(out, overwrite, "correlations.csv", f"scatter.{format}")
    with withholding(json):
        result = gamblerlab.correlate(
            options.one_data(data, moved),
            baseline,
            method,
            train=train,
            clutter=clutter,
            proposals=proposals,
            **options.shared(context),
        )
    result.save(out, overwrite=overwrite, format=format)
    if json:
        print_json(result.to_json())
        return
    columns = ["property", "label", "rho", "low", "high", "classes"]
    header = ["property", "measured as", "rank correlation", "low", "high", "classes"]
    print_table(header, result.correlations[columns].to_numpy().tolist(), left=2)
    if result.naive == result.naive:
        say(f"The plain correlation with baseline AP, biased down, is {result.naive:+.2f}.")
    say(f"Clutter is by {result.proposals}." if result.proposals else "--clutter adds clutter.")
    say("\n".join([*result.sentences, f"Wrote the figures to {out}."]))
