"""The Gambler as an adviser: it bets on which anchors will box their object badly.

The detector then learns each object's class from the anchors that were bet on least. Its highest
scores come to lie on its best boxes, which are then the ones that survive NMS.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gamblerlab.gambler.network import Gambler

_OFFSET_GAIN = 4  # the network takes a sigmoid of its input, and offsets are mostly within 0.5
_NO_BET = -1e4  # a logarithm; with minus infinity, an image without objects would give NaN


class Tipster(nn.Module):
    """Options are the Gambler's. It sees what the Gambler sees, and the box offsets too."""

    def __init__(self, classes: int, anchors: int, **options: Any) -> None:
        super().__init__()
        self.network = Gambler(classes + 4, anchors, **options)

    def forward(
        self, images: Tensor, logits: Sequence[Tensor], offsets: Sequence[Tensor], labels: Tensor
    ) -> Tensor:
        """Tips `(N, R)`: logarithms of the shares of a budget of 1 among foreground anchors.

        `offsets` are per level `(N, A*4, H, W)`. The detector gets no gradient through the tips.
        """
        seen = [
            torch.cat([own.detach(), _OFFSET_GAIN * moved.detach()], dim=1)
            for own, moved in zip(logits, offsets, strict=True)
        ]
        bets = nn.functional.logsigmoid(self.network.scores(images, seen))
        return bets.masked_fill(labels < 0, _NO_BET).log_softmax(dim=1)


def tip_loss(tips: Tensor, box_losses: Tensor) -> Tensor:
    """Kelly's score, summed. It is least when bets are in proportion to the expected box losses.

    Plain winnings would be highest with the whole budget on one anchor, and so rank no others.
    """
    return -(box_losses.detach() * tips).sum()


@torch.no_grad()
def trust(tips: Tensor, labels: Tensor, boxes: Tensor, sharpness: float) -> Tensor:
    """Factors `(N, R)` for the classification losses: `bet ** -sharpness` on the foreground.

    They average 1 over the anchors of each object, which are those with the same of `boxes`
    `(N, R, 4)`, and are 1 elsewhere.
    """
    image, anchor = torch.nonzero(labels >= 0, as_tuple=True)
    places = torch.column_stack([image, boxes[image, anchor]])
    _, owner, counts = places.unique(dim=0, return_inverse=True, return_counts=True)

    def per_object(values: Tensor, reduce: str) -> Tensor:
        empty = values.new_zeros(len(counts))
        return empty.scatter_reduce_(0, owner, values, reduce, include_self=False)[owner]

    powers = -sharpness * tips[image, anchor]
    factors = (powers - per_object(powers, "amax")).exp()
    return torch.ones_like(tips).index_put_((image, anchor), factors / per_object(factors, "mean"))
