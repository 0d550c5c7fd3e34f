"""Bets to measure a Gambler against. Each is `(N, R)` and has the Gambler's own smoothing."""

import torch
from torch import Tensor

from gamblerlab.gambler.game import budget

_CERTAIN = 1e4  # a logit whose sigmoid is 1, and whose negative's is 0


def _all_or_nothing(chosen: Tensor, beta: float) -> Tensor:
    return budget(torch.where(chosen, _CERTAIN, -_CERTAIN), beta)


def foreground_bet(labels: Tensor, beta: float) -> Tensor:
    """The most on every foreground anchor, and the least on the others."""
    return _all_or_nothing(labels >= 0, beta)


def best_bet(losses: Tensor, beta: float) -> Tensor:
    """The bet that wins the most, knowing the losses.

    Raising an anchor's bet pays exactly when its loss is above the present winnings, so the best
    bet is the most on the `k` largest losses and the least on the others, for some `k`.
    """
    ranked, order = losses.double().sort(dim=1, descending=True)
    k = torch.arange(1, losses.shape[1] + 1, device=losses.device)
    won = (ranked.cumsum(dim=1) + beta * ranked.sum(dim=1, keepdim=True)) / (k + beta * len(k))
    chosen = k <= won.argmax(dim=1, keepdim=True) + 1
    return _all_or_nothing(torch.empty_like(chosen).scatter_(1, order, chosen), beta)
