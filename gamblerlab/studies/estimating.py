"""How long a run will take on this machine, from timing a few of its updates."""

import math
import time
from contextlib import closing

from gamblerlab.runs.resolve import build, flatten
from gamblerlab.runs.settings import Settings
from gamblerlab.training.checkpoints import without_download
from gamblerlab.training.data import TrainingData
from gamblerlab.training.draws import training_draws
from gamblerlab.training.hardware import choose_hardware
from gamblerlab.training.loader import Examples, load_batches
from gamblerlab.training.samplers import Shuffle
from gamblerlab.training.state import Phase, make_state
from gamblerlab.training.updates import update

MAX_CPU_PIXELS = 1_500_000  # per timed batch; larger ones take longer in proportion
REPEATS = 4
_COSTLY = (
    "input.",
    "detector.",
    "runtime.",
    "schedule.batch_size",
    "gambler.enabled",
    "schedule.optimizer",
    "gambler.player",
    "gambler.width",
    "gambler.image_mode",
)


class Stopwatch:
    def __init__(self, data: TrainingData) -> None:
        self.data = data
        self.measured: dict[str, dict[Phase, float]] = {}

    def seconds(self, settings: Settings) -> float:
        """For a whole run, validation aside."""
        kind = repr([item for item in flatten(settings).items() if item[0].startswith(_COSTLY)])
        if kind not in self.measured:
            self.measured[kind] = self._measure(settings)
        steps, turns = settings.schedule.steps, settings.gambler
        counts = {
            "detector": steps,
            "gambler": math.ceil(steps / turns.detector_updates) * turns.gambler_updates,
        }
        return sum(counts[phase] * each for phase, each in self.measured[kind].items())

    def _measure(self, settings: Settings) -> dict[Phase, float]:
        # The weights are random and stay so; only the cost matters.
        still = {"schedule.rate": 0, "gambler.rate": 0, "gambler.lambda": 0}
        settings = without_download(build(flatten(settings) | still))
        hardware, size = choose_hardware(settings.runtime), settings.schedule.batch_size
        examples = Examples(self.data.files, settings.input, self.data.train)
        timed = size
        if hardware.device.type == "cpu":
            timed = min(size, max(1, MAX_CPU_PIXELS // math.prod(examples.frames[0])))
        draws = training_draws(Shuffle(len(examples.frames)), examples.frames, timed, 0, 0, 0)
        batches = load_batches(examples, draws, hardware)
        seconds: dict[Phase, float] = {}
        with hardware.own_randomness(), closing(batches):
            state = make_state(settings, len(self.data.classes.ids), hardware)
            for phase in list(state.turns) * REPEATS:
                began = time.perf_counter()
                update(state, phase, next(batches), settings, hardware)
                seconds[phase] = min(seconds.get(phase, math.inf), time.perf_counter() - began)
        return {phase: each * size / timed for phase, each in seconds.items()}
