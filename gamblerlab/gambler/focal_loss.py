"""What is bet on: each anchor's classification loss, in float32 whatever the logits are in."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

BACKGROUND = -1
IGNORED = -2
# Logits handled at once: few enough to stay in a CPU's cache, or enough to keep a GPU busy.
_CPU_CHUNK, _GPU_CHUNK = 1 << 18, 1 << 26


def anchor_losses(
    logits: Sequence[Tensor], labels: Tensor, alpha: float | None = 0.25, gamma: float = 2.0
) -> Tensor:
    """Each anchor's focal loss summed over classes, `(N, R)`; 0 where the anchor is ignored.

    Arguments are as in `Round`. With `alpha` None and `gamma` 0 this is plain cross-entropy.
    """
    weights = (1.0, 1.0) if alpha is None else (alpha, 1 - alpha)
    classes = sum(level[0].numel() for level in logits) // labels.shape[1]
    parts = labels.split([level[0].numel() // classes for level in logits], dim=1)
    losses = [
        _FocalLoss.apply(
            level.permute(0, 2, 3, 1).reshape(-1, classes), own.flatten(), weights, gamma
        )
        for level, own in zip(logits, parts, strict=True)
    ]
    return torch.cat([each.view(len(labels), -1) for each in losses], dim=1) * (labels != IGNORED)


def _softplus(x: Tensor) -> Tensor:
    """Exact to 1e-7. torch's own takes `log1p`, which on a CPU is ten times as slow as `log`."""
    return x.clamp(min=0).sub_(x.abs().sigmoid_().log_())


def _miss(x: Tensor, gamma: float) -> Tensor:
    """The loss of logit `x` for an absent class. That of a present class is `_miss(-x)`."""
    return _softplus(x).mul_(x.sigmoid().pow_(gamma))


def _miss_slope(x: Tensor, gamma: float) -> Tensor:
    p = x.sigmoid()
    return _softplus(x).mul_(gamma).lerp_(p.new_ones(()), p).mul_(p.pow_(gamma))


class _FocalLoss(torch.autograd.Function):
    """`(rows, K)` logits and `(rows,)` labels to `(rows,)` losses.

    At 1,230 classes a batch's logits fill gigabytes. Nothing else of their size is kept: there is
    no one-hot target, and the backward pass recomputes what it needs.
    """

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, labels: Tensor, weights: tuple[float, float], gamma: float
    ) -> Tensor:
        ctx.save_for_backward(logits, labels)
        ctx.weights, ctx.gamma = weights, gamma
        losses = logits.new_empty(len(logits), dtype=_working_type(logits))
        for rows, terms in _terms(_miss, logits, labels, weights[0] / weights[1], gamma):
            torch.sum(terms, dim=1, out=losses[rows])
        return losses.mul_(weights[1])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        logits, labels = ctx.saved_tensors
        present, absent = ctx.weights
        gradient = torch.empty_like(logits)
        scale = (upstream * absent)[:, None]
        for rows, slopes in _terms(_miss_slope, logits, labels, -present / absent, ctx.gamma):
            gradient[rows] = slopes.mul_(scale[rows])
        return gradient, None, None, None


def _working_type(logits: Tensor) -> torch.dtype:
    return torch.promote_types(logits.dtype, torch.float32)


def _terms(
    term: Callable[[Tensor, float], Tensor],
    logits: Tensor,
    labels: Tensor,
    own_weight: float,
    gamma: float,
) -> Iterator[tuple[slice, Tensor]]:
    """In chunks of rows: `term(x)` of each logit, but `own_weight * term(-x)` at a row's class."""
    working = _working_type(logits)
    column = labels.clamp(min=0)[:, None]
    x = logits.gather(1, column).to(working)
    own = torch.where(labels[:, None] >= 0, own_weight * term(-x, gamma), term(x, gamma))
    step = max(1, (_CPU_CHUNK if logits.is_cpu else _GPU_CHUNK) // logits.shape[1])
    for start in range(0, len(logits), step):
        rows = slice(start, start + step)
        yield rows, term(logits[rows].to(working), gamma).scatter_(1, column[rows], own[rows])
