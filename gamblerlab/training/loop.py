"""The one training loop, for the baseline and for any weighting, on any number of devices."""

import logging
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np

from gamblerlab.data.dataset import Dataset
from gamblerlab.data.results.coco import write_detections
from gamblerlab.data.results.detections import Detections
from gamblerlab.detector.d2 import Detectron2RetinaNet
from gamblerlab.errors import Interrupted
from gamblerlab.evaluation.matching import match
from gamblerlab.evaluation.scores import Evaluation, score
from gamblerlab.files import write_json
from gamblerlab.progress import progress_bar
from gamblerlab.runs.folder import Record, RunFolder
from gamblerlab.runs.settings import Settings
from gamblerlab.training.checkpoints import prune, save_checkpoint
from gamblerlab.training.data import TrainingData
from gamblerlab.training.detection import detect
from gamblerlab.training.draws import training_draws
from gamblerlab.training.hardware import Hardware, room_for_images
from gamblerlab.training.loader import Batch, Examples, load_batches
from gamblerlab.training.logs import RunLog
from gamblerlab.training.lost_images import note_lost, refuse_many
from gamblerlab.training.samplers import Sampler
from gamblerlab.training.state import PHASES, Phase, TrainState
from gamblerlab.training.stopping import stop_requests
from gamblerlab.training.updates import update

log = logging.getLogger(__name__)


class Trainer:
    def __init__(
        self,
        run: RunFolder,
        record: Record,
        settings: Settings,
        data: TrainingData,
        state: TrainState,
        sampler: Sampler,
        hardware: Hardware,
    ) -> None:
        self.run, self.record, self.settings, self.data = run, record, settings, data
        self.state, self.hardware, self.world = state, hardware, hardware.world
        self.examples = Examples(data.files, settings.input, data.train, forgiving=True)
        self.lost: set[int] = set()  # of the training images
        if hardware.workers == 0:
            self.examples.images.keep(room_for_images())
        self.sampler = sampler
        state.distribute(self.world)

    @property
    def step(self) -> int:
        return self.state.updates["detector"]

    def train(self) -> Evaluation:
        updates, steps = sum(self.state.updates.values()), self.settings.schedule.steps
        run = self.run if self.world.is_main else None
        with ExitStack() as stack:
            run_log = stack.enter_context(closing(RunLog(run, updates, min(self.step, steps - 1))))
            streams = {phase: stack.enter_context(closing(self._stream(phase))) for phase in PHASES}
            self._loop(streams, run_log)
            data, found, evaluation = self._validate(run_log)
        if run:
            if isinstance(self.state.detector, Detectron2RetinaNet):
                self.state.detector.export(run.detectron2, self.settings, self.data.cap)
            run.start(self.settings, data.described_in(self.record))
            write_detections(run.results, found, data.val.image_ids, data.val.category_ids)
            write_json(run.evaluation, evaluation.to_json(), indent=2)
        return evaluation

    def _loop(self, streams: Mapping[Phase, Iterator[Batch]], run_log: RunLog) -> None:
        state, settings = self.state, self.settings
        steps, every = settings.schedule.steps, settings.validation.every
        bar = progress_bar("Training", steps, self.step, shown=self.world.is_main)
        with bar as advance, stop_requests() as stops:
            while self.step < steps:
                began = time.perf_counter()
                phase = state.next_phase(settings.gambler)
                batch = next(streams[phase])
                self._go_on_without(batch.lost)
                figures = update(state, phase, batch, settings, self.hardware)

                clock = {"step": state.updates[phase], "update": sum(state.updates.values())}
                seconds = round(time.perf_counter() - began, 5)
                run_log.log_update({"phase": phase, **clock, **figures, "seconds": seconds})
                stepped = phase == "detector"
                advance(int(stepped), f"{phase} loss {figures['loss']:.3f}")

                if stepped and every and self.step % every == 0 and self.step < steps:
                    self._validate(run_log)
                # A request to any process stops all after the same update.
                stop = max(self.world.share(stops[:1], self.hardware.device), default=0)
                due = self.step % settings.runtime.save_every == 0 or self.step == steps
                if stop or (stepped and due):
                    self._save(run_log)
                if stop:
                    self.world.leave()  # a launcher kills the rest once any process has exited
                    message = f"Stopped at step {self.step:,}, and saved. Continue with --resume."
                    raise Interrupted(message, stop)

    def _stream(self, phase: Phase) -> Generator[Batch, None, None]:
        """Each player has batches of its own, so the detector's are the same in every arm."""
        draws = training_draws(
            self.sampler,
            self.examples.frames,
            self.settings.schedule.batch_size,
            self.settings.seed,
            PHASES.index(phase),
            self.state.updates[phase],
        )
        return load_batches(self.examples, draws, self.hardware, self.world)

    def _go_on_without(self, own: list[int]) -> None:
        if lost := self.world.share(own, self.hardware.device):
            self.lost.update(lost)
            self._note_lost(self.data.train, self.lost, "training")

    def _note_lost(self, dataset: Dataset, lost: set[int], part: str) -> None:
        names = [dataset.files[at] for at in lost]
        refuse_many(names, len(dataset.files), part)
        before, self.record = self.record, note_lost(self.record, names)
        if self.world.is_main and self.record != before:
            self.run.start(self.settings, self.record)

    def _validate(self, run_log: RunLog) -> tuple[TrainingData, Detections, Evaluation]:
        """Also returns the data, less any validation images that could not be decoded."""
        data, detector = self.data, self.state.detector
        self.world.broadcast_buffers(detector)
        lost: set[int] = set()
        found = detect(
            detector,
            data.val_files,
            self.settings,
            self.hardware,
            data.cap,
            data.val_categories,
            lost=lost,
        )
        if lost:
            self._note_lost(data.val, lost, "validation")
            keep = ~np.isin(np.arange(len(data.val_files)), list(lost))
            data = data.select_validation(keep)
            found = replace(found, image=(np.cumsum(keep) - 1)[found.image])
        evaluation = score(match(data.val, found, data.protocol))
        run_log.log_validation({"step": self.step, **evaluation.summary})
        if evaluation.summary["AP"] is not None:
            log.info("Step %d: validation AP %.1f", self.step, evaluation.summary["AP"])
        return data, found, evaluation

    def _save(self, run_log: RunLog) -> None:
        if not self.world.is_main:
            return
        run_log.sync()
        path = self.run.checkpoint(self.step)
        save_checkpoint(path, self.state, self.settings, self.data.classes)
        prune(self.run, self.settings)
