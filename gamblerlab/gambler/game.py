"""The rules of the game: what a player sees, its budget and its winnings."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

# The thesis sums over one device's 8 images. Scaling the mean instead gives lambda one meaning at
# every batch size.
IMAGES_PER_DEVICE = 8


@dataclass(frozen=True)
class Round:
    """One batch as a weighting sees it.

    A weighting is any `nn.Module` that takes a `Round` and returns a weight per anchor, `(N, R)`.
    The detector's loss gains `lambda * winnings(weights, losses)`. If the module has parameters,
    it takes turns with the detector and is trained to maximise those winnings.

    Anchors run by level, then row, column and anchor shape.
    """

    images: Tensor  # (N, 3, H, W), 0-255 pixels less their mean
    logits: Sequence[Tensor]  # per level (N, A*K, H, W)
    labels: Tensor  # (N, R): a class from 0, -1 for background, -2 for ignored
    losses: Tensor  # (N, R): classification loss summed over classes, 0 where ignored

    def detach(self) -> "Round":
        """The same round, cut off from the detector's gradients."""
        logits = [level.detach() for level in self.logits]
        return Round(self.images, logits, self.labels, self.losses.detach())


def budget(scores: Tensor, beta: float) -> Tensor:
    """Turn bet logits `(N, R)` into shares `(sigmoid + beta) / sum`; each row sums to 1.

    Worked in logarithms, so that with beta 0 bets too small for float32 still share the budget.
    """
    bets = nn.functional.logsigmoid(scores)
    if beta > 0:
        bets = torch.logaddexp(bets, bets.new_full((), math.log(beta)))
    return bets.softmax(dim=1)


def winnings(weights: Tensor, losses: Tensor) -> Tensor:
    """What bets of `weights` earn on `losses`, both `(N, R)`."""
    return IMAGES_PER_DEVICE * (weights * losses).sum(dim=1).mean()


@contextmanager
def frozen(player: nn.Module) -> Iterator[None]:
    """Run `player` as in its own updates, but with no weight gradients and no new statistics.

    Gradients still pass through it to its inputs.
    """
    parameters = [parameter for parameter in player.parameters() if parameter.requires_grad]
    norms = [
        module
        for module in player.modules()
        if isinstance(module, nn.BatchNorm2d) and module.training and module.track_running_stats
    ]

    def set_learning(learning: bool) -> None:
        for parameter in parameters:
            parameter.requires_grad_(learning)
        for norm in norms:
            norm.track_running_stats = learning

    set_learning(False)
    try:
        yield
    finally:
        set_learning(True)
