"""Commands that compare two detectors."""

from pathlib import Path
from typing import Annotated

from typer import Option

import gamblerlab
from gamblerlab.errors import InputError
from gamblerlab_cli import options
from gamblerlab_cli.output import complain, print_json, print_table, say
from gamblerlab_cli.saving import claim

_RESULTS = "A COCO results file, a run or a detectron2 output folder. Repeat it for each seed."
Side = Annotated[list[Path], Option(metavar="RESULTS", help=_RESULTS)]
Resamples = Annotated[int, Option(metavar="N", help="Bootstrap resamples of the images.")]
Train = Annotated[
    Path | None, Option(metavar="DATA", help="The training set. [default: the runs' or DATA's]")
]
MAX_ROWS = 100


def compare(
    baseline: Side,
    method: Side,
    data: options.RunData = None,
    moved: options.MovedData = None,
    group: Annotated[
        list[str] | None,
        Option(metavar="NAME=CLASS,...", help="Give these classes a row together. Repeatable."),
    ] = None,
    train: Train = None,
    split: options.Split = None,
    protocol: options.Protocol = options.Protocols.AUTO,
    max_detections: options.MaxDetections = None,
    resamples: Resamples = 1000,
    seed: options.Seed = 0,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Save the tables here as CSV, Markdown and LaTeX.")
    ] = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Say whether the difference between two detectors is real, overall and per class.

    Example: gamblerlab compare val.json --baseline old.json --method new.json
    """
    from gamblerlab.reporting.tables import display_tables

    claim(out, overwrite, "summary.csv", "classes.csv")
    comparison = gamblerlab.compare(
        options.one_data(data, moved),
        baseline,
        method,
        groups=dict(map(_parse_group, group or [])),
        train=train,
        split=split,
        protocol=protocol.value,
        max_detections=max_detections,
        resamples=resamples,
        seed=seed,
    )
    if out:
        comparison.save(out, overwrite=overwrite)
        complain(f"Wrote the tables to {out}.")
    if json:
        print_json(comparison.to_json())
        return
    summary, (header, *classes) = display_tables(comparison)
    shown = (
        classes
        if len(classes) <= MAX_ROWS
        else [r for r in classes if r[-1] in ("better", "worse")]
    )
    if shown:
        print_table(header, shown)
    if len(shown) < len(classes):
        say(f"{len(classes) - len(shown):,} unclear classes are only in --out and --json.\n")
    print_table(summary[0], summary[1:])
    say("\n".join([comparison.verdict, *comparison.remarks]))


def _parse_group(text: str) -> tuple[str, list[str]]:
    name, equals, members = text.partition("=")
    if not equals:
        raise InputError(f"--group takes NAME=CLASS,CLASS,..., not {text!r}.")
    return name.strip(), [member.strip() for member in members.split(",") if member.strip()]


def correlate(
    baseline: Side,
    method: Side,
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
    images: options.Images = None,
    split: options.Split = None,
    protocol: options.Protocol = options.Protocols.AUTO,
    max_detections: options.MaxDetections = None,
    resamples: Resamples = 1000,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Relate per-class differences to class frequency, size, difficulty and baseline AP.

    Example: gamblerlab correlate --baseline runs/plain --method runs/gambler --out figures
    """
    claim(out, overwrite, "correlations.csv", "scatter.png")
    result = gamblerlab.correlate(
        options.one_data(data, moved),
        baseline,
        method,
        train=train,
        clutter=clutter,
        proposals=proposals,
        images=images,
        split=split,
        protocol=protocol.value,
        max_detections=max_detections,
        resamples=resamples,
        seed=seed,
    )
    result.save(out, overwrite=overwrite)
    if json:
        print_json(result.to_json())
        return
    columns = ["property", "label", "rho", "low", "high", "classes"]
    header = ["property", "measured as", "rank correlation", "low", "high", "classes"]
    print_table(header, result.correlations[columns].to_numpy().tolist(), left=2)
    if result.naive == result.naive:
        say(f"The plain correlation with baseline AP, biased down, is {result.naive:+.2f}.")
    say(f"Clutter is by {result.proposals}." if result.proposals else "--clutter adds clutter.")
    say(f"Class properties are from {result.source}.")
    for line in (result.comparison.verdict, result.comparison.scope):
        say(line)
    say(f"Wrote the figures to {out}.")
