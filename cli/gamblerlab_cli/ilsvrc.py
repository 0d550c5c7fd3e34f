"""Commands from the ILSVRC supplement."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import gamblerlab
from gamblerlab.errors import InputError
from gamblerlab_cli import options
from gamblerlab_cli.output import complain, print_json, print_table, say
from gamblerlab_cli.saving import claim

Figures = Annotated[Path | None, Option(metavar="DIR", help="Save figures and tables here.")]
MAX_ROWS = 100


class Rankings(StrEnum):
    CLUTTER = "clutter"
    CPL = "cpl"


def difficulty(
    data: Annotated[list[Path], Argument(metavar="DATA...", help=options.DATA_HELP)],
    split: Annotated[
        str | None, Option(metavar="NAME", help="The part to use. [default: val]")
    ] = None,
    proposals: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Ranked boxes for clutter, once per DATA.")
    ] = None,
    clutter: Annotated[bool, Option(help="Without --proposals, this searches the images.")] = True,
    top: Annotated[
        int | None,
        Option(metavar="M", help="Keep the M hardest classes; --out gets them as a dataset."),
    ] = None,
    by: Annotated[
        Rankings, Option(help="Hardest by highest clutter or lowest CPL.")
    ] = Rankings.CLUTTER,
    images: options.Images = None,
    seed: options.Seed = 0,
    out: Figures = None,
    format: options.Format = options.Formats.PNG,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Measure how hard datasets are: instances per image, CPL, scale, neighbours and clutter.

    Example: gamblerlab difficulty my-dataset --no-clutter --out figures
    """
    from gamblerlab.columns import MEASURES
    from gamblerlab.files import file_stem, short_names

    subsets = [f"{file_stem(name)}-top-{top}.json" for name in short_names(data)] if top else []
    claim(out, overwrite, f"distributions.{format}", "means.csv", *subsets)
    results = gamblerlab.difficulty(
        data,
        split=split,
        proposals=proposals or (),
        clutter=clutter,
        top=top,
        by=by.value,
        images=images,
        seed=seed,
    )
    means = results.means
    if out:
        results.save(out, overwrite=overwrite, format=format)
        for result, name in zip(results, subsets, strict=False):
            result.write_subset(out / name, overwrite=overwrite)
        complain(f"Wrote the figure and tables{' and datasets' if top else ''} to {out}.")
    if json:
        print_json({"datasets": [each.to_json() for each in results]})
        return

    columns = [*MEASURES[:2], *(["cpl_se"] if means["cpl_se"].any() else []), *MEASURES[2:]]
    if len(results) == 1 and len(results[0].classes) <= MAX_ROWS:
        rows = results[0].classes[["name", "instances", *columns]].to_numpy().tolist()
        print_table(["class", "instances", *columns], rows)
    print_table(
        ["mean of", "classes", *columns],
        means[["dataset", "classes", *columns]].to_numpy().tolist(),
    )
    say("\n".join(results.sentences))


def guesses(
    paths: Annotated[
        list[Path],
        Argument(
            metavar="[DATA] RESULTS...",
            help=f"DATA: {options.DATA_HELP} RESULTS: COCO results files, runs (which need no "
            "DATA), detectron2 output folders or ILSVRC submissions (.txt).",
        ),
    ],
    moved: options.MovedData = None,
    max_guesses: Annotated[int, Option(metavar="N", help="Guesses allowed per image.")] = 5,
    split: options.Split = None,
    labels: Annotated[
        Path | None,
        Option(metavar="FILE", help="A submission's class names, as in map_clsloc.txt."),
    ] = None,
    exclude: Annotated[
        Path | None, Option(metavar="FILE", help="Line numbers to leave out: ILSVRC's blacklist.")
    ] = None,
    as_is: options.AsIs = False,
    seed: options.Seed = 0,
    out: Figures = None,
    format: options.Format = options.Formats.PNG,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Score detectors as ILSVRC does, against the number of guesses allowed.

    Example: gamblerlab guesses val.json old.json new.json --out figures
    """
    data, paths = options.data_and_results(paths, moved)
    if not paths:
        raise InputError("Give RESULTS after DATA.")
    claim(out, overwrite, f"guesses.{format}")
    scores = gamblerlab.guesses(
        data,
        paths,
        max_guesses=max_guesses,
        split=split,
        labels=labels,
        exclude=exclude,
        seed=seed,
        as_is=as_is,
    )
    if out:
        scores.save(out, overwrite=overwrite, format=format)
        complain(f"Wrote the figures and tables to {out}.")
    if json:
        print_json(scores.to_json())
        return
    print_table(list(scores.curves.columns), scores.curves.to_numpy().tolist())
    say("\n".join(scores.sentences))
