"""The detector's update and the Gambler's."""

import math
from contextlib import ExitStack
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gamblerlab.detector.anchors import label_anchors
from gamblerlab.detector.losses import box_losses
from gamblerlab.errors import DivergenceError, InputError
from gamblerlab.gambler import Round, anchor_losses, frozen, winnings
from gamblerlab.gambler.tipster import Tipster, tip_loss, trust
from gamblerlab.gambler.yardsticks import foreground_bet
from gamblerlab.runs.settings import Settings
from gamblerlab.training.hardware import Hardware
from gamblerlab.training.loader import Batch
from gamblerlab.training.players import Phase, Players, learning_rate, seed_torch

Figures = dict[str, Tensor]  # one hand's parts of the batch's figures
_MINIMISED = ("loss", "tip_loss")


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
    """Box loss + focal loss + lambda * winnings, against a frozen Gambler.

    A tipster adds no winnings: it weights the focal loss, and has a loss of its own.
    """
    with hardware.autocast():
        predictions = players.learners["detector"](hand.images)
    focal = anchor_losses(predictions.logits, hand.labels, settings.loss.alpha, settings.loss.gamma)
    box = box_losses(predictions, hand.labels, hand.boxes, settings.loss.box)
    figures = {"class_loss": focal.sum() / hand.foreground, "box_loss": box.sum() / hand.foreground}
    boxing, rules = settings.loss.box_weight * figures["box_loss"], settings.gambler
    if players.weighting is None:
        return {"loss": figures["class_loss"] + boxing, **figures}

    if isinstance(players.weighting, Tipster):
        with hardware.autocast():
            seen = hand.images, predictions.logits, predictions.offsets, hand.labels
            tips = players.learners["gambler"](*seen)
        trusted = trust(tips, hand.labels, hand.boxes, rules.sharpness) * focal
        figures["tip_loss"] = tip_loss(tips, box) / hand.foreground
        return {"loss": trusted.sum() / hand.foreground + boxing, **figures}

    losses = focal if rules.loss == "focal" else _stakes(predictions.logits, hand, settings)
    game = Round(hand.images, predictions.logits, hand.labels, losses)
    with frozen(players.weighting):
        weights = _bets(
            players.weighting, game.detach() if rules.flow == "loss" else game, hardware
        )
    won = hand.share * winnings(weights, losses.detach() if rules.flow == "bets" else losses)
    loss = figures["class_loss"] + boxing + rules.lambda_ * won
    return {"loss": loss, **figures, "winnings": won}


def gambler_objective(
    players: Players, hand: Hand, settings: Settings, hardware: Hardware
) -> Figures:
    """Minus the winnings, against a frozen detector."""
    game = frozen_round(players, hand, settings, hardware)
    weights = _bets(players.learners["gambler"], game, hardware)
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


def _bets(weighting: nn.Module, game: Round, hardware: Hardware) -> Tensor:
    with hardware.autocast():
        weights = weighting(game)
    # Any other shape might broadcast against the losses, and train on nonsense.
    if not isinstance(weights, Tensor) or weights.shape != game.losses.shape:
        given = tuple(weights.shape) if isinstance(weights, Tensor) else type(weights).__name__
        raise InputError(
            "A weighting must return a tensor with a weight for each image and anchor, here "
            f"{tuple(game.losses.shape)}, but this one gave {given}."
        )
    return weights


def _stakes(logits: list[Tensor], hand: Hand, settings: Settings) -> Tensor:
    if settings.gambler.loss == "focal":
        return anchor_losses(logits, hand.labels, settings.loss.alpha, settings.loss.gamma)
    return anchor_losses(logits, hand.labels, None, 0)


def update(
    players: Players, phase: Phase, batch: Batch, settings: Settings, hardware: Hardware
) -> dict[str, float]:
    """Move the players whose turn it is by one step, and return the figures to log."""
    team, movers = hardware.team, players.turns[phase]
    seed_torch(settings.seed, phase, players.updates[phase] + 1, team.rank)
    objective = detector_objective if phase == "detector" else gambler_objective
    hands, parts = deal(players, batch, settings, hardware), []
    for hand in hands:
        with ExitStack() as stack:
            for mover in movers if team.size > 1 and hand is not hands[-1] else ():
                stack.enter_context(players.learners[mover].no_sync())  # type: ignore[operator]
            figures = objective(players, hand, settings, hardware)
            # DDP averages what should add up.
            torch.autograd.backward(
                [team.size * figures[name] for name in _MINIMISED if name in figures]
            )
        parts.append(torch.stack(list(figures.values())).detach())

    norms = torch.stack([_clip(players, mover, settings) for mover in movers])
    totals = torch.cat([team.total(torch.stack(parts).sum(dim=0)), norms]).tolist()
    values = dict(zip([*figures, "gradient_norm"], totals, strict=False))
    if not all(map(math.isfinite, totals)):
        raise DivergenceError(
            f"Training diverged in {phase} update {players.updates[phase] + 1:,}: the loss is "
            f"{values['loss']:g} and its gradient's norm {values['gradient_norm']:g}. Lower "
            "schedule.rate, gambler.rate or gambler.lambda, or raise schedule.warmup. "
            "Any checkpoints already saved are kept."
        )

    rates = {mover: learning_rate(settings, mover, players.updates["detector"]) for mover in movers}
    for mover, rate in rates.items():
        optimizer = players.optimizers[mover]
        for group in optimizer.param_groups:
            group["lr"] = rate * group["factor"]
        optimizer.step()
        optimizer.zero_grad()
    players.updates[phase] += 1
    if values.get("uniform_winnings"):
        values["multiple"] = values["winnings"] / values["uniform_winnings"]
        values["foreground_multiple"] = values["foreground_winnings"] / values["uniform_winnings"]
    return values | {"rate": rates[phase]}


def _clip(players: Players, mover: Phase, settings: Settings) -> Tensor:
    """The norm of a player's gradient. Only the detector's is then limited."""
    groups = players.optimizers[mover].param_groups
    parameters = [parameter for group in groups for parameter in group["params"]]
    limit = settings.schedule.clip_norm if mover == "detector" else math.inf
    return torch.nn.utils.clip_grad_norm_(parameters, limit, foreach=True)
