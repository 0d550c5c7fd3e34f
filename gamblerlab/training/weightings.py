"""Weightings act on the criterion's per-anchor losses, as an adversary or as an adviser."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from gamblerlab.detector.interface import Predictions
from gamblerlab.errors import InputError
from gamblerlab.gambler import Round, anchor_losses, frozen, winnings
from gamblerlab.gambler.reference_bets import foreground_bet
from gamblerlab.gambler.tipster import tip_loss, trust
from gamblerlab.runs.settings import GamblerSettings
from gamblerlab.training.assigners import Assignment
from gamblerlab.training.hardware import Hardware

Figures = dict[str, Tensor]  # one micro-batch's parts of the batch's figures
Schedule = Literal["never", "own updates", "with the detector"]


@dataclass(frozen=True)
class Scored:
    """One micro-batch, once the detector and the criterion have seen it."""

    images: Tensor  # (N, 3, H, W), centred
    predictions: Predictions
    assignment: Assignment
    class_losses: Tensor  # (N, R)
    box_losses: Tensor | None  # (N, R); not worked out where nothing reads them
    normaliser: Tensor
    share: float  # of the whole batch's images


@dataclass(frozen=True)
class Weighted:
    """What a weighting makes of a detector update."""

    class_loss: Tensor  # in place of the plain one
    added: Tensor | float  # to the detector's loss
    own_loss: Tensor | None  # if it learns with the detector
    figures: Figures


class Weighting(ABC):
    """`network` is saved in the checkpoint. `learner` is the same, wrapped for several devices."""

    needs_box_losses = False  # to bet

    def __init__(self, network: nn.Module, settings: GamblerSettings, hardware: Hardware) -> None:
        self.network = self.learner = hardware.place(network)
        self.settings, self.hardware = settings, hardware
        self.parameters = [each for each in network.parameters() if each.requires_grad]

    @property
    @abstractmethod
    def learns(self) -> Schedule: ...

    @abstractmethod
    def weigh(self, scored: Scored) -> Weighted: ...

    @abstractmethod
    def losses_at_stake(self, scored: Scored) -> Tensor:
        """`(N, R)`: what it bets on."""

    @abstractmethod
    def bets(self, scored: Scored) -> Tensor:
        """`(N, R)`: its share of the budget for each anchor."""

    def objective(self, scored: Scored) -> Figures:
        """The `loss` of an update of its own, and any figures to log."""
        raise NotImplementedError


class Adversary(Weighting):
    """The thesis's game, for any module that takes a `Round` and returns a weight per anchor."""

    @property
    def learns(self) -> Schedule:
        return "own updates" if self.parameters else "never"

    def weigh(self, scored: Scored) -> Weighted:
        """The detector's loss gains lambda times the winnings of a frozen Gambler."""
        game, flow = self._round(scored), self.settings.flow
        with frozen(self.network):
            weights = self._play(self.network, game.detach() if flow == "loss" else game)
        losses = game.losses.detach() if flow == "bets" else game.losses
        won = scored.share * winnings(weights, losses)
        plain = scored.class_losses.sum() / scored.normaliser
        return Weighted(plain, self.settings.lambda_ * won, None, {"winnings": won})

    def objective(self, scored: Scored) -> Figures:
        """Minus the winnings."""
        game = self._round(scored)
        weights = self._play(self.learner, game)
        won = winnings(weights, game.losses)
        uniform = torch.full_like(weights, 1 / weights.shape[1])
        on_foreground = foreground_bet(game.labels, self.settings.beta)
        figures = {
            "loss": -won,
            "winnings": won,
            "uniform_winnings": winnings(uniform, game.losses),
            "foreground_winnings": winnings(on_foreground, game.losses),
            "foreground_budget": 100 * (weights * (game.labels >= 0)).sum(dim=1).mean(),
        }
        return {name: scored.share * value for name, value in figures.items()}

    def losses_at_stake(self, scored: Scored) -> Tensor:
        if self.settings.loss == "cross-entropy":
            return anchor_losses(scored.predictions.logits, scored.assignment.labels, None, 0)
        return scored.class_losses

    def bets(self, scored: Scored) -> Tensor:
        return self._play(self.network, self._round(scored))

    def _round(self, scored: Scored) -> Round:
        logits, labels = scored.predictions.logits, scored.assignment.labels
        return Round(scored.images, logits, labels, self.losses_at_stake(scored))

    def _play(self, network: nn.Module, game: Round) -> Tensor:
        with self.hardware.autocast():
            weights = network(game)
        # Any other shape might broadcast against the losses, and train on nonsense.
        if not isinstance(weights, Tensor) or weights.shape != game.losses.shape:
            given = tuple(weights.shape) if isinstance(weights, Tensor) else type(weights).__name__
            raise InputError(
                "A weighting must return a tensor with a weight for each image and anchor, here "
                f"{tuple(game.losses.shape)}, but this one gave {given}."
            )
        return weights


class Adviser(Weighting):
    """Bets on the box losses, and the detector learns classes where those bets are low."""

    needs_box_losses = True

    @property
    def learns(self) -> Schedule:
        return "with the detector"

    def weigh(self, scored: Scored) -> Weighted:
        tips, assignment = self._tips(self.learner, scored), scored.assignment
        factors = trust(tips, assignment.labels, assignment.boxes, self.settings.sharpness)
        own = tip_loss(tips, self.losses_at_stake(scored)) / scored.normaliser
        weighted = (factors * scored.class_losses).sum() / scored.normaliser
        return Weighted(weighted, 0.0, own, {"tip_loss": own})

    def losses_at_stake(self, scored: Scored) -> Tensor:
        assert scored.box_losses is not None
        return scored.box_losses

    def bets(self, scored: Scored) -> Tensor:
        return self._tips(self.network, scored).exp() * (scored.assignment.labels >= 0)

    def _tips(self, network: nn.Module, scored: Scored) -> Tensor:
        found = scored.predictions
        with self.hardware.autocast():
            return network(scored.images, found.logits, found.offsets, scored.assignment.labels)
