"""Criteria turn predictions and an assignment into a loss for each anchor."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from gamblerlab.detector.interface import Predictions
from gamblerlab.detector.losses import box_losses
from gamblerlab.gambler import anchor_losses
from gamblerlab.runs.settings import LossSettings
from gamblerlab.training.assigners import Assignment


class Criterion(nn.Module, ABC):
    """Losses are `(N, R)` in float32, not yet divided by anything.

    Its buffers are saved in the checkpoint.
    """

    needs_offsets = True  # whether `class_losses` reads them; a Gambler's update is quicker if not

    @abstractmethod
    def class_losses(self, predictions: Predictions, assignment: Assignment) -> Tensor:
        """Summed over classes; 0 where the anchor is ignored."""

    @abstractmethod
    def box_losses(self, predictions: Predictions, assignment: Assignment) -> Tensor:
        """0 where the anchor is not foreground."""

    def box_weights(self, predictions: Predictions, assignment: Assignment) -> Tensor | float:
        """Factors for the box losses in the detector's own loss. A tipster bets without them."""
        return 1.0

    def normaliser(self, foreground: Tensor) -> Tensor:
        """What both sums are divided by, given the whole batch's count of foreground anchors."""
        return foreground.clamp(min=1)

    def observe(self, predictions: Predictions, assignment: Assignment) -> Tensor | None:
        """Sums over one micro-batch, for a criterion that keeps running statistics."""
        return None

    def remember(self, sums: Tensor) -> None:
        """Take in the sums of a whole detector update, over all passes and processes.

        Until then the statistics stay as they were, so that a batch in parts equals one pass.
        """


class FocalCriterion(Criterion):
    """RetinaNet's focal loss and box loss."""

    needs_offsets = False

    def __init__(self, settings: LossSettings) -> None:
        super().__init__()
        self.alpha, self.gamma, self.box = settings.alpha, settings.gamma, settings.box

    def class_losses(self, predictions: Predictions, assignment: Assignment) -> Tensor:
        return anchor_losses(predictions.logits, assignment.labels, self.alpha, self.gamma)

    def box_losses(self, predictions: Predictions, assignment: Assignment) -> Tensor:
        return box_losses(predictions, assignment.labels, assignment.boxes, self.box)
