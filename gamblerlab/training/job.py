"""One process's part in a run: check everything, set up the networks, and train."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import filelock
import torch

from gamblerlab.detector.d2 import Detectron2RetinaNet
from gamblerlab.errors import InputError
from gamblerlab.evaluation.evaluate import evaluate
from gamblerlab.evaluation.scores import Evaluation
from gamblerlab.runs.folder import Record, RunFolder
from gamblerlab.runs.resolve import Flat, choose, resolve, resume_with
from gamblerlab.runs.settings import Settings
from gamblerlab.runs.sources import choose_sources, fingerprint, identity
from gamblerlab.runs.validated import describe
from gamblerlab.training.checkpoints import open_checkpoint, restore, start_from, without_download
from gamblerlab.training.data import TrainingData, load_training_data
from gamblerlab.training.distributed import World
from gamblerlab.training.hardware import Hardware, choose_hardware
from gamblerlab.training.loop import Trainer
from gamblerlab.training.method import OwnParts, check_own_parts, make_sampler
from gamblerlab.training.plugins import Plugin, find_plugin, name_of
from gamblerlab.training.state import TrainState, make_state

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """The arguments of `train`."""

    data: Path
    out: Path
    split: str | None
    val: Path | None
    val_split: str | None
    images: Path | None
    chosen: Flat
    init: Path | None
    resume: bool
    plugins: dict[str, Plugin]  # by the kind of part
    detectron2_weights: str | None


def run_job(job: Job, world: World) -> Evaluation:
    if not world.is_main:
        logging.getLogger("gamblerlab").setLevel(logging.ERROR)
    run = RunFolder(job.out)
    _claim(run, resume=job.resume)
    resumed = resume_with(run.settings, job.chosen) if run.started and run.config.exists() else None
    unscaled = resumed or choose(job.chosen)[1]
    hardware = choose_hardware(unscaled.runtime, world)
    if unscaled.schedule.batch_size < world.size:
        raise InputError(
            f"A batch of {unscaled.schedule.batch_size} cannot be shared by {world.size} devices."
        )
    own = {kind: find_plugin(plugin) for kind, plugin in job.plugins.items()}
    check_own_parts(unscaled, own)
    data, record = _read(job, run, unscaled, own)
    settings = resumed or resolve(job.chosen, data.train)
    if run.finished and settings.schedule.steps == run.settings.schedule.steps:
        log.info("%s has already finished.", run.path)
        if world.is_main:
            run.start(settings, record)
        return evaluate(None, run.path)

    with hardware.own_randomness(), ExitStack() as stack:
        state = _initial_state(job, run, record, settings, data, hardware, own)
        sampler = make_sampler(data.train, own)
        stack.enter_context(world.process_group(hardware.device))
        if world.is_main:
            stack.enter_context(_locked(run))
            _claim(run, resume=job.resume)  # another process may have taken it during the set-up
            for outdated in (run.evaluation, run.results):  # of a run that is being lengthened
                outdated.unlink(missing_ok=True)
            run.start(settings, record)
        log.info(
            "Training on %d images with %d classes, and validating on %d, on %s.",
            len(data.train.image_ids),
            len(data.classes.ids),
            len(data.val.image_ids),
            hardware,
        )
        try:
            return Trainer(run, settings, data, state, sampler, hardware).train()
        except torch.OutOfMemoryError as error:
            raise InputError(
                f"{hardware.device} ran out of memory. Pass fewer images at once, which keeps the "
                "batch size: --resume --set runtime.images_per_pass=1."
            ) from error


def _claim(run: RunFolder, *, resume: bool) -> None:
    if run.started and not resume:
        raise InputError(f"{run.path} holds a run. Pass --resume, or choose another --out.")
    if run.path.is_file() or (not run.started and any(run.path.glob("[!.]*"))):
        raise InputError(f"{run.path} exists and is not a run. Choose another --out.")


def _read(
    job: Job, run: RunFolder, settings: Settings, own: OwnParts
) -> tuple[TrainingData, Record]:
    stored = run.record if run.started else None
    named = (job.split, job.val, job.val_split, job.images)
    if stored and not any(named) and job.data.resolve() == Path(stored.sources.train.data):
        sources, whole = stored.sources, stored.sources.train.load()
    else:
        sources, whole = choose_sources(job.data, *named)
    data = load_training_data(
        sources, whole, settings.validation, val_chosen=bool(job.val or job.val_split or stored)
    )
    record = Record(
        sources=sources,
        fingerprint=fingerprint(data.train, data.val),
        scored_on=identity(data.val),
        history=data.train.history,
        init=str(job.init.resolve()) if job.init else None,
        own_parts={kind: name_of(plugin) for kind, plugin in own.items()},
        validated=describe(data.val, data.val_files),
        kept=data.cap,
        versions={name: version(name) for name in ("gamblerlab", "torch", "torchvision", "timm")},
    )
    return data, _continued(run, record) if stored else record


def _continued(run: RunFolder, record: Record) -> Record:
    """The stored record, pointing at where the data lies now."""
    stored = run.record
    if record.fingerprint != stored.fingerprint:
        raise InputError(f"Cannot resume {run.path}: it was started on other images or labels.")
    for kind in record.own_parts | stored.own_parts:
        if record.own_parts.get(kind) != stored.own_parts.get(kind):
            used = stored.own_parts.get(kind, "the Gambler" if kind == "weighting" else "ours")
            raise InputError(f"Cannot resume {run.path} with another {kind}: it used {used}.")
    if record.init not in (None, stored.init):
        raise InputError(f"Cannot resume {run.path} from other weights. Leave out --init.")
    return replace(stored, sources=record.sources)


def _initial_state(
    job: Job,
    run: RunFolder,
    record: Record,
    settings: Settings,
    data: TrainingData,
    hardware: Hardware,
    own: OwnParts,
) -> TrainState:
    """Training as the run left it, or else as it starts."""
    origin = run.path if run.checkpoints() else record.init
    checkpoint = open_checkpoint(Path(origin)) if origin else None
    blueprint = without_download(settings) if checkpoint else settings
    state = make_state(blueprint, len(data.classes.ids), hardware, own)
    if checkpoint and run.checkpoints():
        restore(state, checkpoint)
        log.info("Resuming after step %d.", state.updates["detector"])
    elif checkpoint:
        start_from(state, checkpoint, data.classes)
    elif isinstance(state.detector, Detectron2RetinaNet) and job.detectron2_weights != "none":
        # Such weights can run code, so only an option names them, and never a stored file.
        if job.detectron2_weights is None:
            raise InputError("To start a detectron2 network, pass --detectron2-config or --init.")
        state.detector.load_weights(job.detectron2_weights)
    return state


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
