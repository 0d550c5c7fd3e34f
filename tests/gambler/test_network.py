import math

import pytest
import torch

from gamblerlab.gambler import Gambler, budget, frozen, winnings


def inputs(images, height, width, classes=2, anchors=3):
    torch.manual_seed(0)
    grids = [(math.ceil(height / 2**level), math.ceil(width / 2**level)) for level in range(3, 8)]
    logits = [torch.randn(images, anchors * classes, *grid) - 3 for grid in grids]
    return 50 * torch.randn(images, 3, height, width), logits


def test_the_thesis_network_has_the_published_size():
    assert sum(each.numel() for each in Gambler(80, 3).parameters()) == 31_628_527


@pytest.mark.parametrize("image_mode", ["downsample", "none", "conv"])
@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("shape", [(2, 96, 160), (1, 64, 64), (1, 203, 77)])
def test_bets_sum_to_one_and_every_parameter_learns(image_mode, shared, shape):
    images, logits = inputs(*shape)
    gambler = Gambler(2, 3, image_mode=image_mode, shared_input=shared, width=4, input_width=4)
    bets = gambler.bets(images, logits)
    assert bets.shape == (shape[0], sum(level[0].numel() // 2 for level in logits))
    assert (bets > 0).all()
    torch.testing.assert_close(bets.sum(dim=1), torch.ones(shape[0]))
    winnings(bets, torch.rand_like(bets)).backward()
    assert all(each.grad.isfinite().all() for each in gambler.parameters())
    assert len(gambler.inputs) == (1 if shared else 5)


@pytest.mark.parametrize(
    ("image_mode", "sees"), [("downsample", True), ("conv", True), ("none", False)]
)
def test_the_image_mode_decides_whether_the_image_matters(image_mode, sees):
    images, logits = inputs(2, 64, 64)
    gambler = Gambler(2, 3, image_mode=image_mode, width=4)
    assert torch.equal(gambler.bets(images, logits), gambler.bets(images.flip(3), logits)) != sees


def test_predictions_enter_centred_and_on_the_scale_of_pixels():
    gambler = Gambler(2, 3, width=4).double()
    logits = inputs(1, 64, 64)[1][0].double()
    expected = gambler.inputs[0]((logits.sigmoid() - 0.5) * 256)
    torch.testing.assert_close(gambler._project(logits, gambler.inputs[0]), expected)


def test_budget_and_winnings_worked_by_hand():
    bets = torch.tensor([[0.1, 0.5, 0.9], [0.2, 0.2, 0.2]])
    shares = budget(bets.logit(), 0.1)
    torch.testing.assert_close(shares, torch.tensor([[1, 3, 5], [3, 3, 3]]) / 9)
    assert winnings(shares, torch.tensor([[9.0, 0, 9], [3, 0, 0]])) == pytest.approx(
        8 * (6 + 1) / 2
    )


def test_beta_zero_survives_bets_that_underflow():
    scores = torch.tensor([[-200.0, -200.0 + math.log(3)]], requires_grad=True)
    shares = budget(scores, 0)
    torch.testing.assert_close(shares, torch.tensor([[0.25, 0.75]]))
    shares[0, 0].backward()
    torch.testing.assert_close(scores.grad, torch.tensor([[3 / 16, -3 / 16]]))


def test_a_frozen_player_passes_gradients_and_keeps_still():
    images, logits = inputs(2, 64, 64)
    gambler = Gambler(2, 3, width=4)
    before = {name: each.clone() for name, each in gambler.state_dict().items()}
    with frozen(gambler):
        bets = gambler.bets(images, [logits[0].requires_grad_(), *logits[1:]])
    bets[:, 0].sum().backward()
    assert logits[0].grad.abs().sum() > 0
    assert all(each.grad is None and each.requires_grad for each in gambler.parameters())
    torch.testing.assert_close(gambler.state_dict(), before, rtol=0, atol=0)
    torch.testing.assert_close(gambler.bets(images, logits), bets)


def test_bfloat16_keeps_what_the_gambler_sees_of_many_classes():
    images, logits = inputs(2, 128, 128, classes=1230)
    logits = [(level / 3 - 5).bfloat16() for level in logits]
    gambler, seen = Gambler(1230, 3, width=8, image_mode="none"), []
    gambler.down[0][1].register_forward_hook(lambda module, given, out: seen.append(out.clone()))
    gambler.bets(images, [level.float() for level in logits])
    with torch.autocast("cpu"):
        gambler.bets(images, logits)
    exact, fast = (each[0, :, 1:-1, 1:-1].float() - each[1, :, 1:-1, 1:-1] for each in seen)
    assert (exact - fast).norm() < 0.05 * exact.norm()
