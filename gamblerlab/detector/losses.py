"""RetinaNet's losses, in float32 whatever the precision of the network."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss, softplus
from torchvision.ops import generalized_box_iou_loss

from gamblerlab.detector.anchors import IGNORED, decode_boxes, encode_boxes
from gamblerlab.detector.retinanet import Predictions, per_anchor

SMOOTH_L1_BETA = 0.1
# Logits handled at once: few enough to stay in a CPU's cache, or enough to keep a GPU busy.
_CPU_CHUNK, _GPU_CHUNK = 1 << 18, 1 << 26


def anchor_losses(
    predictions: Predictions, labels: Tensor, alpha: float | None, gamma: float
) -> Tensor:
    """Each anchor's focal loss summed over classes, `(N, R)`; 0 where the anchor is ignored.

    With `alpha` None and `gamma` 0 this is plain cross-entropy.
    """
    weights = (1.0, 1.0) if alpha is None else (alpha, 1 - alpha)
    sizes = [len(anchors) for anchors in predictions.anchors]
    levels = zip(predictions.logits, predictions.anchors, labels.split(sizes, dim=1), strict=True)
    losses = [
        _FocalLoss.apply(per_anchor(logits, anchors).flatten(0, 1), own.flatten(), weights, gamma)
        for logits, anchors, own in levels
    ]
    return torch.cat([each.view(len(labels), -1) for each in losses], dim=1) * (labels != IGNORED)


def _miss(x: Tensor, gamma: float) -> Tensor:
    """The loss of logit `x` for an absent class. That of a present class is `_miss(-x)`."""
    return softplus(x).mul_(x.sigmoid().pow_(gamma))


def _miss_slope(x: Tensor, gamma: float) -> Tensor:
    p = x.sigmoid()
    return softplus(x).mul_(gamma).lerp_(p.new_ones(()), p).mul_(p.pow_(gamma))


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


def box_loss(predictions: Predictions, labels: Tensor, boxes: Tensor, kind: str) -> Tensor:
    """The box loss summed over the batch's foreground anchors."""
    levels = zip(predictions.offsets, predictions.anchors, strict=True)
    offsets = torch.cat([per_anchor(level, anchors) for level, anchors in levels], dim=1)
    image, anchor = torch.nonzero(labels >= 0, as_tuple=True)
    anchors = torch.cat(predictions.anchors)[anchor]
    offsets, boxes = offsets[image, anchor].to(anchors.dtype), boxes[image, anchor]
    if kind == "giou":
        return generalized_box_iou_loss(decode_boxes(offsets, anchors), boxes, reduction="sum")
    wanted = encode_boxes(boxes, anchors)
    return smooth_l1_loss(offsets, wanted, reduction="sum", beta=SMOOTH_L1_BETA)
