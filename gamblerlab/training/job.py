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
from gamblerlab.files import write_json
from gamblerlab.runs.folder import Record, RunFolder
from gamblerlab.runs.forgiving import load_remaining
from gamblerlab.runs.resolve import Flat, choose, resolve, resume_with
from gamblerlab.runs.settings import Settings
from gamblerlab.runs.sources import Sources, choose_sources, fingerprint, identity
from gamblerlab.runs.validated import describe
from gamblerlab.training.checkpoints import (
    Checkpoint,
    latest_whole,
    open_checkpoint,
    restore,
    start_from,
    without_download,
)
from gamblerlab.training.data import TrainingData, load_training_data
from gamblerlab.training.distributed import World
from gamblerlab.training.hardware import Hardware, choose_hardware
from gamblerlab.training.loop import Trainer
from gamblerlab.training.lost_images import ImageList, compare_images, note_lost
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
        restored = set(run.record.left_out) - set(data.left_out)
        if not (restored and run.checkpoints()):
            log.info("%s has already finished.", run.path)
            if world.is_main:
                run.start(settings, replace(run.record, sources=record.sources))
            return evaluate(None, run.path)
    latest, torn = _resuming_point(run)

    with _explaining_memory(hardware), hardware.own_randomness(), ExitStack() as stack:
        state = _initial_state(job, latest, record, settings, data, hardware, own)
        sampler = make_sampler(settings.input, data.train, own)
        stack.enter_context(world.process_group(hardware.device))
        if world.is_main:
            stack.enter_context(_locked(run))
            _claim(run, resume=job.resume)  # another process may have taken it during the set-up
            for path in torn:
                path.replace(path.with_suffix(".torn"))
            run.reopen()
            run.start(settings, record)
            if not run.images.exists():
                write_json(run.images, ImageList.of(data.train, data.val))
        log.info(
            "Training on %d images with %d classes, and validating on %d, on %s.",
            len(data.train.image_ids),
            len(data.classes.ids),
            len(data.val.image_ids),
            hardware,
        )
        return Trainer(run, record, settings, data, state, sampler, hardware).train()


@contextmanager
def _explaining_memory(hardware: Hardware) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        on_device = isinstance(error, torch.OutOfMemoryError)
        # On a CPU, torch has no class of its own for this.
        if not (on_device or isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error)):
            raise
        raise InputError(
            f"{hardware.device if on_device else 'This machine'} ran out of memory. Pass fewer "
            "images at once, which keeps the batch size: --resume --set runtime.images_per_pass=1."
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
    if stored and _names_the_same(job, stored.sources):
        sources, whole = stored.sources, load_remaining(stored.sources.train)
    else:
        sources, whole = choose_sources(job.data, *named, stored.sources if stored else None)
    data = load_training_data(
        sources,
        whole,
        settings.validation,
        val_chosen=bool(job.val or job.val_split),
        resuming=bool(stored),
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
    return _continued(run, record, data) if stored else (data, record)


def _names_the_same(job: Job, sources: Sources) -> bool:
    """Whether the job's data, and any other option that it gives, are those of `sources`."""
    places = [
        (job.data, sources.train.data),
        (job.val, sources.val.data),
        (job.images, sources.train.images),
    ]
    splits = [(job.split, sources.train.split), (job.val_split, sources.val.split)]
    return (
        all(given in (None, own) for given, own in splits)
        and all(
            given is None or (own is not None and given.resolve() == Path(own).resolve())
            for given, own in places
        )
        and not (sources.held_out and (job.val or job.val_split))
    )


def _continued(run: RunFolder, record: Record, data: TrainingData) -> tuple[TrainingData, Record]:
    """What is left of the run's data, and the stored record, pointing at where that lies now."""
    stored = run.record
    if record.fingerprint != stored.fingerprint:
        training, validation, gone = compare_images(run, data.train, data.val)
        data = data.select_training(training).select_validation(validation)
        stored = note_lost(stored, gone)
    for kind in record.own_parts | stored.own_parts:
        if record.own_parts.get(kind) != stored.own_parts.get(kind):
            used = stored.own_parts.get(kind, "the Gambler" if kind == "weighting" else "ours")
            raise InputError(f"Cannot resume {run.path} with another {kind}: it used {used}.")
    if record.init not in (None, stored.init):
        raise InputError(f"Cannot resume {run.path} from other weights. Leave out --init.")
    return data, data.described_in(replace(stored, sources=record.sources))


def _resuming_point(run: RunFolder) -> tuple[Checkpoint | None, list[Path]]:
    latest, torn = latest_whole(run)
    if run.finished and not latest:
        raise InputError(
            f"Cannot go on with {run.path}: it has finished, and no whole checkpoint is left in "
            f"{run.checkpoint(0).parent}. Put one back, or train into a new folder."
        )
    for path in torn:
        log.warning("%s is cut short or damaged. It is set aside as .torn.", path)
    if run.started and not latest:
        log.warning("%s has no checkpoint to resume from, so it starts again.", run.path)
    return latest, torn


def _initial_state(
    job: Job,
    latest: Checkpoint | None,
    record: Record,
    settings: Settings,
    data: TrainingData,
    hardware: Hardware,
    own: OwnParts,
) -> TrainState:
    """Training as the run left it, or else as it starts."""
    checkpoint = latest or (open_checkpoint(Path(record.init)) if record.init else None)
    blueprint = without_download(settings) if checkpoint else settings
    state = make_state(blueprint, len(data.classes.ids), hardware, own)
    if latest:
        restore(state, latest)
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
            if leftover.stem.rpartition(".")[2].isdecimal():  # as `replacing` names them
                leftover.unlink()
        yield
