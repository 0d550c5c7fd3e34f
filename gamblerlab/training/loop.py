"""The one training loop, for the baseline and for any weighting."""

import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from gamblerlab.data.results import Detections, write_detections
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
        self.players, self.hardware = players, hardware
        self.examples = Examples(material.files, settings.input, material.train)
        if hardware.workers == 0:
            self.examples.keep_in_memory()

    @property
    def step(self) -> int:
        return self.players.updates["detector"]

    def train(self) -> Evaluation:
        updates, steps = self.players.updates, self.settings.schedule.steps
        with closing(
            Journal(self.run, sum(updates.values()), min(self.step, steps - 1))
        ) as journal:
            self._loop(journal)
            found, evaluation = self._validate(journal)
        val = self.material.val
        write_detections(self.run.results, found, val.image_ids, val.category_ids)
        write_json(self.run.evaluation, evaluation.to_json(), indent=2)
        return evaluation

    def _loop(self, journal: Journal) -> None:
        players, settings = self.players, self.settings
        steps, every = settings.schedule.steps, settings.validation.every
        streams = {phase: self._stream(phase) for phase in players.optimizers}
        with progress_bar("Training", steps, self.step) as advance, _stop_requests() as stops:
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
                due = self.step % settings.runtime.save_every == 0 or self.step == steps
                if stops or (stepped and due):
                    self._save(journal)
                if stops:
                    message = f"Stopped at step {self.step:,}, and saved. Continue with --resume."
                    raise Interrupted(message, stops[0])

    def _stream(self, phase: Phase) -> Iterator[Batch]:
        """Each player has batches of its own, so the detector's are the same in every arm."""
        draws = training_draws(
            self.examples.frames,
            self.settings.schedule.batch_size,
            self.settings.seed,
            PHASES.index(phase),
            self.players.updates[phase],
        )
        return load_batches(self.examples, draws, self.hardware)

    def _validate(self, journal: Journal) -> tuple[Detections, Evaluation]:
        material = self.material
        found = detect(
            self.players.detector,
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
        journal.sync()
        path = self.run.checkpoint(self.step)
        save_checkpoint(path, self.players, self.settings, self.material.classes)
        for old in self.run.checkpoints()[: -self.settings.runtime.keep]:
            old.unlink()


@contextmanager
def _stop_requests() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM, so that the update in hand can finish. A second one stops it."""
    stops: list[int] = []

    def note(number: int, frame: object) -> None:
        if stops:
            raise Interrupted("Stopped. Continue from the last checkpoint with --resume.", number)
        stops.append(number)

    main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield stops
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
