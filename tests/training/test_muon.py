import pytest
import torch

from gamblerlab.runs.resolve import resolve
from gamblerlab.training.hardware import choose_hardware
from gamblerlab.training.muon import Muon, orthogonalised
from gamblerlab.training.state import make_state
from support import TINY


def by_singular_values(matrix):
    left, values, right = torch.linalg.svd(matrix.double(), full_matrices=False)
    values = values / values.norm()
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return (left * values @ right).float()


@pytest.mark.parametrize("rank", [1, 5, 64])
@pytest.mark.parametrize("size", [1e-8, 1, 1e6])
def test_the_iteration_is_the_quintic_of_the_singular_values(rank, size):
    torch.manual_seed(0)
    matrices = [size * torch.randn(64, rank) @ torch.randn(rank, width) for width in (64, 576)]
    for found, matrix in zip(orthogonalised(matrices), matrices, strict=True):
        torch.testing.assert_close(found, by_singular_values(matrix), atol=0.01, rtol=0)


def test_a_gradient_of_zero_moves_nothing():
    assert not orthogonalised([torch.zeros(3, 5)])[0].any()


@pytest.mark.parametrize("shape", [(8, 6, 3, 3), (24, 6, 1, 1), (6, 6)])
def test_steps_equal_torchs_own_muon_and_adamw(shape):
    torch.manual_seed(0)
    start = torch.randn(shape)
    weight, flat = start.clone().requires_grad_(), start.flatten(1).clone().requires_grad_()
    bias, twin = (torch.ones(4, requires_grad=True) for _ in range(2))
    groups = [{"params": [weight], "hidden": True}, {"params": [bias], "hidden": False}]
    shared = {"lr": 0.1, "weight_decay": 0.3}
    optimizers = [
        Muon(groups, **shared),
        torch.optim.Muon([flat], momentum=0.9, adjust_lr_fn="match_rms_adamw", **shared),
        torch.optim.AdamW([twin], **shared),
    ]
    for _ in range(4):
        weight.grad, bias.grad = torch.randn(shape), torch.randn(4)
        flat.grad, twin.grad = weight.grad.flatten(1).clone(), bias.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert torch.equal(bias, twin)
    moved = flat - 0.97**4 * start.flatten(1)
    assert (weight.flatten(1) - flat).norm() < 0.06 * moved.norm()  # torch's works in bfloat16


def test_the_stem_the_outputs_and_depthwise_convolutions_are_left_to_adamw():
    settings = resolve(TINY | {"detector.backbone": "mobilenetv4_conv_small_050"})
    state = make_state(settings, 2, choose_hardware(settings.runtime))
    groups, detector = state.optimizers["detector"].param_groups, state.detector
    hidden = {each for group in groups if group["hidden"] for each in group["params"]}
    body, block = detector.backbone.body, detector.backbone.body.blocks[2][0]
    assert {block.pw_exp.conv.weight, detector.pyramid.layer_blocks[0][0].weight} <= hidden
    plain = body.conv_stem, block.dw_mid.conv, detector.classify[-1], detector.regress[-1]
    assert not hidden & {each.weight for each in plain}
