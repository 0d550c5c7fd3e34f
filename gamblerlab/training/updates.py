"""The detector's update and the Gambler's."""

import math
from contextlib import ExitStack
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gamblerlab.errors import DivergenceError
from gamblerlab.gambler import frozen
from gamblerlab.runs.settings import Settings
from gamblerlab.training.assigners import Assignment, Targets
from gamblerlab.training.hardware import Hardware
from gamblerlab.training.loader import Batch
from gamblerlab.training.state import Phase, TrainState, learning_rate, seed_torch
from gamblerlab.training.weightings import Figures, Scored

MIN_LOSS_SCALE = 2.0**-8  # 24 halvings from the start: what overflows here is no matter of scale


@dataclass(frozen=True)
class MicroBatch:
    """The images of one forward pass: all of a batch, or a part of it."""

    images: Tensor  # (N, 3, H, W), centred
    targets: list[Targets]
    assignment: Assignment
    share: float  # of the whole batch's images
    normaliser: Tensor  # of the whole batch, over all passes and processes


@dataclass(frozen=True)
class Objective:
    losses: list[Tensor]  # one for each player that learns
    figures: Figures
    observed: Tensor | None = None  # by the criterion, in a detector update


def micro_batches(
    state: TrainState, batch: Batch, settings: Settings, hardware: Hardware
) -> list[MicroBatch]:
    images, targets = state.detector.centre(batch.pixels, batch.sizes), batch.targets
    with torch.no_grad():
        assignment = state.method.assigner(state.detector.anchors(images), targets)
    foreground = hardware.world.all_reduce((assignment.labels >= 0).sum())
    normaliser = state.method.criterion.normaliser(foreground)
    size = settings.runtime.images_per_pass or len(images)
    return [
        MicroBatch(
            images[rows],
            targets[rows],
            assignment[rows],
            len(images[rows]) / batch.whole,
            normaliser,
        )
        for rows in (slice(start, start + size) for start in range(0, len(images), size))
    ]


def _score(
    state: TrainState, detector: nn.Module, part: MicroBatch, hardware: Hardware, *, boxes: bool
) -> Scored:
    """Run the detector and the criterion. The box head runs only if some part reads it."""
    assigner, criterion = state.method.assigner, state.method.criterion
    offsets: bool | Tensor = boxes or criterion.needs_offsets or assigner.needs_predictions
    if offsets and not state.method.reads_all_offsets:
        offsets = part.assignment.labels >= 0
    with hardware.autocast():
        predictions = detector(part.images, boxes=offsets)
    with torch.no_grad():
        assignment = assigner.revise(part.assignment, predictions, part.targets)
    return Scored(
        part.images,
        predictions,
        assignment,
        criterion.class_losses(predictions, assignment),
        criterion.box_losses(predictions, assignment) if boxes else None,
        part.normaliser,
        part.share,
    )


def score_frozen(state: TrainState, part: MicroBatch, hardware: Hardware) -> Scored:
    """What the weighting sees of a detector that does not learn."""
    assert state.method.weighting is not None
    boxes = state.method.weighting.needs_box_losses
    with torch.no_grad(), frozen(state.detector):
        return _score(state, state.detector, part, hardware, boxes=boxes)


def detector_objective(
    state: TrainState, part: MicroBatch, settings: Settings, hardware: Hardware
) -> Objective:
    """Class loss + box loss, as the weighting has them."""
    scored = _score(state, state.learner, part, hardware, boxes=True)
    assert scored.box_losses is not None
    weights = state.method.criterion.box_weights(scored.predictions, scored.assignment)
    figures = {
        "class_loss": scored.class_losses.sum() / scored.normaliser,
        "box_loss": (weights * scored.box_losses).sum() / scored.normaliser,
    }
    box_term = settings.loss.box_weight * figures["box_loss"]
    with torch.no_grad():
        observed = state.method.criterion.observe(scored.predictions, scored.assignment)
    if state.method.weighting is None:
        loss = figures["class_loss"] + box_term
        return Objective([loss], {"loss": loss, **figures}, observed)
    weighted = state.method.weighting.weigh(scored)
    loss = weighted.class_loss + box_term + weighted.added
    losses = [loss] if weighted.own_loss is None else [loss, weighted.own_loss]
    return Objective(losses, {"loss": loss, **figures, **weighted.figures}, observed)


def gambler_objective(
    state: TrainState, part: MicroBatch, settings: Settings, hardware: Hardware
) -> Objective:
    """The weighting's own loss, against a frozen detector."""
    assert state.method.weighting is not None
    figures = state.method.weighting.objective(score_frozen(state, part, hardware))
    return Objective([figures["loss"]], figures)


def update(
    state: TrainState, phase: Phase, batch: Batch, settings: Settings, hardware: Hardware
) -> dict[str, float]:
    """Move the players whose turn it is by one step, and return the figures to log.

    In float16 an update that overflows is skipped. It still counts, so that all arms and
    processes keep to the same batches and rates.
    """
    world, movers = hardware.world, state.turns[phase]
    seed_torch(settings.seed, phase, state.updates[phase] + 1, world.rank)
    objective_of = detector_objective if phase == "detector" else gambler_objective
    parts, logged, observed = micro_batches(state, batch, settings, hardware), [], []
    scalers = [state.scalers[mover] for mover in movers]
    scaling = hardware.precision == torch.float16
    buffers = [each for own in state.modules.values() if scaling for each in own.buffers()]
    statistics = [each.clone() for each in buffers]
    for part in parts:
        with ExitStack() as stack:
            if world.size > 1 and part is not parts[-1]:
                for learner in movers.values():
                    stack.enter_context(learner.no_sync())  # type: ignore[operator]
            objective = objective_of(state, part, settings, hardware)
            pairs = zip(scalers, objective.losses, strict=True)
            # DDP averages what should add up.
            torch.autograd.backward([scaler.scale(world.size * loss) for scaler, loss in pairs])
        logged.append(torch.stack(list(objective.figures.values())).detach())
        if objective.observed is not None:
            observed.append(objective.observed)

    norms = torch.stack([_clip(state, mover, settings) for mover in movers])
    totals = torch.cat([world.all_reduce(torch.stack(logged).sum(dim=0)), norms]).tolist()
    values = dict(zip([*objective.figures, "gradient_norm"], totals, strict=False))
    # Gradients and figures have been all-reduced, so every process decides alike.
    finite = all(map(math.isfinite, totals))
    scales = [scaler.get_scale() for scaler in scalers]
    if not finite and (not scaling or min(scales) <= MIN_LOSS_SCALE):
        narrow = (
            "Or float16 is too narrow for this network: try another precision. " if scaling else ""
        )
        raise DivergenceError(
            f"Training diverged in {phase} update {state.updates[phase] + 1:,}: the loss is "
            f"{values['loss']:g} and its gradient's norm {values['gradient_norm']:g}. Lower "
            "schedule.rate, gambler.rate or gambler.lambda, or raise schedule.warmup. "
            f"{narrow}Any checkpoints already saved are kept."
        )

    rates = {mover: learning_rate(settings, mover, state.updates["detector"]) for mover in movers}
    for mover, rate in rates.items():
        optimizer = state.optimizers[mover]
        for group in optimizer.param_groups:
            group["lr"] = rate * group["factor"]
        if finite:
            optimizer.step()
        optimizer.zero_grad()
    if finite and observed:
        state.method.criterion.remember(world.all_reduce(torch.stack(observed).sum(dim=0)))
    if scaling:
        values |= {"loss_scale": scales[0], "skipped": float(not finite)}
        losses_finite = all(map(math.isfinite, totals[: -len(movers)]))
        for scaler, scale in zip(scalers, scales, strict=True):
            scaler.update(None if losses_finite else scale / 2)  # it sees only gradients itself
        if not losses_finite:  # the forward pass overflowed, and batch norm has taken that in
            for buffer, before in zip(buffers, statistics, strict=True):
                buffer.copy_(before)
    state.updates[phase] += 1
    if values.get("uniform_winnings"):
        values["multiple"] = values["winnings"] / values["uniform_winnings"]
        values["foreground_multiple"] = values["foreground_winnings"] / values["uniform_winnings"]
    return values | {"rate": rates[phase]}


def _clip(state: TrainState, mover: Phase, settings: Settings) -> Tensor:
    """The norm of a player's gradient. Only the detector's is then limited."""
    state.scalers[mover].unscale_(state.optimizers[mover])
    groups = state.optimizers[mover].param_groups
    parameters = [parameter for group in groups for parameter in group["params"]]
    limit = settings.schedule.clip_norm if mover == "detector" else math.inf
    return torch.nn.utils.clip_grad_norm_(parameters, limit, foreach=True)
