"""Weightings that learn nothing. A Gambler that does no better than these is not worth its cost."""

from torch import Tensor, nn

from gamblerlab.gambler.game import Round
from gamblerlab.gambler.reference_bets import foreground_bet


class OnForeground(nn.Module):
    """Bets as a Gambler would that had found every object, and nothing else."""

    def __init__(self, beta: float) -> None:
        super().__init__()
        self.beta = beta

    def forward(self, game: Round) -> Tensor:
        return foreground_bet(game.labels, self.beta)


class OnLoss(nn.Module):
    """Spreads each image's budget in proportion to the anchors' present losses."""

    def forward(self, game: Round) -> Tensor:
        return nn.functional.normalize(game.losses.detach(), p=1, dim=1)
