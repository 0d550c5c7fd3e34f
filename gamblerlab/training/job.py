"""One process's part in a run: check everything, set up the players, and train."""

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
from gamblerlab.runs.folder import FORMAT_VERSION, Record, RunFolder
from gamblerlab.runs.resolve import Flat, choose, resolve, resume_with
from gamblerlab.runs.settings import Settings
from gamblerlab.runs.sources import choose_sources, fingerprint, identity
from gamblerlab.training.checkpoints import open_checkpoint, restore, start_from, without_download
from gamblerlab.training.hardware import Hardware, choose_hardware
from gamblerlab.training.loop import Trainer
from gamblerlab.training.material import Material, gather
from gamblerlab.training.players import Players, make_players
from gamblerlab.training.team import Team
from gamblerlab.training.weightings import MakeWeighting, find_weighting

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
    weighting: MakeWeighting | str | None
    detectron2_weights: str | None


def carry_out(job: Job, team: Team) -> Evaluation:
    if not team.leads:
        logging.getLogger("gamblerlab").setLevel(logging.ERROR)
    run = RunFolder(job.out)
    _claim(run, resume=job.resume)
    resumed = resume_with(run.settings, job.chosen) if run.started and run.config.exists() else None
    unscaled = resumed or choose(job.chosen)[1]
    hardware = choose_hardware(unscaled.runtime, team)
    if unscaled.schedule.batch_size < team.size:
        raise InputError(
            f"A batch of {unscaled.schedule.batch_size} cannot be shared by {team.size} devices."
        )
    weighting = find_weighting(job.weighting) if job.weighting else None
    if weighting and (not unscaled.gambler.enabled or unscaled.gambler.player != "adversary"):
        raise InputError(
            "A weighting takes the Gambler's place: leave out --no-gambler and gambler.player."
        )
    material, record = _read(job, run, unscaled, weighting)
    settings = resumed or resolve(job.chosen, material.train)
    if run.finished and settings.schedule.steps == run.settings.schedule.steps:
        log.info("%s has already finished.", run.path)
        if team.leads:
            run.start(settings, record)
        return evaluate(None, run.path)

    with hardware.own_randomness(), ExitStack() as stack:
        players = _players(job, run, record, settings, material, hardware, weighting)
        stack.enter_context(team.joined(hardware.device))
        if team.leads:
            stack.enter_context(_locked(run))
            _claim(run, resume=job.resume)  # another process may have taken it during the set-up
            for outdated in (run.evaluation, run.results):  # of a run that is being lengthened
                outdated.unlink(missing_ok=True)
            run.start(settings, record)
        log.info(
            "Training on %d images with %d classes, and validating on %d, on %s.",
            len(material.train.image_ids),
            len(material.classes.ids),
            len(material.val.image_ids),
            hardware,
        )
        try:
            return Trainer(run, settings, material, players, hardware).train()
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
    job: Job, run: RunFolder, settings: Settings, weighting: MakeWeighting | None
) -> tuple[Material, Record]:
    stored = run.record if run.started else None
    named = (job.split, job.val, job.val_split, job.images)
    if stored and not any(named) and job.data.resolve() == Path(stored.sources.train.data):
        sources, whole = stored.sources, stored.sources.train.load()
    else:
        sources, whole = choose_sources(job.data, *named)
    material = gather(
        sources, whole, settings.validation, val_chosen=bool(job.val or job.val_split or stored)
    )
    record = Record(
        format_version=FORMAT_VERSION,
        sources=sources,
        fingerprint=fingerprint(material.train, material.val),
        scored_on=identity(material.val),
        history=material.train.history,
        init=str(job.init.resolve()) if job.init else None,
        weighting=getattr(weighting, "__qualname__", type(weighting).__name__)
        if weighting
        else None,
        versions={name: version(name) for name in ("gamblerlab", "torch", "torchvision", "timm")},
    )
    return material, _continued(run, record) if stored else record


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


def _players(
    job: Job,
    run: RunFolder,
    record: Record,
    settings: Settings,
    material: Material,
    hardware: Hardware,
    weighting: MakeWeighting | None,
) -> Players:
    """The players as the run left them, or else as they start."""
    origin = run.path if run.checkpoints() else record.init
    checkpoint = open_checkpoint(Path(origin)) if origin else None
    blueprint = without_download(settings) if checkpoint else settings
    players = make_players(blueprint, len(material.classes.ids), hardware, weighting)
    if checkpoint and run.checkpoints():
        restore(players, checkpoint)
        log.info("Resuming after step %d.", players.updates["detector"])
    elif checkpoint:
        start_from(players, checkpoint, material.classes)
    elif isinstance(players.detector, Detectron2RetinaNet) and job.detectron2_weights != "none":
        # Such weights can run code, so only an option names them, and never a stored file.
        if job.detectron2_weights is None:
            raise InputError("To start a detectron2 network, pass --detectron2-config or --init.")
        players.detector.load_weights(job.detectron2_weights)
    return players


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
