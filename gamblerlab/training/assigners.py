"""Assigners give each anchor its label and its object."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor, nn
from torchvision.ops import box_iou

from gamblerlab.detector.interface import Predictions
from gamblerlab.gambler.focal_loss import BACKGROUND, IGNORED


@dataclass(frozen=True)
class Targets:
    """One image's true boxes."""

    boxes: Tensor  # (M, 4)
    classes: Tensor  # (M,)


@dataclass(frozen=True)
class Assignment:
    labels: Tensor  # (N, R): a class, `BACKGROUND` or `IGNORED`
    boxes: Tensor  # (N, R, 4): each foreground anchor's true box

    def __getitem__(self, images: slice) -> "Assignment":
        return Assignment(self.labels[images], self.boxes[images])


class Assigner(nn.Module, ABC):
    """Its buffers are saved in the checkpoint."""

    needs_predictions = False  # whether `revise` reads the box offsets

    @abstractmethod
    def forward(self, anchors: Sequence[Tensor], targets: Sequence[Targets]) -> Assignment:
        """Assign a whole batch, before the detector sees it. `anchors` are per level."""

    def revise(
        self, assignment: Assignment, predictions: Predictions, targets: Sequence[Targets]
    ) -> Assignment:
        """Reassign one micro-batch in the light of its predictions."""
        return assignment


class MaxIoUAssigner(Assigner):
    """RetinaNet's: foreground from one IoU, background below another, and ignored between."""

    def __init__(self, foreground_iou: float, background_iou: float) -> None:
        super().__init__()
        self.foreground_iou, self.background_iou = foreground_iou, background_iou

    def forward(self, anchors: Sequence[Tensor], targets: Sequence[Targets]) -> Assignment:
        flat = torch.cat(list(anchors))
        labels = torch.full((len(targets), len(flat)), BACKGROUND, device=flat.device)
        boxes = flat.new_zeros(len(targets), len(flat), 4)
        for image, target in enumerate(targets):
            if len(target.boxes) == 0:
                continue
            overlap = box_iou(target.boxes, flat)
            iou, nearest = overlap.max(dim=0)
            # Each box claims its best anchors, unless it overlaps none and so ties with them all.
            best = overlap.amax(dim=1, keepdim=True).clamp(min=torch.finfo(overlap.dtype).tiny)
            foreground = (iou >= self.foreground_iou) | ((overlap - best).amax(dim=0) >= 0)
            rest = torch.where(iou < self.background_iou, BACKGROUND, IGNORED)
            labels[image] = torch.where(foreground, target.classes[nearest], rest)
            boxes[image] = target.boxes[nearest]
        return Assignment(labels, boxes)


class ATSSAssigner(Assigner):
    """Zhang and others, 2020: each box sets its own threshold, from the anchors nearest to it.

    Its candidates are the anchors of the nearest cells of each level. Those whose IoU is a standard
    deviation above their mean, and whose centres it holds, are its foreground. None is ignored.
    """

    CELLS = 9

    def __init__(self, anchors_per_cell: int) -> None:
        super().__init__()
        self.nearest = self.CELLS * anchors_per_cell

    def forward(self, anchors: Sequence[Tensor], targets: Sequence[Targets]) -> Assignment:
        flat, sizes = torch.cat(list(anchors)), [len(level) for level in anchors]
        # Rounded, so that the anchors of one cell lie equally far, whatever their shapes.
        centres = ((flat[:, :2] + flat[:, 2:]) / 2).round(decimals=2)
        labels = torch.full((len(targets), len(flat)), BACKGROUND, device=flat.device)
        boxes = flat.new_zeros(len(targets), len(flat), 4)
        for image, target in enumerate(targets):
            if len(target.boxes) == 0:
                continue
            low, high = target.boxes[:, None].split(2, dim=2)
            distance = (centres - (low + high) / 2).square().sum(dim=2).split(sizes, dim=1)
            nearest = [own.argsort(dim=1, stable=True)[:, : self.nearest] for own in distance]
            starts = accumulate(sizes, initial=0)
            candidates = torch.cat(
                [own + at for own, at in zip(nearest, starts, strict=False)], dim=1
            )
            iou, centre = box_iou(target.boxes, flat).gather(1, candidates), centres[candidates]
            good = iou >= iou.mean(dim=1, keepdim=True) + iou.std(dim=1, keepdim=True)
            good &= ((low < centre) & (centre < high)).all(dim=2)
            claims = flat.new_zeros(len(iou), len(flat)).scatter_(1, candidates, iou * good)
            best, owner = claims.max(dim=0)
            labels[image] = torch.where(best > 0, target.classes[owner], BACKGROUND)
            boxes[image] = target.boxes[owner]
        return Assignment(labels, boxes)
