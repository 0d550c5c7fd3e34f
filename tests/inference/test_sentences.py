import numpy as np
import pytest

from gamblerlab import load_dataset
from gamblerlab.analysis.betting import ImageBets, summarize_bets
from support import scattered


@pytest.mark.parametrize(
    ("shares", "verdict"),
    [
        ([0.05, 0.1] * 5, "It clearly does worse than betting blindly."),
        ([0.01, 0.4] * 2, "It has not clearly learned to do better than betting blindly."),
        ([0.249] * 10, "It has not clearly learned to do better than betting blindly."),
        ([0.05], "It has not clearly learned to do better than betting blindly."),
        ([0.8, 0.9] * 5, "It beats the mask, so it knows more than where the objects are."),
    ],
)
def test_the_verdict_on_winnings(shares, verdict):
    """One of four anchors has all of the loss, so a blind bet puts a share of 0.25 on it."""
    level, labels, losses = np.full(4, 3), np.array([0, 0, -1, -1]), np.eye(4)[0]
    mask = np.array([0.5, 0.5, 0, 0])
    bets = [np.array([share, *[(1 - share) / 3] * 3]) for share in shares]
    images = [ImageBets(level, labels, losses, each, mask, losses) for each in bets]
    dataset = load_dataset(scattered(0, images=len(shares)))
    found = summarize_bets(enumerate(images), dataset, ["cat"], np.ones((2, 4)))
    assert found.sentences[1] == verdict
