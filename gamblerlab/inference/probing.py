"""A trained detector and its Gambler, watched on images that they do not learn from."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np
import torch
from torch import Tensor

from gamblerlab.analysis.betting import ImageBets
from gamblerlab.data.categories import compare_categories
from gamblerlab.data.dataset import Dataset, Floats
from gamblerlab.data.images import ImageFile
from gamblerlab.data.load import load_dataset
from gamblerlab.data.problems import raise_fatal
from gamblerlab.data.unlabelled import load_images
from gamblerlab.detector.anchors import STRIDES
from gamblerlab.errors import InputError
from gamblerlab.files import PathLike
from gamblerlab.gambler.reference_bets import best_bet, foreground_bet
from gamblerlab.runs.resolve import Flat, build, flatten
from gamblerlab.runs.settings import Settings
from gamblerlab.training.checkpoints import (
    Checkpoint,
    Classes,
    open_checkpoint,
    restore_weights,
    without_download,
)
from gamblerlab.training.draws import training_draws
from gamblerlab.training.hardware import Hardware, choose_hardware
from gamblerlab.training.loader import (
    Batch,
    Examples,
    inference_draws,
    load_batches,
)
from gamblerlab.training.samplers import Shuffle
from gamblerlab.training.state import TrainState, make_state
from gamblerlab.training.updates import MicroBatch, detector_objective, micro_batches, score_frozen
from gamblerlab.training.weightings import Adversary, Scored, Weighting


@dataclass(frozen=True)
class Probe:
    state: TrainState
    settings: Settings
    classes: Classes
    hardware: Hardware

    @property
    def weighting(self) -> Weighting:
        assert self.state.method.weighting is not None
        return self.state.method.weighting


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
    own = checkpoint.run.record.own_parts if checkpoint.run.started else {}
    if "weighting" in own:
        raise InputError(f"{run} has no Gambler: {own['weighting']} stood in its place.")
    if other := own.get("criterion") or own.get("assigner"):
        raise InputError(f"The losses of {run} came from {other}, which is not stored with it.")
    return checkpoint


def subjects(
    checkpoint: Checkpoint, data: PathLike | None, split: str | None, images: PathLike | None
) -> Dataset:
    """The images to watch: the run's own, wherever `data` says they lie, or else `data` itself."""
    run, classes = checkpoint.run, checkpoint.header.classes
    if data is None and not run.started:
        raise InputError(f"{checkpoint.path} lies outside its run folder. Pass --data.")
    if data is None and split is None:
        return run.validation_set()
    if data is None:
        source = run.sources().train
        return load_dataset(source.data, split, images=images or source.images)
    if run.started and split is None and (own := run.find_validation_set(Path(data))):
        return own
    return load_images(Path(data), split, classes.ids, classes.names, images)


def load_probe(checkpoint: Checkpoint, device: str) -> Probe:
    header = checkpoint.header
    chosen: Flat = {"runtime.device": device, "runtime.workers": 0}
    if header.settings.runtime.precision == "float16":  # unscaled gradients would underflow
        chosen["runtime.precision"] = "float32"
    settings = build(flatten(header.settings) | chosen)
    hardware = choose_hardware(settings.runtime)
    with hardware.own_randomness():
        state = make_state(without_download(settings), len(header.classes.ids), hardware)
    restore_weights(state, checkpoint)
    return Probe(state, settings, header.classes, hardware)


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


def _set_training(state: TrainState, training: bool) -> None:
    for module in state.modules.values():
        module.train(training)


def _whole_images(probe: Probe, examples: Examples) -> Iterator[tuple[Batch, Scored]]:
    """Each image on its own, for networks that use the statistics that they have learned."""
    _set_training(probe.state, False)
    for batch in load_batches(examples, inference_draws(examples.sizes, 1), probe.hardware):
        [part] = micro_batches(probe.state, batch, probe.settings, probe.hardware)
        yield batch, score_frozen(probe.state, part, probe.hardware)


@torch.no_grad()
def total_losses(probe: Probe, examples: Examples) -> Iterator[tuple[int, float]]:
    """Each image's index, and all of the loss that there is to bet on."""
    for batch, scored in _whole_images(probe, examples):
        yield batch.indices[0], probe.weighting.losses_at_stake(scored).double().sum().item()


@torch.no_grad()
def watch(probe: Probe, examples: Examples) -> Iterator[Watched]:
    beta = probe.settings.gambler.beta
    for batch, scored in _whole_images(probe, examples):
        losses, bets = probe.weighting.losses_at_stake(scored), probe.weighting.bets(scored)
        anchors, labels = scored.predictions.anchors, scored.assignment.labels
        rows = (losses, bets, foreground_bet(labels, beta), best_bet(losses, beta))
        level = np.repeat(np.log2(STRIDES).astype(np.int64), [len(each) for each in anchors])
        [index], [size] = batch.indices, batch.sizes
        corners = torch.cat(anchors).cpu().double().numpy().reshape(-1, 2, 2)
        corners = corners * examples.files[index].size / size
        yield Watched(
            index,
            ImageBets(
                level,
                labels[0].cpu().numpy(),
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
    detector = deepcopy(probe.state.detector)  # these passes move its running statistics
    state = replace(probe.state, detector=detector, learner=detector)
    _set_training(state, True)
    parameters = [each for each in detector.parameters() if each.requires_grad]
    settings, hardware = probe.settings, probe.hardware
    flow, weight = settings.gambler.flow, settings.gambler.lambda_
    rules = msgspec.structs.replace(settings.gambler, flow="loss")
    loss_only = Adversary(probe.weighting.network, rules, hardware)
    by_loss = replace(state, method=replace(state.method, weighting=loss_only))

    def gradient(loss: Tensor, keep: bool = False) -> Tensor:
        parts = torch.autograd.grad(loss, parameters, retain_graph=keep, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    def gradients(part: MicroBatch) -> Tensor:
        figures = detector_objective(state, part, settings, hardware).figures
        both, whole = gradient(weight * figures["winnings"], keep=True), gradient(figures["loss"])
        through_loss = both if flow == "loss" else torch.zeros_like(both)
        if flow == "both":
            figures = detector_objective(by_loss, part, settings, hardware).figures
            through_loss = gradient(weight * figures["winnings"])
        return torch.stack([through_loss, both - through_loss, both, whole])

    sampler = Shuffle(len(examples.frames))
    draws = training_draws(sampler, examples.frames, settings.schedule.batch_size, seed, 0, 0)
    for batch in load_batches(examples, islice(draws, batches), hardware):
        total = reduce(torch.add, map(gradients, micro_batches(state, batch, settings, hardware)))
        yield total.norm(dim=1).tolist()
