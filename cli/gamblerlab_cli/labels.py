"""Commands that find and fix wrong labels."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import gamblerlab
from gamblerlab_cli import options
from gamblerlab_cli.output import (
    AGAIN,
    complain,
    explaining_stops,
    print_json,
    print_table,
    say,
    withholding,
)
from gamblerlab_cli.saving import claim

SHOWN = 15


def find_label_errors(
    paths: Annotated[
        list[Path],
        Argument(
            metavar="DATA [RESULTS...]",
            help=f"DATA: {options.DATA_HELP} RESULTS: From detectors that did not train on these "
            "images. With none, detectors are trained by cross-validation.",
        ),
    ],
    moved: options.MovedData = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Save the findings and their review page here.")
    ] = None,
    split: Annotated[
        str | None,
        Option(metavar="NAME", help="The part to check. [default: val; with no RESULTS, train]"),
    ] = None,
    images: options.Images = None,
    noise_log: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="Score against make-noisy-dataset's changes.csv. Repeatable."),
    ] = None,
    folds: Annotated[int, Option(metavar="N", help="Folds of the cross-validation.")] = 3,
    steps: options.Steps = None,
    assignments: options.Assignments = None,
    as_is: options.AsIs = False,
    seed: options.Seed = 0,
    format: options.Format = options.Formats.PNG,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Rank missing, spurious, mislabelled, loose and repeated boxes, each with a suggested fix.

    Example: gamblerlab find-label-errors val.json new.json --out errors
    """
    data, results = options.data_and_results(paths, moved)
    claim(out, overwrite, "findings.csv", "review.html")
    with explaining_stops(AGAIN), withholding(json):
        errors = gamblerlab.find_label_errors(
            data,
            results or None,
            split=split,
            images=images,
            noise_logs=noise_log or (),
            work=out,
            folds=folds,
            settings=options.chosen_settings(None, steps, None, None, assignments),
            as_is=as_is,
            seed=seed,
        )
    if out:
        errors.save(out, overwrite=overwrite, format=format)
        complain(f"Review the findings in {out / 'review.html'}, and apply them with fix-labels.")
    if json:
        print_json(errors.to_json())
        return
    columns = ["kind", "file_name", "name", "new_name", "probability"]
    print_table(
        ["kind", "image", "label", "suggested", "probability"],
        errors.findings[columns][:SHOWN].to_numpy().tolist(),
        left=4,
    )
    counts = errors.counts.round().astype({"estimated": int})
    print_table(list(counts.columns), counts.to_numpy().tolist())
    say("\n".join(errors.sentences))


def fix_labels(
    data: options.Data,
    findings: Annotated[
        Path,
        Argument(metavar="FINDINGS.csv", help="From find-label-errors, or from its review page."),
    ],
    out: options.OutFile,
    min_probability: Annotated[
        float | None,
        Option(metavar="P", help="Also apply undecided findings that are at least so likely."),
    ] = None,
    images: options.Images = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a copy of a dataset with the accepted findings applied.

    Example: gamblerlab fix-labels val.json errors/findings.csv --out fixed.json
    """
    from gamblerlab.data.builders.source import beside

    fixes = gamblerlab.fix_labels(
        data, findings, out, min_probability=min_probability, images=images, overwrite=overwrite
    )
    say("\n".join([*fixes.sentences, f"Wrote {out} and {beside(out, 'changes.csv')}."]))
