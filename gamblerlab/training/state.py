"""All that changes in training: the networks, their optimisers and whose turn it is."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import nn

from gamblerlab.detector.d2 import Detectron2RetinaNet
from gamblerlab.detector.interface import Detector
from gamblerlab.detector.retinanet import RetinaNet
from gamblerlab.runs.settings import DetectorSettings, GamblerSettings, ScheduleSettings, Settings
from gamblerlab.training.distributed import World
from gamblerlab.training.hardware import Hardware
from gamblerlab.training.method import Method, OwnParts, make_method
from gamblerlab.training.muon import Muon, hidden_weights

Phase = Literal["detector", "gambler"]
PHASES: tuple[Phase, Phase] = ("detector", "gambler")


@dataclass
class TrainState:
    detector: Detector
    learner: nn.Module  # the detector, wrapped for several devices
    method: Method
    optimizers: dict[Phase, torch.optim.Optimizer]
    scalers: dict[Phase, torch.amp.GradScaler]  # one for each optimiser
    updates: dict[Phase, int]  # each player's own

    @property
    def modules(self) -> dict[str, nn.Module]:
        """What a checkpoint holds, by the prefix of the tensors' names."""
        return {"detector": self.detector, **self.method.modules}

    @property
    def turns(self) -> dict[Phase, dict[Phase, nn.Module]]:
        """Who learns in each kind of update."""
        weighting = self.method.weighting
        turns: dict[Phase, dict[Phase, nn.Module]] = {"detector": {"detector": self.learner}}
        if weighting and weighting.learns == "own updates":
            turns["gambler"] = {"gambler": weighting.learner}
        elif weighting and weighting.learns == "with the detector":
            turns["detector"]["gambler"] = weighting.learner
        return turns

    def next_phase(self, turns: GamblerSettings) -> Phase:
        cycle = self.updates["detector"] // turns.detector_updates
        owed = self.updates["gambler"] < (cycle + 1) * turns.gambler_updates
        return "gambler" if owed and "gambler" in self.turns else "detector"

    def distribute(self, world: World) -> None:
        self.learner = world.data_parallel(self.detector)
        if (weighting := self.method.weighting) and weighting.parameters:
            weighting.learner = world.data_parallel(weighting.network)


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


def make_state(
    settings: Settings, classes: int, hardware: Hardware, own: OwnParts | None = None
) -> TrainState:
    seed_torch(settings.seed, "detector", 0)
    detector = hardware.place(make_detector(settings.detector, classes))
    optimizers: dict[Phase, torch.optim.Optimizer] = {
        "detector": _detector_optimizer(detector, settings.schedule)
    }
    seed_torch(settings.seed, "gambler", 0)
    method = make_method(settings, classes, detector.anchors_per_cell, hardware, own or {})
    if method.weighting and method.weighting.parameters:
        group = {"params": method.weighting.parameters, "factor": 1.0}
        optimizers["gambler"] = torch.optim.Adam([group], fused=True)
    scalers = {phase: hardware.grad_scaler() for phase in optimizers}
    return TrainState(detector, detector, method, optimizers, scalers, dict.fromkeys(PHASES, 0))


def _detector_optimizer(detector: Detector, schedule: ScheduleSettings) -> torch.optim.Optimizer:
    outputs = [detector.get_submodule(detector.class_layer), detector.box_head()[-1]]
    hidden = hidden_weights(detector, outputs) if schedule.optimizer == "muon" else set()
    groups: dict[tuple[float, float, bool], list[nn.Parameter]] = {}
    for name, parameter in detector.named_parameters():
        if parameter.requires_grad:
            in_backbone = name.startswith(("backbone.", "model.backbone.bottom_up."))
            # AdamW spares biases and norms by custom; the thesis's SGD decays all that learns.
            spared = schedule.optimizer != "sgd" and parameter.ndim == 1
            factor = schedule.backbone_factor if in_backbone else 1.0
            key = factor, 0 if spared else schedule.weight_decay, parameter in hidden
            groups.setdefault(key, []).append(parameter)
    listed = [
        {"params": parameters, "factor": factor, "weight_decay": decay, "hidden": is_hidden}
        for (factor, decay, is_hidden), parameters in groups.items()
    ]
    if schedule.optimizer == "sgd":
        return torch.optim.SGD(listed, momentum=schedule.momentum, fused=True)
    kind = Muon if hidden else torch.optim.AdamW
    return kind(listed, betas=(schedule.momentum, 0.999), fused=True)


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
