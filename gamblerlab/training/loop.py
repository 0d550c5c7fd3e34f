"""The one training loop, for the baseline and for any weighting, on any number of devices."""

import logging
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing

import torch

from gamblerlab.data.results import Detections, write_detections
from gamblerlab.detector.d2 import Detectron2RetinaNet
from gamblerlab.errors import Interrupted
from gamblerlab.evaluation.matching import match
from gamblerlab.evaluation.scores import Evaluation, score
from gamblerlab.files import write_json
from gamblerlab.progress import progress_bar
from gamblerlab.runs.folder import RunFolder
from gamblerlab.runs.settings import Settings
from gamblerlab.training.checkpoints import save_checkpoint
from gamblerlab.training.hardware import Hardware
from gamblerlab.training.inference import detect
from gamblerlab.training.journal import Journal
from gamblerlab.training.loader import Batch, Examples, load_batches, training_draws
from gamblerlab.training.material import Material
from gamblerlab.training.players import PHASES, Phase, Players
from gamblerlab.training.stopping import stop_requests
from gamblerlab.training.updates import update

log = logging.getLogger(__name__)


class Trainer:
    def __init__(
        self,
        run: RunFolder,
        settings: Settings,
        material: Material,
        players: Players,
        hardware: Hardware,
    ) -> None:
        self.run, self.settings, self.material = run, settings, material
        self.players, self.hardware, self.team = players, hardware, hardware.team
        self.examples = Examples(material.files, settings.input, material.train)
        if hardware.workers == 0:
            self.examples.keep_in_memory()
        players.learners = {
            phase: self.team.averaging(own) for phase, own in players.learners.items()
        }

    @property
    def step(self) -> int:
        return self.players.updates["detector"]

    def train(self) -> Evaluation:
        updates, steps = sum(self.players.updates.values()), self.settings.schedule.steps
        run = self.run if self.team.leads else None
        with ExitStack() as stack:
            journal = stack.enter_context(closing(Journal(run, updates, min(self.step, steps - 1))))
            streams = {phase: stack.enter_context(closing(self._stream(phase))) for phase in PHASES}
            self._loop(streams, journal)
            found, evaluation = self._validate(journal)
        if run:
            if isinstance(self.players.detector, Detectron2RetinaNet):
                self.players.detector.export(run.detectron2, self.settings, self.material.cap)
            val = self.material.val
            write_detections(run.results, found, val.image_ids, val.category_ids)
            write_json(run.evaluation, evaluation.to_json(), indent=2)
        return evaluation

    def _loop(self, streams: Mapping[Phase, Iterator[Batch]], journal: Journal) -> None:
        players, settings = self.players, self.settings
        steps, every = settings.schedule.steps, settings.validation.every
        bar = progress_bar("Training", steps, self.step, shown=self.team.leads)
        with bar as advance, stop_requests() as stops:
            while self.step < steps:
                began = time.perf_counter()
                phase = players.next_phase(settings.gambler)
                batch = next(streams[phase])
                figures = update(players, phase, batch, settings, self.hardware)

                clock = {"step": players.updates[phase], "update": sum(players.updates.values())}
                seconds = round(time.perf_counter() - began, 5)
                journal.log_update({"phase": phase, **clock, **figures, "seconds": seconds})
                stepped = phase == "detector"
                advance(stepped, f"{phase} loss {figures['loss']:.3f}")

                if stepped and every and self.step % every == 0 and self.step < steps:
                    self._validate(journal)
                stop = self._agreed(stops)
                due = self.step % settings.runtime.save_every == 0 or self.step == steps
                if stop or (stepped and due):
                    self._save(journal)
                if stop:
                    self.team.gather(None)  # a launcher kills the rest once any process has left
                    message = f"Stopped at step {self.step:,}, and saved. Continue with --resume."
                    raise Interrupted(message, stop)

    def _stream(self, phase: Phase) -> Generator[Batch, None, None]:
        """Each player has batches of its own, so the detector's are the same in every arm."""
        draws = training_draws(
            self.examples.frames,
            self.settings.schedule.batch_size,
            self.settings.seed,
            PHASES.index(phase),
            self.players.updates[phase],
        )
        return load_batches(self.examples, draws, self.hardware, self.team)

    def _agreed(self, stops: list[int]) -> int:
        """The signal to stop on, or 0. A request to any process stops all after the same update."""
        own = stops[0] if stops else 0
        if self.team.size > 1 and self.team.total(torch.tensor(own, device=self.hardware.device)):
            return max(self.team.gather(own))
        return own

    def _validate(self, journal: Journal) -> tuple[Detections, Evaluation]:
        material, detector = self.material, self.players.detector
        self.team.follow_leader(detector)
        found = detect(
            detector,
            material.val_files,
            self.settings,
            self.hardware,
            material.cap,
            material.val_categories,
        )
        evaluation = score(match(material.val, found, material.protocol))
        journal.log_validation({"step": self.step, **evaluation.summary})
        if evaluation.summary["AP"] is not None:
            log.info("Step %d: validation AP %.1f", self.step, evaluation.summary["AP"])
        return found, evaluation

    def _save(self, journal: Journal) -> None:
        if not self.team.leads:
            return
        journal.sync()
        path = self.run.checkpoint(self.step)
        save_checkpoint(path, self.players, self.settings, self.material.classes)
        for old in self.run.checkpoints()[: -self.settings.runtime.keep]:
            old.unlink()
