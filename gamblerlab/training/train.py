"""`train`: from data and settings to a finished run folder."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock

from gamblerlab.errors import InputError
from gamblerlab.evaluation.evaluate import evaluate
from gamblerlab.evaluation.scores import Evaluation
from gamblerlab.files import PathLike
from gamblerlab.runs.folder import FORMAT_VERSION, Record, RunFolder
from gamblerlab.runs.resolve import choose, flatten, read_toml, resolve, resume_with
from gamblerlab.runs.sources import choose_sources, fingerprint, identity
from gamblerlab.training.checkpoints import open_checkpoint, restore, start_from, without_download
from gamblerlab.training.hardware import choose_hardware
from gamblerlab.training.loop import Trainer
from gamblerlab.training.material import gather
from gamblerlab.training.players import MakeWeighting, make_players

log = logging.getLogger(__name__)


def train(
    data: PathLike,
    out: PathLike,
    *,
    split: str | None = None,
    val: PathLike | None = None,
    val_split: str | None = None,
    images: PathLike | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    init: PathLike | None = None,
    resume: bool = False,
    weighting: MakeWeighting | None = None,
) -> Evaluation:
    """Train a detector into the folder `out`, and return its scores on the validation set.

    `settings` holds values by dotted name, such as `{"preset": "thesis-coco", "gambler.lambda":
    2}`; they override the TOML file `config`, which overrides the preset. `init` is a run or a
    checkpoint to take weights from. `resume` continues `out`, or starts it if it does not exist.
    `weighting(classes, anchors_per_cell)` builds a module to play in the Gambler's place; see
    `gamblerlab.gambler.Round`.
    """
    run = RunFolder(Path(out))
    _claim(run, resume=resume)
    stored = run.record if run.started else None
    chosen = (read_toml(Path(config)) if config else {}) | flatten(settings or {})
    resumed = resume_with(run.settings, chosen) if stored and run.config.exists() else None
    unscaled = resumed or choose(chosen)[1]
    hardware = choose_hardware(unscaled.runtime)

    named = (split, val, val_split, images)
    if stored and not any(named) and Path(data).resolve() == Path(stored.sources.train.data):
        sources, whole = stored.sources, stored.sources.train.load()
    else:
        sources, whole = choose_sources(Path(data), split, _path(val), val_split, _path(images))
    material = gather(
        sources, whole, unscaled.validation, val_chosen=bool(val or val_split or stored)
    )
    resolved = resumed or resolve(chosen, material.train)
    record = Record(
        format_version=FORMAT_VERSION,
        sources=sources,
        fingerprint=fingerprint(material.train, material.val),
        scored_on=identity(material.val),
        history=material.train.history,
        init=str(Path(init).resolve()) if init else None,
        weighting=getattr(weighting, "__qualname__", type(weighting).__name__)
        if weighting
        else None,
        versions={name: version(name) for name in ("gamblerlab", "torch", "torchvision", "timm")},
    )
    if stored:
        record = _continued(run, record)
        if run.evaluation.exists():
            log.info("%s has already finished.", run.path)
            run.start(resolved, record)
            return evaluate(None, run.path)

    with hardware.own_randomness():
        origin = run.path if run.checkpoints() else _path(record.init)
        checkpoint = open_checkpoint(origin) if origin else None
        blueprint = without_download(resolved) if checkpoint else resolved
        players = make_players(blueprint, len(material.classes.ids), hardware, weighting)
        if checkpoint and run.checkpoints():
            restore(players, checkpoint)
            log.info("Resuming after step %d.", players.updates["detector"])
        elif checkpoint:
            start_from(players, checkpoint, material.classes)
        log.info(
            "Training on %d images with %d classes, and validating on %d, on %s.",
            len(material.train.image_ids),
            len(material.classes.ids),
            len(material.val.image_ids),
            hardware,
        )
        with _locked(run):
            _claim(run, resume=resume)  # another process may have taken it during the set-up
            run.start(resolved, record)
            return Trainer(run, resolved, material, players, hardware).train()


def _path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def _claim(run: RunFolder, *, resume: bool) -> None:
    if run.started and not resume:
        raise InputError(f"{run.path} holds a run. Pass --resume, or choose another --out.")
    if run.path.is_file() or (not run.started and any(run.path.glob("[!.]*"))):
        raise InputError(f"{run.path} exists and is not a run. Choose another --out.")


def _continued(run: RunFolder, record: Record) -> Record:
    """The stored record, pointing at where the data lies now."""
    stored = run.record
    if record.fingerprint != stored.fingerprint:
        raise InputError(f"Cannot resume {run.path}: it was started on other images or labels.")
    if record.weighting != stored.weighting:
        played = stored.weighting or "the Gambler"
        raise InputError(f"Cannot resume {run.path} with another weighting: it used {played}.")
    if record.init not in (None, stored.init):
        raise InputError(f"Cannot resume {run.path} from other weights. Leave out --init.")
    return replace(stored, sources=record.sources)


@contextmanager
def _locked(run: RunFolder) -> Iterator[None]:
    run.path.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(run.path / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another process is training in {run.path}.") from None
    with lock:
        for leftover in run.path.glob("**/.*.partial"):
            leftover.unlink()
        yield
