"""GHM-C (Li, Liu and Wang, 2019): each logit weighted by how rare its gradient's size is."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gamblerlab.detector.interface import Predictions
from gamblerlab.gambler.focal_loss import IGNORED, by_level, softplus, summed_over_classes, terms
from gamblerlab.runs.settings import LossSettings
from gamblerlab.training.assigners import Assignment
from gamblerlab.training.criteria import FocalCriterion

BINS, MOMENTUM = 30, 0.75


def _bin(x: Tensor) -> Tensor:
    """Of an absent class's gradient, which is its probability. A present class's is `_bin(-x)`."""
    return x.sigmoid().mul_(BINS).nan_to_num_().long().clamp_(max=BINS - 1)


@dataclass(frozen=True)
class _Harmonized:
    weights: Tensor  # (BINS,)
    scale: float = 1.0

    def absent(self, x: Tensor) -> Tensor:
        return softplus(x).mul_(self.weights[_bin(x)])

    def absent_slope(self, x: Tensor) -> Tensor:
        return x.sigmoid().mul_(self.weights[_bin(x)])

    def present(self, x: Tensor, target: Tensor) -> Tensor:
        return self.absent(-x)

    def present_slope(self, x: Tensor, target: Tensor) -> Tensor:
        return -self.absent_slope(-x)


class HarmonizedCriterion(FocalCriterion):
    """The histogram is a running mean of earlier updates', so the first update only measures.

    The paper's loss is the sum of cross-entropy / (count in its bin * bins). Here that is times
    the usual foreground count, and then divided by it: the Gambler bets on undivided losses.
    """

    counts: Tensor
    foreground: Tensor

    def __init__(self, settings: LossSettings) -> None:
        super().__init__(settings)
        self.register_buffer("counts", torch.zeros(BINS))
        self.register_buffer("foreground", torch.zeros(()))

    def class_losses(self, predictions: Predictions, assignment: Assignment) -> Tensor:
        loss = _Harmonized(self.foreground / (BINS * self.counts.clamp(min=1)))
        labels = assignment.labels
        return summed_over_classes(loss, predictions.logits, labels, labels >= 0)

    def normaliser(self, foreground: Tensor) -> Tensor:
        return torch.where(self.foreground > 0, self.foreground, foreground).clamp(min=1)

    def observe(self, predictions: Predictions, assignment: Assignment) -> Tensor:
        counts = self.counts.new_zeros(BINS, dtype=torch.int64)
        for logits, labels in by_level(predictions.logits, assignment.labels):
            for rows, bins in terms(_bin, lambda x, _: _bin(-x), logits, labels, labels):
                counts += torch.bincount(bins[labels[rows] != IGNORED].flatten(), minlength=BINS)
        return torch.cat([counts, (assignment.labels >= 0).sum()[None]])

    def remember(self, sums: Tensor) -> None:
        share = torch.where(self.foreground > 0, 1 - MOMENTUM, 1).to(self.counts)
        self.counts.lerp_(sums[:-1].to(self.counts), share)
        self.foreground.lerp_(sums[-1].clamp(min=1).to(self.counts), share)
