"""Commands that examine and build datasets."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

import gamblerlab
from gamblerlab_cli import options
from gamblerlab_cli.output import print_json, print_table, say
from gamblerlab_cli.saving import claim

if TYPE_CHECKING:
    from gamblerlab.analysis.inspection import Inspection
    from gamblerlab.data.builders.thinning import Thinning

LISTED = 15  # classes shown at each end of a long histogram


class Kinds(StrEnum):
    FREQUENCY = "frequency"
    UNIFORM = "uniform"
    JITTER = "jitter"
    DROP = "drop"
    SPURIOUS = "spurious"
    REPEATED = "repeated"


def inspect(
    data: options.Data,
    split: Annotated[str | None, Option(metavar="NAME", help="One part. [default: all]")] = None,
    images: options.Images = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Save histograms and tables here.")
    ] = None,
    format: options.Format = options.Formats.PNG,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Count a dataset's images, boxes and classes, and list its problems.

    Exits with status 1 if any of them is an error.

    Example: gamblerlab inspect my-dataset --out figures
    """
    claim(out, overwrite, f"instances-per-class.{format}", f"categories-per-image.{format}")
    report = gamblerlab.inspect(data, split=split, images=images)
    if out:
        report.save(out, overwrite=overwrite, format=format)
    if json:
        print_json(report.to_json())
    else:
        _print_inspection(report)
    if report.errors:
        raise Exit(1)


def _bar(count: int, most: int) -> str:
    return ("#" * -(-30 * count // max(1, most))).ljust(30)


def _print_inspection(report: "Inspection") -> None:
    columns = ("name", "format", "images", "annotations", "categories")
    parts = [[getattr(part, name) for name in columns] for part in report.splits]
    print_table(("split", *columns[1:]), parts, left=2)

    table = report.class_table
    used = [
        row
        for row in zip(table["name"], table["instances"], table["images"], strict=True)
        if row[1]
    ]
    used.sort(key=lambda row: -row[1])
    rows = [(*row, _bar(row[1], used[0][1])) for row in used]
    if len(rows) > 6 * LISTED:
        rows[LISTED:-LISTED] = [(f"({len(rows) - 2 * LISTED:,} more)", "", "", "")]
    print_table(("class", "instances", "images", ""), rows)
    images = report.variety_table["images"]
    variety = [(at, count, _bar(count, max(images))) for at, count in enumerate(images) if count]
    print_table(("categories", "images", ""), variety, left=0)

    for severity in ("error", "warning", "note"):
        for problem in report.problems:
            if problem.severity == severity:
                say(f"{severity.capitalize()}: {problem}")
    if not report.problems:
        say("No problems found.")


def make_noisy_dataset(
    data: options.Data,
    rate: Annotated[float, Option(metavar="P", help="Each box's chance of noise, from 0 to 1.")],
    out: options.OutFile,
    kind: Annotated[
        Kinds,
        Option(
            help="Redraw labels (by frequency, or uniform), or jitter, drop, add or repeat boxes."
        ),
    ] = Kinds.FREQUENCY,
    jitter: Annotated[
        float, Option(metavar="F", help="The most that jitter moves a side, as a share of the box.")
    ] = 0.2,
    seed: options.Seed = 0,
    split: options.Split = None,
    images: options.Images = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a copy with wrong labels, or loose, missing, spurious or repeated boxes.

    Example: gamblerlab make-noisy-dataset my-dataset --rate 0.2 --out noisy.json
    """
    from gamblerlab.data.builders.source import beside

    noise = gamblerlab.make_noisy_dataset(
        data,
        out,
        rate=rate,
        kind=kind.value,
        jitter=jitter,
        seed=seed,
        split=split,
        images=images,
        overwrite=overwrite,
    )
    say(
        f"Asked for {noise.rate:g}%, and changed {noise.share:.2f}%: "
        f"{noise.changed:,} of {noise.eligible:,} boxes."
    )
    if same := noise.drawn - noise.changed:
        how = "had no room to move" if kind == Kinds.JITTER else "drew their own label"
        say(f"Another {same:,} were picked, but {how}.")
    say(f"Wrote {out} and {beside(out, 'changes.csv')}.")


def _print_thinning(result: "Thinning") -> None:
    before, after = (result.table[column].sum() for column in ("before", "after"))
    say(
        f"Kept {result.images_after:,} of {result.images_before:,} images, "
        f"and {after:,} of {before:,} instances."
    )
    if result.vanished:
        say(f"Classes that vanished ({len(result.vanished):,}): {', '.join(result.vanished)}")


def make_subset(
    data: options.Data,
    fraction: Annotated[float, Option(metavar="F", help="The share of images to keep, up to 1.")],
    out: options.OutFile,
    keep_classes: Annotated[
        bool, Option("--keep-classes", help="Keep at least one image of every class.")
    ] = False,
    seed: options.Seed = 0,
    split: options.Split = None,
    images: options.Images = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a copy with a random fraction of the images.

    Example: gamblerlab make-subset my-dataset --fraction 0.1 --out tenth.json
    """
    result = gamblerlab.make_subset(
        data,
        out,
        fraction=fraction,
        keep_classes=keep_classes,
        seed=seed,
        split=split,
        images=images,
        overwrite=overwrite,
    )
    _print_thinning(result)
    say(f"Wrote {out}.")


def make_long_tail(
    data: options.Data,
    out: options.OutFile,
    classes: Annotated[
        int, Option(metavar="N", help="How many of the rarest classes to thin.")
    ] = 10,
    keep: Annotated[float, Option(metavar="F", help="The share of their instances to keep.")] = 0.5,
    split: options.Split = None,
    images: options.Images = None,
    format: options.Format = options.Formats.PNG,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a copy with the rarest classes made rarer, by removing whole images.

    Example: gamblerlab make-long-tail my-dataset --classes 2 --out tail.json
    """
    from gamblerlab.data.builders.source import beside
    from gamblerlab.plots.counts import before_and_after
    from gamblerlab.reporting.outputs import Output

    table, figure = (beside(out, f"counts.{suffix}") for suffix in ("csv", format))
    claim(figure.parent, overwrite, figure.name)
    result = gamblerlab.make_long_tail(
        data, out, classes=classes, keep=keep, split=split, images=images, overwrite=overwrite
    )
    Output(table.stem, result.table, before_and_after).write(table.parent, format)

    columns = ("name", "before", "target", "after")
    rows = list(
        zip(
            result.table["name"],
            *(result.table[name].tolist() for name in columns[1:]),
            strict=True,
        )
    )
    print_table(
        ("rare class", *columns[1:]),
        sorted((row for row in rows if row[2]), key=lambda row: row[1]),
    )
    _print_thinning(result)
    others = [
        (before - after, before, name)
        for name, before, target, after in rows
        if before and not target
    ]
    lost, before, name = max(others, key=lambda row: row[0] / row[1])
    worst = f"; {name} lost the largest share, {lost / before:.1%}" if lost else ""
    say(f"The other classes lost {sum(row[0] for row in others):,} instances{worst}.")
    say(f"Wrote {out}, {table} and {figure}.")
