"""What is bet on: each anchor's classification loss, in float32 whatever the logits are in."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

BACKGROUND = -1
IGNORED = -2
# Logits handled at once: few enough to stay in a CPU's cache, or enough to keep a GPU busy.
_CPU_CHUNK, _GPU_CHUNK = 1 << 18, 1 << 26


class ClassLoss(Protocol):
    """A loss that sums one term for each of an anchor's logits, times `scale`.

    `absent` is the term of a class that is not the anchor's. `present` is that of its own class,
    given a target such as its box's IoU.
    """

    @property
    def scale(self) -> float: ...

    def absent(self, x: Tensor) -> Tensor: ...

    def absent_slope(self, x: Tensor) -> Tensor: ...

    def present(self, x: Tensor, target: Tensor) -> Tensor: ...

    def present_slope(self, x: Tensor, target: Tensor) -> Tensor: ...


def softplus(x: Tensor) -> Tensor:
    """Exact to 1e-7. torch's own takes `log1p`, which on a CPU is ten times as slow as `log`."""
    return x.clamp(min=0).sub_(x.abs().sigmoid_().log_())


@dataclass(frozen=True)
class Focal:
    """Lin and others, 2017. `ratio` is the weight of a present class over that of an absent one."""

    scale: float
    ratio: float
    gamma: float

    def absent(self, x: Tensor) -> Tensor:
        return softplus(x).mul_(x.sigmoid().pow_(self.gamma))

    def absent_slope(self, x: Tensor) -> Tensor:
        p = x.sigmoid()
        return softplus(x).mul_(self.gamma).lerp_(p.new_ones(()), p).mul_(p.pow_(self.gamma))

    def present(self, x: Tensor, target: Tensor) -> Tensor:
        return self.ratio * self.absent(-x)

    def present_slope(self, x: Tensor, target: Tensor) -> Tensor:
        return -self.ratio * self.absent_slope(-x)


def anchor_losses(
    logits: Sequence[Tensor], labels: Tensor, alpha: float | None = 0.25, gamma: float = 2.0
) -> Tensor:
    """Each anchor's focal loss summed over classes, `(N, R)`; 0 where the anchor is ignored.

    Arguments are as in `Round`. With `alpha` None and `gamma` 0 this is plain cross-entropy.
    """
    present, absent = (1.0, 1.0) if alpha is None else (alpha, 1 - alpha)
    return summed_over_classes(Focal(absent, present / absent, gamma), logits, labels, labels >= 0)


def summed_over_classes(
    loss: ClassLoss, logits: Sequence[Tensor], labels: Tensor, targets: Tensor
) -> Tensor:
    """Any such loss for each anchor. `targets` are `(N, R)`, and get no gradient."""
    losses = [_Sum.apply(*level, loss) for level in by_level(logits, labels, targets)]
    return torch.cat([each.view(len(labels), -1) for each in losses], dim=1) * (labels != IGNORED)


def by_level(logits: Sequence[Tensor], *columns: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Each level's logits as `(rows, K)`, with its part of each `(N, R)` column as `(rows,)`."""
    classes = sum(level[0].numel() for level in logits) // columns[0].shape[1]
    sizes = [level[0].numel() // classes for level in logits]
    for level, *own in zip(logits, *(each.split(sizes, dim=1) for each in columns), strict=True):
        yield level.permute(0, 2, 3, 1).reshape(-1, classes), *(each.flatten() for each in own)


class _Sum(torch.autograd.Function):
    """`(rows, K)` logits, and `(rows,)` labels and targets, to `(rows,)` losses.

    At 1,230 classes a batch's logits fill gigabytes. Nothing else of their size is kept: there is
    no one-hot target, and the backward pass recomputes what it needs.
    """

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, labels: Tensor, targets: Tensor, loss: ClassLoss
    ) -> Tensor:
        ctx.save_for_backward(logits, labels, targets)
        ctx.loss = loss
        losses = logits.new_empty(len(logits), dtype=_working_type(logits))
        for rows, own in terms(loss.absent, loss.present, logits, labels, targets):
            torch.sum(own, dim=1, out=losses[rows])
        return losses.mul_(loss.scale)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        (logits, labels, targets), loss = ctx.saved_tensors, ctx.loss
        gradient = torch.empty_like(logits)
        scale = (upstream * loss.scale)[:, None]
        for rows, slopes in terms(loss.absent_slope, loss.present_slope, logits, labels, targets):
            gradient[rows] = slopes.mul_(scale[rows])
        return gradient, None, None, None


def _working_type(logits: Tensor) -> torch.dtype:
    return torch.promote_types(logits.dtype, torch.float32)


def terms(
    absent: Callable[[Tensor], Tensor],
    present: Callable[[Tensor, Tensor], Tensor],
    logits: Tensor,
    labels: Tensor,
    targets: Tensor,
) -> Iterator[tuple[slice, Tensor]]:
    """In chunks of rows: `absent` of each logit, but `present` at a row's class."""
    working = _working_type(logits)
    column = labels.clamp(min=0)[:, None]
    x = logits.gather(1, column).to(working)
    own = torch.where(labels[:, None] >= 0, present(x, targets[:, None]), absent(x))
    step = max(1, (_CPU_CHUNK if logits.is_cpu else _GPU_CHUNK) // logits.shape[1])
    for start in range(0, len(logits), step):
        rows = slice(start, start + step)
        yield rows, absent(logits[rows].to(working)).scatter_(1, column[rows], own[rows])
