"""Commands that run networks."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import gamblerlab
from gamblerlab.errors import Interrupted
from gamblerlab_cli import options
from gamblerlab_cli.output import complain, print_table, say
from gamblerlab_cli.scoring import print_evaluation


@contextmanager
def _explaining_stops() -> Iterator[None]:
    try:
        yield
    except Interrupted as stop:
        complain(str(stop))
        raise typer.Exit(128 + stop.signal) from None


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Folder for the scenes and runs.")] = Path(
        "demo"
    ),
    steps: Annotated[int, Option(min=1, metavar="N", help="Detector updates per arm.")] = 400,
    seed: options.Seed = 0,
) -> None:
    """Train with and without the Gambler on generated scenes. Needs no download.

    Example: gamblerlab demo --out demo
    """
    with _explaining_stops():
        arms = gamblerlab.demo(out, seed=seed, steps=steps)
    baseline, gambler = arms["baseline"], arms["gambler"]
    pairs = zip(baseline.class_rows, gambler.class_rows, strict=True)
    rows = [(one["name"], one["instances"], one["AP"], other["AP"]) for one, other in pairs]
    rows.append(("all", sum(row[1] for row in rows), baseline.summary["AP"], gambler.summary["AP"]))
    print_table(("class", "instances", "baseline AP", "Gambler AP"), rows)
    say(f"One run of each, so a small difference means little. Both are in {out}.")


def train(
    data: options.Data,
    out: Annotated[Path, Option(metavar="RUN", help="The run folder to create.")],
    split: options.Split = None,
    val: Annotated[
        Path | None, Option(metavar="DATA", help="Validation data. [default: DATA's own]")
    ] = None,
    val_split: Annotated[
        str | None, Option(metavar="NAME", help="The part to validate on.")
    ] = None,
    images: options.Images = None,
    preset: Annotated[
        str | None, Option(metavar="NAME", help="small (the default), thesis-coco or thesis-lvis.")
    ] = None,
    gambler: Annotated[
        bool | None, Option("--gambler/--no-gambler", help="Without it, train the baseline.")
    ] = None,
    steps: Annotated[int | None, Option(min=1, metavar="N", help="Detector updates.")] = None,
    batch_size: Annotated[
        int | None, Option(min=1, metavar="N", help="Images per update. Rates and schedule scale.")
    ] = None,
    image_size: Annotated[int | None, Option(metavar="N", help="The longer side.")] = None,
    save_every: Annotated[
        int | None, Option(min=1, metavar="N", help="Detector updates between checkpoints.")
    ] = None,
    seed: Annotated[int | None, Option(min=0, metavar="N", help="[default: 0]")] = None,
    config: Annotated[Path | None, Option(metavar="FILE.toml", help="Settings.")] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting. Repeatable.")
    ] = None,
    init: Annotated[
        Path | None, Option(metavar="RUN", help="Start from this run's or checkpoint's weights.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out.")] = False,
    devices: Annotated[
        int, Option(min=1, metavar="N", help="GPUs, or CPU processes, that share each batch.")
    ] = 1,
    weighting: Annotated[
        str | None,
        Option(metavar="MODULE:NAME", help="Your own code to play in the Gambler's place."),
    ] = None,
    detectron2_config: Annotated[
        Path | None,
        Option(
            metavar="FILE.yaml", help="Take the network from detectron2. This file can run code."
        ),
    ] = None,
    detectron2_weights: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="Its weights, or none. This file can run code. [default: the config's]",
        ),
    ] = None,
) -> None:
    """Train RetinaNet against the Gambler, and print its AP.

    Example: gamblerlab train my-dataset --out runs/first --set gambler.lambda=2
    """
    from gamblerlab.runs.resolve import parse_assignments
    from gamblerlab.training.team import Team

    shorthands = {
        "preset": preset,
        "seed": seed,
        "gambler.enabled": gambler,
        "schedule.steps": steps,
        "schedule.batch_size": batch_size,
        "input.image_size": image_size,
        "runtime.save_every": save_every,
    }
    settings = {key: value for key, value in shorthands.items() if value is not None}
    settings |= parse_assignments(assignments or [])
    with _explaining_stops():
        evaluation = gamblerlab.train(
            data,
            out,
            split=split,
            val=val,
            val_split=val_split,
            images=images,
            config=config,
            settings=settings,
            init=init,
            resume=resume,
            devices=devices,
            weighting=weighting,
            detectron2_config=detectron2_config,
            detectron2_weights=detectron2_weights,
        )
    if Team.from_environment().leads:
        print_evaluation(evaluation)


def predict(
    run: Annotated[Path, Argument(metavar="RUN", help="A run folder or a checkpoint.")],
    source: Annotated[
        Path, Argument(metavar="IMAGES_OR_DATA", help="An image, a folder of images or a dataset.")
    ],
    out: Annotated[Path, Option(metavar="FILE", help="The COCO results file to write.")],
    split: options.Split = None,
    images: options.Images = None,
    min_score: Annotated[
        float | None, Option(metavar="P", help="Lowest score to keep. [default: the run's]")
    ] = None,
    max_detections: options.MaxDetections = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Write a trained detector's boxes as a COCO results file.

    Example: gamblerlab predict runs/first my-dataset --split test --out test.json
    """
    found = gamblerlab.predict(
        run,
        source,
        out,
        split=split,
        images=images,
        min_score=min_score,
        max_detections=max_detections,
        device=device,
        overwrite=overwrite,
    )
    say(f"Wrote {len(found):,} detections in {found['image_id'].nunique():,} images to {out}.")
