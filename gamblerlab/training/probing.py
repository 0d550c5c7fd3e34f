"""A trained pair of players, watched on images that they do not learn from."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gamblerlab.analysis.betting import ImageBets
from gamblerlab.data.categories import compare_categories
from gamblerlab.data.dataset import Dataset, Floats
from gamblerlab.data.images import ImageFile
from gamblerlab.data.load import load_dataset
from gamblerlab.data.pictures import find_pictures
from gamblerlab.data.problems import raise_fatal
from gamblerlab.detector.anchors import STRIDES
from gamblerlab.detector.losses import box_losses
from gamblerlab.errors import InputError
from gamblerlab.files import PathLike
from gamblerlab.gambler.tipster import Tipster
from gamblerlab.gambler.yardsticks import best_bet, foreground_bet
from gamblerlab.runs.resolve import build, flatten
from gamblerlab.runs.settings import Settings
from gamblerlab.training.checkpoints import (
    Checkpoint,
    Classes,
    open_checkpoint,
    restore_weights,
    without_download,
)
from gamblerlab.training.hardware import Hardware, choose_hardware
from gamblerlab.training.loader import (
    Batch,
    Examples,
    inference_draws,
    load_batches,
    training_draws,
)
from gamblerlab.training.players import Players, make_players
from gamblerlab.training.updates import Hand, deal, detector_objective, frozen_round


@dataclass(frozen=True)
class Probe:
    players: Players
    settings: Settings
    classes: Classes
    hardware: Hardware


@dataclass(frozen=True)
class Watched:
    """One image's bets, and where each anchor is."""

    index: int
    bets: ImageBets
    centres: Floats  # (R, 2) in the pixels of the image's file
    sides: Floats  # (R, 2) likewise


def open_gambler(run: Path) -> Checkpoint:
    """A checkpoint that holds a Gambler, or the reason why this one does not."""
    checkpoint = open_checkpoint(run)
    if not checkpoint.header.settings.gambler.enabled:
        raise InputError(f"{run} has no Gambler, and so no bets: it was trained with --no-gambler.")
    if checkpoint.run.started and (other := checkpoint.run.record.weighting):
        raise InputError(f"{run} has no Gambler: {other} stood in its place.")
    return checkpoint


def subjects(checkpoint: Checkpoint, data: PathLike | None, split: str | None) -> Dataset:
    """The images to watch: `data`, labelled or not, or else the run's own."""
    if data is not None:
        classes = checkpoint.header.classes
        return find_pictures(Path(data), split, classes.ids, classes.names)
    if not checkpoint.run.started:
        raise InputError(f"{checkpoint.path} lies outside its run folder. Pass --data.")
    sources = checkpoint.run.record.sources
    return load_dataset(sources.train.data, split) if split else sources.load_validation()


def load_probe(checkpoint: Checkpoint, device: str) -> Probe:
    header = checkpoint.header
    settings = build(flatten(header.settings) | {"runtime.device": device, "runtime.workers": 0})
    hardware = choose_hardware(settings.runtime)
    with hardware.own_randomness():
        players = make_players(without_download(settings), len(header.classes.ids), hardware)
    restore_weights(players, checkpoint)
    return Probe(players, settings, header.classes, hardware)


def examples_for(probe: Probe, dataset: Dataset, files: list[ImageFile]) -> Examples:
    """The dataset in the detector's own classes. Boxes of classes that it never saw drop out."""
    position, conflicts = compare_categories(probe.classes.ids, probe.classes.names, dataset)
    raise_fatal(conflicts)
    ours = np.full(len(dataset.names), -1)
    ours[position[position >= 0]] = np.flatnonzero(position >= 0)
    objects = replace(dataset.objects, category=ours[dataset.objects.category])
    return Examples(
        files, probe.settings.input, replace(dataset, objects=objects[objects.category >= 0])
    )


def _set_training(players: Players, training: bool) -> None:
    assert players.weighting is not None
    players.detector.train(training)
    players.weighting.train(training)


def _whole_images(probe: Probe, examples: Examples) -> Iterator[tuple[Batch, Hand]]:
    """Each image on its own, for networks that use the statistics that they have learned."""
    _set_training(probe.players, False)
    for batch in load_batches(examples, inference_draws(examples.sizes, 1), probe.hardware):
        [hand] = deal(probe.players, batch, probe.settings, probe.hardware)
        yield batch, hand


def _stakes(probe: Probe, hand: Hand) -> tuple[Tensor, Callable[[], Tensor]]:
    """The losses at stake, which for a tipster are the box losses, and a call for the bets."""
    player = probe.players.weighting
    assert player is not None
    if isinstance(player, Tipster):
        with probe.hardware.autocast():
            found = probe.players.detector(hand.images)
        seen = hand.images, found.logits, found.offsets, hand.labels
        stakes = box_losses(found, hand.labels, hand.boxes, probe.settings.loss.box)
        return stakes, lambda: player(*seen).exp() * (hand.labels >= 0)
    game = frozen_round(probe.players, hand, probe.settings, probe.hardware)
    return game.losses, lambda: player(game)


@torch.no_grad()
def total_stakes(probe: Probe, examples: Examples) -> Iterator[tuple[int, float]]:
    """Each image's index, and all of the loss that there is to bet on."""
    for batch, hand in _whole_images(probe, examples):
        yield batch.indices[0], _stakes(probe, hand)[0].double().sum().item()


@torch.no_grad()
def watch(probe: Probe, examples: Examples) -> Iterator[Watched]:
    beta = probe.settings.gambler.beta
    for batch, hand in _whole_images(probe, examples):
        losses, bet = _stakes(probe, hand)
        with probe.hardware.autocast():
            bets = bet()
        anchors = probe.players.detector.anchors(hand.images)
        rows = (losses, bets, foreground_bet(hand.labels, beta), best_bet(losses, beta))
        level = np.repeat(np.log2(STRIDES).astype(np.int64), [len(each) for each in anchors])
        [index], [size] = batch.indices, batch.sizes
        corners = torch.cat(anchors).cpu().double().numpy().reshape(-1, 2, 2)
        corners = corners * examples.files[index].size / size
        yield Watched(
            index,
            ImageBets(
                level,
                hand.labels[0].cpu().numpy(),
                *(row[0].cpu().double().numpy() for row in rows),
            ),
            corners.mean(axis=1),
            corners[:, 1] - corners[:, 0],
        )


def gradient_norms(
    probe: Probe, examples: Examples, batches: int, seed: int
) -> Iterator[list[float]]:
    """The adversarial gradient through the loss, through the bets and through both; and the whole.

    Batches are cropped and sized as in training, since the term's weight depends on that.
    """
    detector = deepcopy(probe.players.detector)  # these passes move its running statistics
    players = replace(probe.players, detector=detector, learners={"detector": detector})
    _set_training(players, True)
    parameters = [each for each in detector.parameters() if each.requires_grad]
    settings, hardware = probe.settings, probe.hardware
    flow, weight = settings.gambler.flow, settings.gambler.lambda_
    by_loss = build(flatten(settings) | {"gambler.flow": "loss"})

    def gradient(loss: Tensor, keep: bool = False) -> Tensor:
        parts = torch.autograd.grad(loss, parameters, retain_graph=keep, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    def gradients(hand: Hand) -> Tensor:
        figures = detector_objective(players, hand, settings, hardware)
        both, whole = gradient(weight * figures["winnings"], keep=True), gradient(figures["loss"])
        through_loss = both * (flow == "loss")
        if flow == "both":
            figures = detector_objective(players, hand, by_loss, hardware)
            through_loss = gradient(weight * figures["winnings"])
        return torch.stack([through_loss, both - through_loss, both, whole])

    draws = training_draws(examples.frames, settings.schedule.batch_size, seed, 0, 0)
    for batch in load_batches(examples, islice(draws, batches), hardware):
        total = reduce(torch.add, map(gradients, deal(players, batch, settings, hardware)))
        yield total.norm(dim=1).tolist()
