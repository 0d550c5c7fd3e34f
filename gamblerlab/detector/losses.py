"""RetinaNet's box loss. Its classification loss is `gamblerlab.gambler.anchor_losses`."""

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss
from torchvision.ops import generalized_box_iou_loss

from gamblerlab.detector.anchors import decode_boxes, encode_boxes
from gamblerlab.detector.interface import Predictions, per_anchor

SMOOTH_L1_BETA = 0.1


def box_losses(predictions: Predictions, labels: Tensor, boxes: Tensor, kind: str) -> Tensor:
    """Each anchor's box loss, `(N, R)`; 0 where the anchor is not foreground."""
    levels = zip(predictions.offsets, predictions.anchors, strict=True)
    offsets = torch.cat([per_anchor(level, anchors) for level, anchors in levels], dim=1)
    image, anchor = torch.nonzero(labels >= 0, as_tuple=True)
    anchors = torch.cat(predictions.anchors)[anchor]
    offsets, boxes = offsets[image, anchor].to(anchors.dtype), boxes[image, anchor]
    if kind == "giou":
        losses = generalized_box_iou_loss(decode_boxes(offsets, anchors), boxes)
    else:
        wanted = encode_boxes(boxes, anchors)
        losses = smooth_l1_loss(offsets, wanted, reduction="none", beta=SMOOTH_L1_BETA).sum(dim=1)
    return losses.new_zeros(labels.shape).index_put_((image, anchor), losses)
