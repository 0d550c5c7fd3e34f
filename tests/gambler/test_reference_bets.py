from itertools import product

import pytest
import torch

from gamblerlab.analysis.betting import bet_limits
from gamblerlab.gambler.reference_bets import best_bet, foreground_bet


def test_the_foreground_bet_worked_by_hand():
    labels = torch.tensor([[3, -1, -2, 0], [-1, -1, -1, -1]])
    assert foreground_bet(labels, 0.5).tolist() == [
        pytest.approx([3 / 8, 1 / 8, 1 / 8, 3 / 8]),
        [0.25] * 4,
    ]
    assert foreground_bet(labels, 0).tolist() == [[0.5, 0, 0, 0.5], [0.25] * 4]


@pytest.mark.parametrize("beta", [0, 0.01, 0.1, 1])
def test_no_bet_beats_the_best_bet(beta):
    torch.manual_seed(0)
    losses = torch.rand(20, 7) ** 3
    every = torch.tensor(list(product((0, 0.4, 1), repeat=7))[1:]) + beta
    most = (losses @ (every / every.sum(dim=1, keepdim=True)).T).amax(dim=1)
    torch.testing.assert_close((best_bet(losses, beta) * losses).sum(dim=1), most)


def test_the_smoothing_limits_are_those_of_the_budget():
    row = bet_limits(50).iloc[35]
    one = torch.arange(50)[None] == 0
    assert foreground_bet(one.long() - 1, row["beta"]).max() == pytest.approx(row["largest"])
    assert foreground_bet(-one.long(), row["beta"]).min() == pytest.approx(row["smallest"])
