"""Commands that look at what a detector or its Gambler does."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import gamblerlab
from gamblerlab_cli import options
from gamblerlab_cli.output import print_json, print_table, say
from gamblerlab_cli.saving import claim

OtherData = Annotated[
    Path | None,
    Option("--data", metavar="DATA", help="Where the run's data lies now, or other images to use."),
]
OneSide = Annotated[Path, Option(metavar="RESULTS", help=options.RESULTS_HELP)]
LISTED_CLASSES = 10


def viz_bets(
    runs: Annotated[
        list[Path], Argument(metavar="RUN...", help="Runs or checkpoints, side by side.")
    ],
    out: options.OutFolder,
    image: Annotated[
        list[str] | None, Option(metavar="ID_OR_FILE", help="An image to draw. Repeatable.")
    ] = None,
    hardest: Annotated[
        int | None, Option(min=0, metavar="N", help="The images with the most loss. [default: 4]")
    ] = None,
    over_training: Annotated[
        bool, Option("--over-training", help="Draw every checkpoint that the run has kept.")
    ] = False,
    level: Annotated[
        int | None,
        Option(min=3, max=7, help="The level to compare across runs. [default: the busiest]"),
    ] = None,
    data: OtherData = None,
    split: options.Split = None,
    images: options.Images = None,
    device: options.Device = "auto",
    format: options.Format = options.Formats.PNG,
    overwrite: options.Overwrite = False,
) -> None:
    """Draw where the Gambler bets: over the image, and beside labels and loss.

    Example: gamblerlab viz-bets runs/gambler --over-training --out bets
    """
    claim(out, overwrite, f"smoothing.{format}")
    maps = gamblerlab.viz_bets(
        runs,
        chosen=image or (),
        hardest=hardest,
        over_training=over_training,
        level=level,
        data=data,
        split=split,
        images=images,
        device=device,
    )
    _say_written(maps.save(out, overwrite=overwrite, format=format), out)


def _say_written(files: list[Path], out: Path) -> None:
    figures = sum(file.suffix != ".csv" for file in files)
    say(f"Wrote {figures} figures and their tables to {out}.")


def viz_detections(
    context: Context,
    baseline: OneSide,
    method: OneSide,
    out: options.OutFolder,
    data: options.RunData = None,
    moved: options.MovedData = None,
    count: Annotated[int, Option(min=0, metavar="N", help="Images in each direction.")] = 3,
    min_score: Annotated[float, Option(metavar="P", help="Lowest score to draw.")] = 0.5,
    split: options.Split = None,
    images: options.Images = None,
    protocol: options.Protocol = options.Protocols.AUTO,
    iou_type: options.IouType = options.IouTypes.AUTO,
    max_detections: options.MaxDetections = None,
    common_images: options.CommonImages = False,
    as_is: options.AsIs = False,
    format: options.Format = options.Formats.PNG,
    overwrite: options.Overwrite = False,
) -> None:
    """Draw method, baseline and truth on the images where the two differ most.

    Example: gamblerlab viz-detections --baseline runs/plain --method runs/gambler --out figures
    """
    claim(out, overwrite, f"confidence.{format}", "errors.csv")
    found = gamblerlab.viz_detections(
        options.one_data(data, moved),
        baseline,
        method,
        count=count,
        min_score=min_score,
        **options.shared(context),
    )
    files = found.save(out, overwrite=overwrite, format=format)
    say("\n".join(found.sentences))
    _say_written(files, out)


def diagnose(
    run: Annotated[Path, Argument(metavar="RUN", help="A run folder or a checkpoint.")],
    data: OtherData = None,
    split: options.Split = None,
    images: options.Images = None,
    limit: Annotated[
        int | None, Option(metavar="N", help="Use this many images, at random.")
    ] = None,
    batches: Annotated[int, Option(metavar="N", help="Batches to measure the gradient on.")] = 8,
    cluster_by: options.ClusterBy = "auto",
    seed: options.Seed = 0,
    device: options.Device = "auto",
    json: options.Json = False,
) -> None:
    """Measure what the Gambler has learned, and how much it moves the detector.

    Example: gamblerlab diagnose runs/gambler --limit 500
    """
    report = gamblerlab.diagnose(
        run,
        data,
        split=split,
        images=images,
        limit=limit,
        batches=batches,
        seed=seed,
        cluster_by=cluster_by,
        device=device,
    )
    if json:
        print_json(report.to_json())
        return
    classes = report.budget[report.budget["by"] == "class"]
    tables = {
        "winnings, x uniform": report.winnings,
        "correlation of bets with": report.correlations,
        "budget, %": report.budget[report.budget["by"] != "class"],
        "budget by class, %": classes.nlargest(LISTED_CLASSES, "value"),
        "adversarial gradient, %": report.gradient,
    }
    for title, table in tables.items():
        table = table.drop(columns="by", errors="ignore")
        print_table([title, *table.columns[1:]], table.to_numpy().tolist())
    say(f"Low and high are 95% intervals over {report.images:,} images, or over {batches} batches.")
    say("\n".join([report.basis.resampled, "", *report.sentences]))
