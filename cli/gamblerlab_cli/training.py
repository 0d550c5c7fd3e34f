"""Commands that run networks."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import gamblerlab
from gamblerlab_cli import options
from gamblerlab_cli.output import explaining_stops, say
from gamblerlab_cli.scoring import print_evaluation

OwnPart = Annotated[str | None, Option(metavar="FILE.py:NAME", help="Your own, or MODULE:NAME.")]


def train(
    out: Annotated[Path, Option(metavar="RUN", help="The run folder to create.")],
    data: Annotated[Path | None, Argument(metavar="DATA", help=options.DATA_HELP)] = None,
    moved: options.MovedData = None,
    split: options.Split = None,
    val: options.Val = None,
    val_split: options.ValSplit = None,
    images: options.Images = None,
    preset: options.Preset = None,
    gambler: Annotated[
        bool | None, Option("--gambler/--no-gambler", help="Without it, train the baseline.")
    ] = None,
    steps: options.Steps = None,
    batch_size: options.BatchSize = None,
    image_size: options.ImageSize = None,
    save_every: Annotated[
        int | None, Option(min=1, metavar="N", help="Detector updates between checkpoints.")
    ] = None,
    seed: Annotated[
        int | None, Option(min=0, metavar="N", help="Seed of every random choice. [default: 0]")
    ] = None,
    config: Annotated[Path | None, Option(metavar="FILE.toml", help="Settings.")] = None,
    assignments: options.Assignments = None,
    init: Annotated[
        Path | None, Option(metavar="RUN", help="Start from this run's or checkpoint's weights.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out.")] = False,
    devices: Annotated[
        int, Option(min=1, metavar="N", help="GPUs, or CPU processes, that share each batch.")
    ] = 1,
    weighting: Annotated[
        str | None,
        Option(
            metavar="FILE.py:NAME", help="Your own code, or MODULE:NAME, in the Gambler's place."
        ),
    ] = None,
    criterion: OwnPart = None,
    assigner: OwnPart = None,
    sampler: OwnPart = None,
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

    Example: gamblerlab train my-dataset --out runs/mine --set gambler.lambda=2
    """
    from gamblerlab.training.distributed import World

    own = {"seed": seed, "gambler.enabled": gambler, "runtime.save_every": save_every}
    settings = options.chosen_settings(preset, steps, batch_size, image_size, assignments, own)
    with explaining_stops():
        evaluation = gamblerlab.train(
            options.required_data(data, moved),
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
            criterion=criterion,
            assigner=assigner,
            sampler=sampler,
            detectron2_config=detectron2_config,
            detectron2_weights=detectron2_weights,
        )
    if World.from_environment().is_main:
        print_evaluation(evaluation)


def predict(
    run: Annotated[Path, Argument(metavar="RUN", help="A run folder or a checkpoint.")],
    out: Annotated[Path, Option(metavar="FILE", help="The COCO results file to write.")],
    source: Annotated[
        Path | None,
        Argument(metavar="IMAGES_OR_DATA", help="An image, a folder of images or a dataset."),
    ] = None,
    moved: Annotated[
        Path | None, Option("--data", metavar="DATA", help="The same, as an option.")
    ] = None,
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

    Example: gamblerlab predict runs/gambler my-dataset --split val --out found.json
    """
    found = gamblerlab.predict(
        run,
        options.required_data(source, moved),
        out,
        split=split,
        images=images,
        min_score=min_score,
        max_detections=max_detections,
        device=device,
        overwrite=overwrite,
    )
    say(f"Wrote {len(found):,} detections in {found['image_id'].nunique():,} images to {out}.")
