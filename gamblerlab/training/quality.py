"""Criteria that teach the score to predict the IoU of its own box."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gamblerlab.detector.interface import Predictions
from gamblerlab.detector.losses import box_ious, box_losses
from gamblerlab.gambler.focal_loss import Focal, softplus, summed_over_classes
from gamblerlab.runs.settings import LossSettings
from gamblerlab.training.assigners import Assignment
from gamblerlab.training.criteria import Criterion

VARIFOCAL_ALPHA = 0.75
FIRST_IOU, MOMENTUM = 0.5, 0.9  # of the running mean IoU


@dataclass(frozen=True)
class QualityFocal(Focal):
    """Li and others, 2020: cross-entropy with the target, times `|p - target| ** gamma`."""

    def present(self, x: Tensor, target: Tensor) -> Tensor:
        return self.ratio * (x.sigmoid() - target).abs() ** self.gamma * (softplus(x) - target * x)

    def present_slope(self, x: Tensor, target: Tensor) -> Tensor:
        p = x.sigmoid()
        gap, entropy = p - target, softplus(x) - target * x
        by_weight = torch.where(gap == 0, 0, self.gamma * p * (1 - p) * entropy / gap)
        return self.ratio * gap.abs() ** self.gamma * (gap + by_weight)


@dataclass(frozen=True)
class Varifocal(Focal):
    """Zhang and others, 2021: cross-entropy with the target, times the target.

    A box that misses its object altogether counts as background.
    """

    def present(self, x: Tensor, target: Tensor) -> Tensor:
        return torch.where(
            target > 0, self.ratio * target * (softplus(x) - target * x), self.absent(x)
        )

    def present_slope(self, x: Tensor, target: Tensor) -> Tensor:
        return torch.where(
            target > 0, self.ratio * target * (x.sigmoid() - target), self.absent_slope(x)
        )


class _QualityCriterion(Criterion):
    """Each box's loss is weighted by its IoU too."""

    def __init__(self, loss: Focal, box: str) -> None:
        super().__init__()
        self.loss, self.box = loss, box

    def class_losses(self, predictions: Predictions, assignment: Assignment) -> Tensor:
        ious = box_ious(predictions, assignment.labels, assignment.boxes)
        return summed_over_classes(self.loss, predictions.logits, assignment.labels, ious)

    def box_losses(self, predictions: Predictions, assignment: Assignment) -> Tensor:
        return box_losses(predictions, assignment.labels, assignment.boxes, self.box)

    def box_weights(self, predictions: Predictions, assignment: Assignment) -> Tensor:
        return box_ious(predictions, assignment.labels, assignment.boxes)


class VarifocalCriterion(_QualityCriterion):
    def __init__(self, settings: LossSettings) -> None:
        super().__init__(
            Varifocal(VARIFOCAL_ALPHA, 1 / VARIFOCAL_ALPHA, settings.gamma), settings.box
        )


class QualityFocalCriterion(_QualityCriterion):
    """Normalised by the sum of the IoUs, as the mean IoU of earlier updates foretells it."""

    mean_iou: Tensor

    def __init__(self, settings: LossSettings) -> None:
        absent = 2 * (1 - settings.alpha)  # the paper's loss is that of alpha 0.5
        loss = QualityFocal(absent, 2 * settings.alpha / absent, settings.gamma)
        super().__init__(loss, settings.box)
        self.register_buffer("mean_iou", torch.tensor(FIRST_IOU))

    def normaliser(self, foreground: Tensor) -> Tensor:
        return (foreground * self.mean_iou).clamp(min=1)

    def observe(self, predictions: Predictions, assignment: Assignment) -> Tensor:
        ious = box_ious(predictions, assignment.labels, assignment.boxes)
        return torch.stack([ious.sum(), (assignment.labels >= 0).sum()])

    def remember(self, sums: Tensor) -> None:
        ious, foreground = sums
        self.mean_iou.lerp_(
            torch.where(foreground > 0, ious / foreground, self.mean_iou), 1 - MOMENTUM
        )
