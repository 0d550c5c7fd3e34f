"""Checkpoints: one safetensors file each, so that loading a stranger's runs no code."""

import logging
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch
from torch import Tensor, nn

from gamblerlab.detector.interface import Detector
from gamblerlab.errors import DivergenceError, InputError
from gamblerlab.files import write_bytes
from gamblerlab.runs import formats
from gamblerlab.runs.folder import RunFolder, find_checkpoint
from gamblerlab.runs.resolve import Flat, effective
from gamblerlab.runs.settings import Settings
from gamblerlab.training.state import Phase, TrainState, make_detector

log = logging.getLogger(__name__)

_MAY_CHANGE = ("schedule.steps", "runtime.precision", "runtime.images_per_pass")  # on resuming


class TornCheckpointError(InputError):
    """A file that is cut short or damaged, or was never a checkpoint."""


@dataclass(frozen=True)
class Classes:
    """The detector's classes in the order of its outputs, with the training set's ids."""

    ids: list[int]
    names: list[str]
    federated: bool
    most_objects: int = 0  # in any image that it was trained or validated on


@dataclass(frozen=True)
class Header:
    settings: Settings
    classes: Classes
    updates: dict[Phase, int]
    scalers: dict[Phase, dict[str, int | float]] = field(default_factory=dict)  # in float16
    checksum: int | None = None  # of the tensors; the oldest checkpoints have none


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


def save_checkpoint(path: Path, state: TrainState, settings: Settings, classes: Classes) -> None:
    tensors = {
        f"{prefix}.{name}": each
        for prefix, module in state.modules.items()
        for name, each in module.state_dict().items()
    }
    for phase, optimizer in state.optimizers.items():
        for at, own in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer.{phase}.{at}.{name}": each for name, each in own.items()}
    tensors = {name: each.cpu().contiguous() for name, each in tensors.items()}
    if not all(each.isfinite().all() for each in tensors.values()):
        raise DivergenceError(
            "Training diverged: some weights are no longer finite. Lower schedule.rate or "
            "gambler.rate. Any checkpoints already saved are kept."
        )
    scalers = {phase: own for phase, each in state.scalers.items() if (own := each.state_dict())}
    checksum = _checksum(tensors[name] for name in sorted(tensors))
    header = msgspec.json.encode(
        Header(settings, classes, state.updates, scalers, checksum)
    ).decode()
    metadata = {"format_version": str(formats.CHECKPOINT.version), "gamblerlab": header}
    write_bytes(path, safetensors.torch.save(tensors, metadata))


def _checksum(tensors: Iterable[Tensor]) -> int:
    checksum = 0
    for tensor in filter(torch.numel, tensors):
        checksum = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, checksum)
    return checksum


def open_checkpoint(run: Path) -> Checkpoint:
    """Open a checkpoint file, or a run folder's latest."""
    path = find_checkpoint(run)
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        version = msgspec.json.decode(metadata["format_version"], type=int)
        stored = msgspec.json.decode(metadata.get("gamblerlab", "{}"), type=dict[str, Any])
        header = formats.CHECKPOINT.upgrade(path, version, stored)
        return Checkpoint(path, msgspec.convert(header, Header))
    except (safetensors.SafetensorError, KeyError, msgspec.DecodeError) as error:
        message = f"{path} is not a whole gamblerlab checkpoint: {error}."
        if path != run and (earlier := RunFolder(run).checkpoints()[:-1]):
            message += f" To use the one before, name it: {earlier[-1]}."
        raise TornCheckpointError(message) from error


def latest_whole(run: RunFolder) -> tuple[Checkpoint | None, list[Path]]:
    """The checkpoint to resume from, if there is one, and the later ones that are torn."""
    torn: list[Path] = []
    for path in reversed(run.checkpoints()):
        with suppress(TornCheckpointError):
            checkpoint = open_checkpoint(path)
            with safetensors.safe_open(path, "pt") as file:
                tensors = map(file.get_tensor, sorted(file.keys()))
                if checkpoint.header.checksum in (None, _checksum(tensors)):
                    return checkpoint, torn
        torn.append(path)
    return None, torn


def prune(run: RunFolder, settings: Settings) -> None:
    """Delete the run's older checkpoints. A file that it did not write stays, whatever its name."""

    def course(settings: Settings) -> Flat:
        return effective(settings) | dict.fromkeys(_MAY_CHANGE)

    own = []
    for path in run.checkpoints():
        with suppress(InputError):
            header = open_checkpoint(path).header
            named_by_run = path == run.checkpoint(header.updates["detector"])
            if named_by_run and course(header.settings) == course(settings):
                own.append(path)
    for path in own[: -settings.runtime.keep]:
        path.unlink()


def load_detector(checkpoint: Checkpoint) -> Detector:
    header = checkpoint.header
    with torch.random.fork_rng(devices=[]):
        detector = make_detector(
            without_download(header.settings).detector, len(header.classes.ids)
        )
    checkpoint.load(detector, checkpoint.tensors("detector."))
    return detector


def restore_weights(state: TrainState, checkpoint: Checkpoint) -> None:
    for prefix, module in state.modules.items():
        checkpoint.load(module, checkpoint.tensors(f"{prefix}."))


def restore(state: TrainState, checkpoint: Checkpoint) -> None:
    """Put training exactly where it stood."""
    restore_weights(state, checkpoint)
    for phase, optimizer in state.optimizers.items():
        parameters = [each for group in optimizer.param_groups for each in group["params"]]
        saved: dict[int, dict[str, Any]] = {}
        for key, tensor in checkpoint.tensors(f"optimizer.{phase}.").items():
            at, name = key.split(".")
            # Fused optimisers pair elements by their place in memory, not by their index.
            like = parameters[int(at)]
            laid_out = torch.empty_like(like).copy_(tensor) if tensor.ndim == 4 else tensor
            saved.setdefault(int(at), {})[name] = laid_out
        optimizer.load_state_dict(optimizer.state_dict() | {"state": saved})
    for phase, scaler in checkpoint.header.scalers.items():
        state.scalers[phase].load_state_dict(scaler)
    state.updates.update(checkpoint.header.updates)


def start_from(state: TrainState, checkpoint: Checkpoint, classes: Classes) -> None:
    """Take another run's weights. Classes carry over by name; new ones start afresh."""
    theirs = checkpoint.header.classes.names
    tensors = checkpoint.tensors("detector.")
    if theirs != classes.names:
        pairs = [
            (at, theirs.index(name)) for at, name in enumerate(classes.names) if name in theirs
        ]
        new, old = torch.tensor(pairs, dtype=torch.long).view(-1, 2).T
        layer = state.detector.class_layer
        for name, fresh in state.detector.get_submodule(layer).state_dict().items():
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
    checkpoint.load(state.detector, tensors)

    if weighting := state.method.weighting:
        tensors = checkpoint.tensors("gambler.")
        shapes = [
            {name: each.shape for name, each in own.items()}
            for own in (tensors, weighting.network.state_dict())
        ]
        if theirs == classes.names and shapes[0] == shapes[1]:
            weighting.network.load_state_dict(tensors)
        else:
            log.info("%s has no Gambler like this one, so it starts afresh.", checkpoint.path)
