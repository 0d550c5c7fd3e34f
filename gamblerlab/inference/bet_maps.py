"""`viz-bets`: every anchor's label, loss and bet on chosen images."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torchvision.ops import box_iou

from gamblerlab.analysis.betting import bet_limits
from gamblerlab.data.dataset import Dataset, ImageId, Ints
from gamblerlab.data.fields import spellings
from gamblerlab.data.images import ImageFile
from gamblerlab.data.locate import find_images
from gamblerlab.data.thumbnails import Thumbnail, thumbnail
from gamblerlab.data.unlabelled import load_images
from gamblerlab.errors import InputError, unknown_name
from gamblerlab.evaluation.inputs import image_folder
from gamblerlab.files import PathLike, Paths, as_paths, file_stem, short_names
from gamblerlab.inference.probing import (
    Watched,
    examples_for,
    load_probe,
    open_gambler,
    subjects,
    total_losses,
    watch,
)
from gamblerlab.progress import progress_bar
from gamblerlab.reporting.outputs import Output, Saveable
from gamblerlab.training.checkpoints import Checkpoint, open_checkpoint
from gamblerlab.training.method import has_gambler


@dataclass(frozen=True)
class BetMap:
    """One image, and a row for each anchor of each run.

    `anchors` has `run`, `beta`, `level`, `shape`, the anchor's centre `x` and `y` and its `width`
    and `height` in the file's pixels, and `bet`. With labels it also has `kind` and `loss`,
    and for the foreground its `object`, a row of the image's boxes, and that one's `name`.
    """

    image: Thumbnail
    anchors: pd.DataFrame


class BetMaps(Saveable, list[BetMap]):
    """One for each image. Several runs are compared at `level`, by default the busiest."""

    def __init__(self, maps: Iterable[BetMap], level: int | None = None) -> None:
        super().__init__(maps)
        self.level = level

    def outputs(self) -> list[Output]:
        from gamblerlab.plots import bets

        outputs = []
        for at, own in enumerate(self, 1):
            anchors, runs = own.anchors, own.anchors.groupby("run", sort=False)
            drawings: dict[str, Any] = {"heat": (bets.heat_maps, anchors)}
            for number, (name, table) in enumerate(runs, 1):
                ending = f"-{number}-{file_stem(name)}" if len(runs) > 1 else ""
                drawings[f"levels{ending}"] = bets.level_grids, table
            if len(runs) > 1:
                level = self.level or bets.busiest_level(anchors)
                drawings[f"P{level}"] = bets.level_across_runs, anchors[anchors["level"] == level]
            outputs += [
                Output(
                    f"{at}-{file_stem(own.image.id)}-{name}", table, partial(draw, image=own.image)
                )
                for name, (draw, table) in drawings.items()
            ]
        anchors = self[0].anchors
        limits = bet_limits(int((anchors["run"] == anchors["run"][0]).sum()))
        draw = partial(bets.smoothing, marked=list(anchors["beta"].unique()))
        return [*outputs, Output("smoothing", limits, draw)]


@dataclass(frozen=True)
class _Subject:
    dataset: Dataset  # of one image
    file: ImageFile

    @property
    def labelled(self) -> bool:
        return self.dataset.split.format != "images"


def viz_bets(
    runs: Paths,
    *,
    chosen: Sequence[ImageId | PathLike] = (),
    hardest: int | None = None,
    over_training: bool = False,
    level: int | None = None,
    data: PathLike | None = None,
    split: str | None = None,
    images: PathLike | None = None,
    device: str = "auto",
) -> BetMaps:
    """The bets of one or more runs or checkpoints, for `gamblerlab.plots.bets` to draw.

    `chosen` are image ids or file names of `data` (by default the first run's validation set), or
    paths of any images. `hardest` adds the images with the most loss: four, if none is chosen.
    `over_training` takes every checkpoint that each run has kept.
    """
    checkpoints = _checkpoints(as_paths(runs), over_training)
    last = open_gambler(as_paths(runs)[0])
    folder = image_folder(images, [last.run], data)
    hardest = (0 if chosen else 4) if hardest is None else hardest
    if not hardest and not chosen:
        raise InputError("There is no image to draw. Name one with --image, or raise --hardest.")
    only_files = not hardest and all(Path(str(each)).is_file() for each in chosen)
    known = (
        None
        if only_files and not data and not last.run.started
        else subjects(last, data, split, images)
    )
    picked = [_pick(each, known, last, folder) for each in chosen]
    if known and hardest:
        picked += _hardest(known, last, hardest, folder, device)
    picked = list({each.file.path: each for each in picked}.values())

    tables: list[list[pd.DataFrame]] = [[] for _ in picked]
    for name, checkpoint in checkpoints.items():
        settings = checkpoint.header.settings
        if not has_gambler(settings) and not all(subject.labelled for subject in picked):
            player = settings.gambler.player
            raise InputError(f"The player of {name} is {player!r}, which bets only with labels.")
        probe = load_probe(checkpoint, device)
        for subject, own in zip(picked, tables, strict=True):
            [watched] = watch(probe, examples_for(probe, subject.dataset, [subject.file]))
            table = _table(watched, probe.state.detector.anchors_per_cell, subject)
            table.insert(0, "beta", probe.settings.gambler.beta)
            table.insert(0, "run", name)
            own.append(table)
    maps = [
        BetMap(thumbnail(subject.dataset, subject.file), pd.concat(own, ignore_index=True))
        for subject, own in zip(picked, tables, strict=True)
    ]
    return BetMaps(maps, level)


def _checkpoints(runs: list[Path], over_training: bool) -> dict[str, Checkpoint]:
    found = [open_gambler(run) for run in runs]
    if over_training:
        found = [
            open_checkpoint(path)
            for each in found
            for path in each.run.checkpoints() or [each.path]
        ]
    homes = [each.run.path if each.run.started else each.path for each in found]
    names = dict(zip(dict.fromkeys(homes), short_names(list(dict.fromkeys(homes))), strict=True))
    return {
        names[home]
        + (f", step {each.header.updates['detector']}" if homes.count(home) > 1 else ""): each
        for home, each in zip(homes, found, strict=True)
    }


def _one_of(dataset: Dataset, index: int, folder: Path | None) -> _Subject:
    one = dataset.select(np.arange(len(dataset.files)) == index)
    return _Subject(one, find_images(one, folder)[0])


def _pick(
    name: ImageId | PathLike, known: Dataset | None, checkpoint: Checkpoint, folder: Path | None
) -> _Subject:
    path = Path(str(name))
    index = spellings(known).get(path.name if path.is_file() else str(name), -1) if known else -1
    if known and index >= 0:
        subject = _one_of(known, index, folder)
        if not path.is_file() or path.samefile(subject.file.path):
            return subject
    if not path.is_file():
        raise unknown_name("image", str(name), map(str, known.image_ids if known else ()))
    classes = checkpoint.header.classes
    return _one_of(load_images(path, None, classes.ids, classes.names), 0, None)


def _hardest(
    dataset: Dataset, checkpoint: Checkpoint, count: int, folder: Path | None, device: str
) -> list[_Subject]:
    """The images with the most loss to bet on; without labels, the first."""
    if count < 0:
        raise InputError(f"--hardest cannot be {count}.")
    files = find_images(dataset, folder)
    loss = np.zeros(len(files))
    if dataset.split.format != "images" and count < len(files):
        probe = load_probe(checkpoint, device)
        with progress_bar("Finding the hardest images", len(files)) as advance:
            for index, total in total_losses(probe, examples_for(probe, dataset, files)):
                loss[index] = total
                advance(1, "")
    order = np.argsort(-loss, kind="stable")[:count]
    return [_Subject(dataset.select(np.arange(len(files)) == at), files[at]) for at in order]


def _table(watched: Watched, shapes: int, subject: _Subject) -> pd.DataFrame:
    bets = watched.bets
    table = pd.DataFrame({"level": bets.level, "shape": np.arange(len(bets.level)) % shapes})
    table[["x", "y", "width", "height"]] = np.hstack([watched.centres, watched.sides]).round(2)
    if subject.labelled:
        table["kind"] = np.array(["ignored", "background", "foreground"])[
            bets.labels.clip(max=0) + 2
        ]
        table["loss"] = bets.losses
    table["bet"] = bets.bets
    if subject.labelled:
        table["object"], table["name"] = _owners(watched, subject.dataset)
    return table


def _owners(watched: Watched, dataset: Dataset) -> tuple[Ints, Any]:
    """The box that each foreground anchor overlaps most, or -1; and that box's class."""
    objects, foreground = dataset.objects[~dataset.objects.crowd], watched.bets.labels >= 0
    owner = np.full(len(foreground), -1)
    if foreground.any():
        centres, half = watched.centres[foreground], watched.sides[foreground] / 2
        anchors = torch.tensor(np.hstack([centres - half, centres + half]))
        owner[foreground] = box_iou(anchors, torch.tensor(objects.boxes)).argmax(dim=1).numpy()
    return owner, np.array([*(dataset.names[at] for at in objects.category), ""], object)[owner]
