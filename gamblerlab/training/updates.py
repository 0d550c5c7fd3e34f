"""The detector's update and the Gambler's."""

import math
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from gamblerlab.detector.anchors import label_anchors
from gamblerlab.detector.losses import box_loss
from gamblerlab.errors import DivergenceError
from gamblerlab.gambler import Round, anchor_losses, frozen, winnings
from gamblerlab.gambler.yardsticks import foreground_bet
from gamblerlab.runs.settings import Settings
from gamblerlab.training.hardware import Hardware
from gamblerlab.training.loader import Batch
from gamblerlab.training.players import Phase, Players, learning_rate, seed_torch

Figures = dict[str, Tensor]  # one hand's parts of the batch's figures; "loss" is minimised


@dataclass(frozen=True)
class Hand:
    """The images of one forward pass: all of a batch, or a part of it."""

    images: Tensor  # (N, 3, H, W), centred
    labels: Tensor  # (N, R)
    boxes: Tensor  # (N, R, 4), matched to the anchors
    share: float  # of the whole batch's images
    foreground: Tensor  # anchors in the whole batch, over all passes and processes


def deal(players: Players, batch: Batch, settings: Settings, hardware: Hardware) -> list[Hand]:
    images = players.detector.centre(batch.pixels, batch.sizes)
    anchors = torch.cat(players.detector.anchors(images))
    thresholds = settings.loss.foreground_iou, settings.loss.background_iou
    labels, boxes = label_anchors(anchors, batch.targets, *thresholds)
    foreground = hardware.team.total((labels >= 0).sum()).clamp(min=1)
    size = settings.runtime.images_per_pass or len(images)
    parts = zip(images.split(size), labels.split(size), boxes.split(size), strict=True)
    return [Hand(*part, len(part[0]) / batch.whole, foreground) for part in parts]


def detector_objective(
    players: Players, hand: Hand, settings: Settings, hardware: Hardware
) -> Figures:
    """Box loss + focal loss + lambda * winnings, against a frozen Gambler."""
    with hardware.autocast():
        predictions = players.learners["detector"](hand.images)
    focal = anchor_losses(predictions.logits, hand.labels, settings.loss.alpha, settings.loss.gamma)
    box = box_loss(predictions, hand.labels, hand.boxes, settings.loss.box)
    figures = {"class_loss": focal.sum() / hand.foreground, "box_loss": box / hand.foreground}
    loss = figures["class_loss"] + settings.loss.box_weight * figures["box_loss"]
    if players.weighting is None:
        return {"loss": loss, **figures}

    rules = settings.gambler
    losses = focal if rules.loss == "focal" else _stakes(predictions.logits, hand, settings)
    game = Round(hand.images, predictions.logits, hand.labels, losses)
    with frozen(players.weighting), hardware.autocast():
        weights = players.weighting(game.detach() if rules.flow == "loss" else game)
    won = hand.share * winnings(weights, losses.detach() if rules.flow == "bets" else losses)
    return {"loss": loss + rules.lambda_ * won, **figures, "winnings": won}


def gambler_objective(
    players: Players, hand: Hand, settings: Settings, hardware: Hardware
) -> Figures:
    """Minus the winnings, against a frozen detector."""
    game = frozen_round(players, hand, settings, hardware)
    with hardware.autocast():
        weights = players.learners["gambler"](game)
    won = winnings(weights, game.losses)
    figures = {
        "loss": -won,
        "winnings": won,
        "uniform_winnings": winnings(torch.full_like(weights, 1 / weights.shape[1]), game.losses),
        "foreground_winnings": winnings(
            foreground_bet(game.labels, settings.gambler.beta), game.losses
        ),
        "foreground_budget": 100 * (weights * (game.labels >= 0)).sum(dim=1).mean(),
    }
    return {name: hand.share * value for name, value in figures.items()}


def frozen_round(players: Players, hand: Hand, settings: Settings, hardware: Hardware) -> Round:
    with torch.no_grad(), frozen(players.detector):
        with hardware.autocast():
            logits = players.detector(hand.images, boxes=False).logits
        return Round(hand.images, logits, hand.labels, _stakes(logits, hand, settings))


def _stakes(logits: list[Tensor], hand: Hand, settings: Settings) -> Tensor:
    if settings.gambler.loss == "focal":
        return anchor_losses(logits, hand.labels, settings.loss.alpha, settings.loss.gamma)
    return anchor_losses(logits, hand.labels, None, 0)


def update(
    players: Players, phase: Phase, batch: Batch, settings: Settings, hardware: Hardware
) -> dict[str, float]:
    """Move one player by one step, and return the figures to log."""
    team = hardware.team
    seed_torch(settings.seed, phase, players.updates[phase] + 1, team.rank)
    objective = detector_objective if phase == "detector" else gambler_objective
    hands, parts = deal(players, batch, settings, hardware), []
    for hand in hands:
        alone = team.size > 1 and hand is not hands[-1]
        with players.learners[phase].no_sync() if alone else nullcontext():  # type: ignore[operator]
            figures = objective(players, hand, settings, hardware)
            (team.size * figures["loss"]).backward()  # DDP averages what should add up
        parts.append(torch.stack(list(figures.values())).detach())

    optimizer = players.optimizers[phase]
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    limit = settings.schedule.clip_norm if phase == "detector" else math.inf
    norm = torch.nn.utils.clip_grad_norm_(parameters, limit, foreach=True)
    totals = torch.cat([team.total(torch.stack(parts).sum(dim=0)), norm[None]])
    values = dict(zip([*figures, "gradient_norm"], totals.tolist(), strict=True))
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
    if values.get("uniform_winnings"):
        values["multiple"] = values["winnings"] / values["uniform_winnings"]
        values["foreground_multiple"] = values["foreground_winnings"] / values["uniform_winnings"]
    return values | {"rate": rate}
