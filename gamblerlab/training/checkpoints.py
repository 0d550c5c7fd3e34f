"""Checkpoints: one safetensors file each, so that loading a stranger's runs no code."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch
from torch import Tensor, nn

from gamblerlab.detector.interface import Detector
from gamblerlab.errors import DivergenceError, InputError
from gamblerlab.files import write_bytes
from gamblerlab.runs.folder import FORMAT_VERSION, RunFolder, check_version, find_checkpoint
from gamblerlab.runs.settings import Settings
from gamblerlab.training.players import Phase, Players, make_detector

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Classes:
    """The detector's classes in the order of its outputs, with the training set's ids."""

    ids: list[int]
    names: list[str]
    federated: bool


@dataclass(frozen=True)
class Header:
    settings: Settings
    classes: Classes
    updates: dict[Phase, int]


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    header: Header

    @property
    def run(self) -> RunFolder:
        """The folder that it lies in, which is a run only if `started`."""
        return RunFolder(self.path.absolute().parent.parent)

    def tensors(self, prefix: str) -> dict[str, Tensor]:
        with safetensors.safe_open(self.path, "pt") as file:
            names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
            return {name.removeprefix(prefix): file.get_tensor(name) for name in names}

    def load(self, network: nn.Module, tensors: dict[str, Tensor]) -> None:
        ours = network.state_dict()
        odd = [
            name
            for name in ours | tensors
            if name not in ours or name not in tensors or ours[name].shape != tensors[name].shape
        ]
        if odd:
            raise InputError(
                f"{self.path} holds another network: {len(odd):,} tensors do not fit, such as "
                f"{odd[0]}. Use the settings that it was trained with (--config RUN/config.toml)."
            )
        network.load_state_dict(tensors)


def without_download(settings: Settings) -> Settings:
    """The settings for building a detector whose weights are about to be replaced."""
    detector = msgspec.structs.replace(settings.detector, weights="none")
    return msgspec.structs.replace(settings, detector=detector)


def save_checkpoint(path: Path, players: Players, settings: Settings, classes: Classes) -> None:
    tensors = {f"detector.{name}": each for name, each in players.detector.state_dict().items()}
    if players.weighting is not None:
        tensors |= {
            f"gambler.{name}": each for name, each in players.weighting.state_dict().items()
        }
    for phase, optimizer in players.optimizers.items():
        for at, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer.{phase}.{at}.{name}": each for name, each in state.items()}
    tensors = {name: each.cpu().contiguous() for name, each in tensors.items()}
    if not all(each.isfinite().all() for each in tensors.values()):
        raise DivergenceError(
            "Training diverged: some weights are no longer finite. Lower schedule.rate or "
            "gambler.rate. Any checkpoints already saved are kept."
        )
    header = msgspec.json.encode(Header(settings, classes, players.updates)).decode()
    metadata = {"format_version": str(FORMAT_VERSION), "gamblerlab": header}
    write_bytes(path, safetensors.torch.save(tensors, metadata))


def open_checkpoint(run: Path) -> Checkpoint:
    """Open a checkpoint file, or a run folder's latest."""
    path = find_checkpoint(run)
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        check_version(path, msgspec.json.decode(metadata["format_version"], type=int))
        return Checkpoint(path, msgspec.json.decode(metadata["gamblerlab"], type=Header))
    except (safetensors.SafetensorError, KeyError, msgspec.DecodeError) as error:
        raise InputError(f"{path} is not a whole gamblerlab checkpoint: {error}.") from error


def load_detector(checkpoint: Checkpoint) -> Detector:
    header = checkpoint.header
    with torch.random.fork_rng(devices=[]):
        detector = make_detector(
            without_download(header.settings).detector, len(header.classes.ids)
        )
    checkpoint.load(detector, checkpoint.tensors("detector."))
    return detector


def restore_weights(players: Players, checkpoint: Checkpoint) -> None:
    checkpoint.load(players.detector, checkpoint.tensors("detector."))
    if players.weighting is not None:
        checkpoint.load(players.weighting, checkpoint.tensors("gambler."))


def restore(players: Players, checkpoint: Checkpoint) -> None:
    """Put the players exactly where they stood."""
    restore_weights(players, checkpoint)
    for phase, optimizer in players.optimizers.items():
        parameters = [each for group in optimizer.param_groups for each in group["params"]]
        state: dict[int, dict[str, Any]] = {}
        for key, tensor in checkpoint.tensors(f"optimizer.{phase}.").items():
            at, name = key.split(".")
            # Fused optimisers pair elements by their place in memory, not by their index.
            like = parameters[int(at)]
            laid_out = torch.empty_like(like).copy_(tensor) if tensor.ndim == 4 else tensor
            state.setdefault(int(at), {})[name] = laid_out
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    players.updates.update(checkpoint.header.updates)


def start_from(players: Players, checkpoint: Checkpoint, classes: Classes) -> None:
    """Take another run's weights. Classes carry over by name; new ones start afresh."""
    theirs = checkpoint.header.classes.names
    tensors = checkpoint.tensors("detector.")
    if theirs != classes.names:
        pairs = [
            (at, theirs.index(name)) for at, name in enumerate(classes.names) if name in theirs
        ]
        new, old = torch.tensor(pairs, dtype=torch.long).view(-1, 2).T
        layer = players.detector.class_layer
        for name, fresh in players.detector.get_submodule(layer).state_dict().items():
            key = f"{layer}.{name}"
            fresh = fresh.cpu().clone().unflatten(0, (-1, len(classes.names)))
            if key in tensors and len(tensors[key]) == len(fresh) * len(theirs):
                learned = tensors[key].unflatten(0, (-1, len(theirs)))
                if learned.shape[2:] == fresh.shape[2:]:
                    fresh[:, new] = learned[:, old]
                    tensors[key] = fresh.flatten(0, 1)
        log.info(
            "%d of %d classes carry over from %s.", len(new), len(classes.names), checkpoint.path
        )
    checkpoint.load(players.detector, tensors)

    if players.weighting is not None:
        tensors = checkpoint.tensors("gambler.")
        shapes = [
            {name: each.shape for name, each in state.items()}
            for state in (tensors, players.weighting.state_dict())
        ]
        if theirs == classes.names and shapes[0] == shapes[1]:
            players.weighting.load_state_dict(tensors)
        else:
            log.info("%s has no Gambler like this one, so it starts afresh.", checkpoint.path)
