"""From the network's outputs to one image's detections."""

import math

import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_iou

from gamblerlab.detector.anchors import decode_boxes
from gamblerlab.detector.interface import Predictions, per_anchor

CANDIDATES_PER_LEVEL = 1000
NMS_IOU = 0.5
VOTING_IOU = 0.6
_PAIRS = 1 << 22  # of boxes, whose overlaps are held at once


def candidates_per_level(cap: int) -> int:
    """RetinaNet's 1,000, unless that could not fill the cap on detections."""
    return max(CANDIDATES_PER_LEVEL, 3 * cap)


def decode(
    predictions: Predictions, image: int, min_score: float, cap: int, *, voting: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """Boxes `(D, 4)` in the network's pixels, scores and classes, best first."""
    min_logit = math.log(min_score / (1 - min_score))
    found = []
    levels = zip(predictions.logits, predictions.offsets, predictions.anchors, strict=True)
    for level, offsets, anchors in levels:
        logits = per_anchor(level, anchors)[image]
        # Few anchors pass, so find those before looking at single classes.
        live = torch.nonzero(logits.amax(dim=1).float() > min_logit)[:, 0]
        candidates = logits[live].flatten().float()
        top, index = candidates.topk(min(len(candidates), candidates_per_level(cap)))
        top, index = top[top > min_logit], index[top > min_logit]
        anchor = live[index // logits.shape[1]]
        boxes = decode_boxes(per_anchor(offsets, anchors)[image, anchor], anchors[anchor])
        found.append((boxes, top.sigmoid(), index % logits.shape[1]))
    boxes, scores, classes = (torch.cat(parts) for parts in zip(*found, strict=True))
    keep = batched_nms(boxes, scores, classes, NMS_IOU)[:cap]
    kept = vote(keep, boxes, scores, classes) if voting and len(keep) else boxes[keep]
    return kept, scores[keep], classes[keep]


def vote(keep: Tensor, boxes: Tensor, scores: Tensor, classes: Tensor) -> Tensor:
    """Box voting (Gidaris and Komodakis, 2015), with each vote weighted by its squared score.

    A kept box becomes the mean of the boxes of its class that nearly coincide with it.
    """
    voted = []
    for rows in keep.split(max(1, _PAIRS // len(boxes))):
        voters = (box_iou(boxes[rows], boxes) > VOTING_IOU) & (classes[rows, None] == classes)
        weights = voters.scatter_(1, rows[:, None], True) * scores.double().square()
        voted.append(weights @ boxes.double() / weights.sum(dim=1, keepdim=True))
    return torch.cat(voted).to(boxes.dtype)
