"""RetinaNet's box loss. Its classification loss is `gamblerlab.gambler.anchor_losses`."""

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss
from torchvision.ops import generalized_box_iou_loss

from gamblerlab.detector.anchors import decode_boxes, encode_boxes
from gamblerlab.detector.interface import Predictions, per_anchor

SMOOTH_L1_BETA = 0.1


def _foreground(
    predictions: Predictions, labels: Tensor
) -> tuple[tuple[Tensor, ...], Tensor, Tensor]:
    """Where the foreground anchors are in `(N, R)`, their offsets, and the anchors themselves."""
    levels = zip(predictions.offsets, predictions.anchors, strict=True)
    offsets = torch.cat([per_anchor(level, anchors) for level, anchors in levels], dim=1)
    at = torch.nonzero(labels >= 0, as_tuple=True)
    anchors = torch.cat(predictions.anchors)[at[1]]
    return at, offsets[at].to(anchors.dtype), anchors


def box_losses(predictions: Predictions, labels: Tensor, boxes: Tensor, kind: str) -> Tensor:
    """Each anchor's box loss, `(N, R)`; 0 where the anchor is not foreground."""
    at, offsets, anchors = _foreground(predictions, labels)
    if kind == "giou":
        losses = generalized_box_iou_loss(decode_boxes(offsets, anchors), boxes[at])
    else:
        wanted = encode_boxes(boxes[at], anchors)
        losses = smooth_l1_loss(offsets, wanted, reduction="none", beta=SMOOTH_L1_BETA).sum(dim=1)
    return losses.new_zeros(labels.shape).index_put_(at, losses)


@torch.no_grad()
def box_ious(predictions: Predictions, labels: Tensor, boxes: Tensor) -> Tensor:
    """The IoU of each anchor's predicted box with its true one, likewise."""
    at, offsets, anchors = _foreground(predictions, labels)
    pair = torch.stack([decode_boxes(offsets, anchors), boxes[at]])
    shared = (pair[..., 2:].amin(dim=0) - pair[..., :2].amax(dim=0)).clamp(min=0).prod(dim=1)
    areas = (pair[..., 2:] - pair[..., :2]).prod(dim=2).sum(dim=0)
    return shared.new_zeros(labels.shape).index_put_(at, shared / (areas - shared))
