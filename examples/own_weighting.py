"""An anchor weighting of your own, in the Gambler's place.

gamblerlab train my-dataset --out runs/own --weighting examples/own_weighting.py:FavourTheSure
"""

from torch import nn


class FavourTheSure(nn.Module):
    """Spreads each image's budget over its foreground, the more where the loss is already low."""

    def __init__(self, classes, anchors_per_cell):
        super().__init__()

    def forward(self, game):
        sure = (-game.losses.detach()).exp() * (game.labels >= 0)
        return nn.functional.normalize(sure, p=1, dim=1)
