"""The two players of a run, their optimisers and whose turn it is."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import nn

from gamblerlab.detector.d2 import Detectron2RetinaNet
from gamblerlab.detector.interface import Detector
from gamblerlab.detector.retinanet import RetinaNet
from gamblerlab.gambler import Gambler
from gamblerlab.gambler.controls import OnForeground, OnLoss
from gamblerlab.gambler.tipster import Tipster
from gamblerlab.runs.settings import DetectorSettings, GamblerSettings, ScheduleSettings, Settings
from gamblerlab.training.hardware import Hardware
from gamblerlab.training.weightings import MakeWeighting

Phase = Literal["detector", "gambler"]
PHASES: tuple[Phase, Phase] = ("detector", "gambler")


@dataclass
class Players:
    """All that changes during training. `updates` counts each player's own."""

    detector: Detector
    weighting: nn.Module | None
    learners: dict[Phase, nn.Module]  # what each player runs in its own updates
    optimizers: dict[Phase, torch.optim.Optimizer]
    updates: dict[Phase, int]

    @property
    def turns(self) -> dict[Phase, list[Phase]]:
        """Who learns in each kind of update. A tipster does so within the detector's."""
        if isinstance(self.weighting, Tipster):
            return {"detector": list(PHASES)}
        return {phase: [phase] for phase in self.optimizers}

    def next_phase(self, turns: GamblerSettings) -> Phase:
        cycle = self.updates["detector"] // turns.detector_updates
        owed = self.updates["gambler"] < (cycle + 1) * turns.gambler_updates
        return "gambler" if owed and "gambler" in self.turns else "detector"


def seed_torch(seed: int, phase: Phase, update: int, rank: int = 0) -> None:
    """Give each update of each player a generator state of its own.

    Whatever one player draws (its start, dropout), the other's draws stay as they were, and a
    resumed run needs no saved generator.
    """
    state = np.random.SeedSequence([seed, PHASES.index(phase), update, rank]).generate_state(1)
    torch.manual_seed(int(state[0]))


def make_detector(settings: DetectorSettings, classes: int) -> Detector:
    if settings.detectron2:
        return Detectron2RetinaNet(settings.detectron2, classes)
    return RetinaNet(settings, classes)


def make_gambler(settings: GamblerSettings, classes: int, anchors: int) -> nn.Module:
    if settings.player == "foreground":
        return OnForeground(settings.beta)
    if settings.player == "loss":
        return OnLoss()
    return (Tipster if settings.player == "tipster" else Gambler)(
        classes,
        anchors,
        beta=settings.beta,
        image_mode=settings.image_mode,
        width=settings.width,
        input_width=settings.input_width,
        shared_input=settings.shared_input,
    )


def make_players(
    settings: Settings,
    classes: int,
    hardware: Hardware,
    make_weighting: MakeWeighting | None = None,
) -> Players:
    seed_torch(settings.seed, "detector", 0)
    detector = hardware.place(make_detector(settings.detector, classes))
    players = Players(
        detector,
        None,
        {"detector": detector},
        {"detector": _detector_optimizer(detector, settings.schedule)},
        dict.fromkeys(PHASES, 0),
    )
    if settings.gambler.enabled:
        seed_torch(settings.seed, "gambler", 0)
        shape = classes, detector.anchors_per_cell
        players.weighting = hardware.place(
            make_weighting(*shape) if make_weighting else make_gambler(settings.gambler, *shape)
        )
        if learning := [each for each in players.weighting.parameters() if each.requires_grad]:
            players.learners["gambler"] = players.weighting
            players.optimizers["gambler"] = torch.optim.Adam(
                [{"params": learning, "factor": 1.0}], fused=True
            )
    return players


def _detector_optimizer(detector: Detector, schedule: ScheduleSettings) -> torch.optim.Optimizer:
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in detector.named_parameters():
        if parameter.requires_grad:
            factor = (
                schedule.backbone_factor
                if name.startswith(("backbone.", "model.backbone.bottom_up."))
                else 1.0
            )
            # AdamW spares biases and norms by custom; the thesis's SGD decays all that learns.
            spared = schedule.optimizer == "adamw" and parameter.ndim == 1
            groups.setdefault((factor, 0 if spared else schedule.weight_decay), []).append(
                parameter
            )
    listed = [
        {"params": parameters, "factor": factor, "weight_decay": decay}
        for (factor, decay), parameters in groups.items()
    ]
    if schedule.optimizer == "sgd":
        return torch.optim.SGD(listed, momentum=schedule.momentum, fused=True)
    return torch.optim.AdamW(listed, betas=(schedule.momentum, 0.999), fused=True)


def learning_rate(settings: Settings, phase: Phase, step: int) -> float:
    """A player's rate after `step` detector updates. Only the detector warms up."""
    schedule = settings.schedule
    if schedule.decay == "cosine":
        decay = (1 + math.cos(math.pi * step / schedule.steps)) / 2
    else:
        decay = schedule.milestone_factor ** sum(step >= at for at in schedule.milestones)
    if phase == "gambler":
        return settings.gambler.rate * decay
    warmth = 0.001 + 0.999 * step / schedule.warmup if step < schedule.warmup else 1
    return schedule.rate * decay * warmth
