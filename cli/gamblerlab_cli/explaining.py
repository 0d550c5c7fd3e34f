"""The command that says why."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

import gamblerlab
from gamblerlab.errors import InputError
from gamblerlab_cli import options
from gamblerlab_cli.output import complain, print_json, print_table, say, withholding
from gamblerlab_cli.saving import claim

if TYPE_CHECKING:
    from gamblerlab.analysis.explanation import Explanation

MAX_CLASSES = 100
Side = Annotated[
    list[Path] | None,
    Option(metavar="RESULTS", help="To explain a difference. One for each seed: repeat it."),
]


def explain(
    context: Context,
    paths: Annotated[
        list[Path] | None,
        Argument(
            metavar="[DATA] [RESULTS]",
            help=f"DATA: {options.DATA_HELP} Runs know their own. RESULTS: {options.RESULTS_HELP} "
            "Quote a glob for several seeds.",
        ),
    ] = None,
    baseline: Side = None,
    method: Side = None,
    moved: options.MovedData = None,
    metric: Annotated[
        str, Option(metavar="NAME", help="The figure to explain, such as AP50, AP75 or APs.")
    ] = "AP",
    examples: Annotated[int, Option(metavar="N", help="Cases to show of each cause.")] = 5,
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
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Save the figures and their tables here.")
    ] = None,
    format: options.Format = options.Formats.PNG,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Say which kinds of error cost a detector its AP, or make up the difference between two.

    Example: gamblerlab explain val.json --baseline old.json --method new.json --out why
    """
    paths = list(paths or [])
    results = paths.pop() if paths and not (baseline or method) else None
    if len(paths) > 1 or not (results or (baseline and method)):
        raise InputError("explain takes DATA and one RESULTS, or DATA, --baseline and --method.")
    claim(out, overwrite, "parts.csv", "classes.csv")
    with withholding(json):
        explanation = gamblerlab.explain(
            options.one_data(paths[0] if paths else None, moved),
            results or baseline,
            method or None,
            metric=metric,
            examples=examples,
            **options.shared(context),
        )
    if out:
        explanation.save(out, overwrite=overwrite, format=format)
        complain(f"Wrote the figures and tables to {out}.")
    if json:
        print_json(explanation.to_json())
    else:
        _print(explanation, saved=out is not None)


def _print(explanation: "Explanation", *, saved: bool) -> None:
    from gamblerlab.reporting import explanations

    classes = explanations.breakdown_rows(explanation, explanation.classes, "class")
    tables = [explanations.breakdown_rows(explanation, explanation.scopes, "objects")]
    if len(classes) - 1 > MAX_CLASSES:
        say(f"The {len(classes) - 1:,} classes are only in --out and --json.\n")
    elif len(classes) > 1:
        tables.insert(0, classes)
    for header, *rows in tables:
        print_table(header, rows)
    if explanation.compares:
        say(f"{explanations.STAR_KEY}\n")
    for header, *rows in (
        explanations.operating_rows(explanation),
        explanations.part_rows(explanation),
    ):
        print_table(header, rows)
    sentence, *remarks = explanation.sentences
    if not saved:
        remarks.append("--out DIR draws the waterfall, the curves and the costliest cases.")
    say("\n".join([*remarks, "", sentence]))
