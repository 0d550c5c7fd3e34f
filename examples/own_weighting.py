"""An anchor weighting of your own, in the Gambler's place.

gamblerlab train my-dataset --out runs/own --weighting examples/own_weighting.py:FollowTheLoss
"""

from torch import nn


class FollowTheLoss(nn.Module):
    """Spreads each image's budget in proportion to the anchors' present losses."""

    def __init__(self, classes, anchors_per_cell):
        super().__init__()

    def forward(self, game):
        return nn.functional.normalize(game.losses.detach(), p=1, dim=1)
