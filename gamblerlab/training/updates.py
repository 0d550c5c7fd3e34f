"""The detector's update and the Gambler's."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from gamblerlab.detector.anchors import label_anchors
from gamblerlab.detector.losses import anchor_losses, box_loss
from gamblerlab.detector.retinanet import Predictions
from gamblerlab.errors import DivergenceError
from gamblerlab.gambler import Round, frozen, winnings
from gamblerlab.gambler.yardsticks import foreground_bet
from gamblerlab.runs.settings import Settings
from gamblerlab.training.hardware import Hardware
from gamblerlab.training.loader import Batch
from gamblerlab.training.players import Phase, Players, learning_rate, seed_torch

Figures = dict[str, Tensor]  # scalars; "loss" is the one to minimise


def detector_objective(
    players: Players, batch: Batch, settings: Settings, hardware: Hardware
) -> Figures:
    """Box loss + focal loss + lambda * winnings, against a frozen Gambler."""
    images = players.detector.centre(batch.pixels, batch.sizes)
    with hardware.autocast():
        predictions = players.detector(images)
    labels, boxes = _label(predictions, batch, settings)
    foreground = (labels >= 0).sum().clamp(min=1)
    focal = anchor_losses(predictions, labels, settings.loss.alpha, settings.loss.gamma)
    figures = {
        "class_loss": focal.sum() / foreground,
        "box_loss": box_loss(predictions, labels, boxes, settings.loss.box) / foreground,
    }
    loss = figures["class_loss"] + settings.loss.box_weight * figures["box_loss"]
    if players.weighting is None:
        return {"loss": loss, **figures}

    losses = focal if settings.gambler.loss == "focal" else _staked(predictions, labels, settings)
    game = Round(images, predictions.logits, labels, losses)
    if settings.gambler.flow == "loss":
        game = replace(game, logits=[each.detach() for each in game.logits], losses=losses.detach())
    elif settings.gambler.flow == "bets":
        losses = losses.detach()
    with frozen(players.weighting), hardware.autocast():
        weights = players.weighting(game)
    won = winnings(weights, losses)
    return {"loss": loss + settings.gambler.lambda_ * won, **figures, "winnings": won}


def deal(
    players: Players, batch: Batch, settings: Settings, hardware: Hardware
) -> tuple[Round, list[Tensor]]:
    """A frozen detector's round for the Gambler to bet on, and each level's anchors."""
    with torch.no_grad(), frozen(players.detector):
        images = players.detector.centre(batch.pixels, batch.sizes)
        with hardware.autocast():
            predictions = players.detector(images, boxes=False)
        labels, _ = _label(predictions, batch, settings)
        losses = _staked(predictions, labels, settings)
    return Round(images, predictions.logits, labels, losses), predictions.anchors


def gambler_objective(
    players: Players, batch: Batch, settings: Settings, hardware: Hardware
) -> Figures:
    """Minus the winnings, against a frozen detector."""
    assert players.weighting is not None
    game, _ = deal(players, batch, settings, hardware)
    with hardware.autocast():
        weights = players.weighting(game)
    won = winnings(weights, game.losses)
    uniform = winnings(torch.full_like(weights, 1 / weights.shape[1]), game.losses).clamp(min=1e-30)
    mask = winnings(foreground_bet(game.labels, settings.gambler.beta), game.losses)
    return {
        "loss": -won,
        "winnings": won,
        "multiple": won / uniform,
        "foreground_multiple": mask / uniform,
        "foreground_budget": 100 * (weights * (game.labels >= 0)).sum(dim=1).mean(),
    }


def _label(predictions: Predictions, batch: Batch, settings: Settings) -> tuple[Tensor, Tensor]:
    thresholds = settings.loss.foreground_iou, settings.loss.background_iou
    return label_anchors(torch.cat(predictions.anchors), batch.targets, *thresholds)


def _staked(predictions: Predictions, labels: Tensor, settings: Settings) -> Tensor:
    """The per-anchor loss that is bet on."""
    if settings.gambler.loss == "focal":
        return anchor_losses(predictions, labels, settings.loss.alpha, settings.loss.gamma)
    return anchor_losses(predictions, labels, None, 0)


def update(
    players: Players, phase: Phase, batch: Batch, settings: Settings, hardware: Hardware
) -> dict[str, float]:
    """Move one player by one step, and return the figures to log."""
    seed_torch(settings.seed, phase, players.updates[phase] + 1)
    objective = detector_objective if phase == "detector" else gambler_objective
    figures = objective(players, batch, settings, hardware)
    figures["loss"].backward()

    optimizer = players.optimizers[phase]
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    limit = settings.schedule.clip_norm if phase == "detector" else math.inf
    figures["gradient_norm"] = torch.nn.utils.clip_grad_norm_(parameters, limit, foreach=True)
    values = dict(zip(figures, torch.stack(list(figures.values())).tolist(), strict=True))
    if not all(map(math.isfinite, values.values())):
        raise DivergenceError(
            f"Training diverged in {phase} update {players.updates[phase] + 1:,}: the loss is "
            f"{values['loss']:g} and its gradient's norm {values['gradient_norm']:g}. Lower "
            "schedule.rate, gambler.rate or gambler.lambda, or raise schedule.warmup. "
            "Any checkpoints already saved are kept."
        )

    rate = learning_rate(settings, phase, players.updates["detector"])
    for group in optimizer.param_groups:
        group["lr"] = rate * group["factor"]
    optimizer.step()
    optimizer.zero_grad()
    players.updates[phase] += 1
    return values | {"rate": rate}
