import pytest
import torch

from gamblerlab.gambler.tipster import Tipster, tip_loss, trust


def test_trust_by_hand():
    """Two objects in one image; the second image repeats a box, which is another object."""
    labels = torch.tensor([[0, 0, 0, -1, -2], [0, 0, -1, -1, -1]])
    boxes = torch.tensor([[1.0, 1, 2, 1, 1], [1, 1, 1, 1, 1]])[..., None].expand(-1, -1, 4)
    bets = torch.tensor([[0.2, 0.4, 0.4, 0, 0], [0.75, 0.25, 0, 0, 0]])
    expected = [[2 * 4 / 5, 2 * 1 / 5, 1, 1, 1], [2 * 1 / 10, 2 * 9 / 10, 1, 1, 1]]
    torch.testing.assert_close(trust(bets.log(), labels, boxes, 2), torch.tensor(expected))


@pytest.mark.parametrize("sharpness", [0, 8, 1000])
@pytest.mark.parametrize("seed", range(4))
def test_trust_keeps_each_objects_weight_and_falls_with_the_bet(seed, sharpness):
    torch.manual_seed(seed)
    owners = torch.randint(-2, 4, (3, 40))
    tips = (30 * torch.randn(3, 40)).log_softmax(1)
    factors = trust(tips, owners.clamp(max=0), owners[..., None].float().repeat(1, 1, 4), sharpness)
    assert (factors[owners < 0] == 1).all()
    for image, owner in torch.cartesian_prod(torch.arange(3), torch.arange(4)):
        own, bets = (each[image, owners[image] == owner] for each in (factors, tips))
        assert own.sum().item() == pytest.approx(len(own))
        assert (own[bets.argsort()].diff() <= 0).all()


def test_the_best_tips_are_in_proportion_to_the_box_losses():
    losses = torch.tensor([[0.1, 0.3, 0.6]])
    for scores, best in (((5 * losses).log(), True), (losses, False)):
        scores.requires_grad_()
        tip_loss(scores.log_softmax(1), losses).backward()
        assert (scores.grad.abs().max() < 1e-6) == best


def test_it_learns_which_anchors_are_badly_placed_from_their_offsets():
    torch.manual_seed(0)
    tipster = Tipster(2, 1, width=8, input_width=8, levels=2, image_mode="none")
    optimizer = torch.optim.Adam(tipster.parameters(), 0.01)
    images, logits = torch.zeros(3, 3, 32, 32), [torch.zeros(3, 2, n, n) for n in (16, 8)]
    labels = torch.zeros(3, 320, dtype=torch.long)
    labels[0, ::2] = labels[2] = -1
    for _ in range(60):
        offsets = [0.3 * torch.randn(3, 4, n, n) for n in (16, 8)]
        losses = torch.cat([(3 * each[:, 0]).exp().flatten(1) for each in offsets], 1)
        tips = tipster(images, logits, offsets, labels)
        optimizer.zero_grad()
        tip_loss(tips, losses * (labels >= 0)).backward()
        optimizer.step()
    assert (tips.exp() * (labels >= 0)).sum(1).tolist() == pytest.approx([1, 1, 0])
    assert torch.corrcoef(torch.stack([tips[1], losses[1].log()]))[0, 1] > 0.8
