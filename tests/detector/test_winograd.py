import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import conv2d

from gamblerlab.detector import winograd
from gamblerlab.detector.convolutions import speed_up


def with_gradients(convolve, tensors, slope):
    output = convolve(*tensors)
    learning = [each for each in tensors if each is not None and each.requires_grad]
    return output, *torch.autograd.grad(output, learning, slope.to(output.dtype))


def direct(input, weight, bias):
    return conv2d(input, weight, bias, padding=1)


@pytest.mark.parametrize("seed", range(24))
def test_any_shape_and_layout_gives_the_direct_sums_and_their_gradients(seed):
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)
    count, channels = random.integers(1, 4, 2).tolist()
    height, width = random.integers(1, 14, 2).tolist()
    outputs = int(random.choice([1, 5, 256, 515]))
    layout = torch.channels_last if seed % 2 else torch.contiguous_format
    input, weight, slope = (
        torch.randn(shape, dtype=torch.float64).contiguous(memory_format=layout)
        for shape in [
            (count, channels, height, width),
            (outputs, channels, 3, 3),
            (count, outputs, height, width),
        ]
    )
    bias = torch.randn(outputs, dtype=torch.float64, requires_grad=True) if seed % 4 else None
    tensors = input.requires_grad_(seed % 3 != 0), weight.requires_grad_(seed % 3 != 1), bias
    torch.testing.assert_close(
        with_gradients(winograd.convolve, tensors, slope), with_gradients(direct, tensors, slope)
    )


def test_gradients_have_gradients_too():
    torch.manual_seed(0)
    shapes = (1, 2, 5, 3), (257, 2, 3, 3), (257,)
    tensors = [torch.randn(each, dtype=torch.float64, requires_grad=True) for each in shapes]
    assert torch.autograd.gradgradcheck(winograd.convolve, tensors, fast_mode=True)


def test_float32_is_within_a_few_millionths_of_the_exact_result():
    torch.manual_seed(0)
    tensors = torch.randn(2, 256, 20, 20).relu(), torch.randn(128, 256, 3, 3), torch.randn(128)
    slope = torch.randn(2, 128, 20, 20)
    exact = with_gradients(direct, [each.double().requires_grad_() for each in tensors], slope)
    found = with_gradients(winograd.convolve, [each.requires_grad_() for each in tensors], slope)
    for ours, theirs in zip(found, exact, strict=True):
        assert (ours - theirs).std() < 5e-6 * theirs.std()


@pytest.mark.parametrize(
    ("options", "side", "autocast", "used"),
    [
        ({}, 28, False, True),
        ({}, 28, True, False),
        ({}, 8, False, False),
        ({"out_channels": 64}, 28, False, False),
        ({"stride": 2}, 28, False, False),
        ({"dilation": 2}, 28, False, False),
        ({"groups": 2}, 28, False, False),
        ({"padding": 0}, 28, False, False),
        ({"padding_mode": "reflect"}, 28, False, False),
    ],
)
def test_only_wide_plain_convolutions_on_large_grids_in_float32_use_it(
    options, side, autocast, used
):
    torch.manual_seed(0)
    conv = nn.Conv2d(128, **{"out_channels": 128, "kernel_size": 3, "padding": 1} | options)
    plain = nn.Sequential(conv, nn.ReLU(inplace=True))
    quick, input = copy.deepcopy(plain), torch.randn(1, 128, side, side)
    speed_up(quick)
    with torch.autocast("cpu", enabled=autocast):
        found, expected = quick(input), plain(input)
    assert torch.equal(found, expected) != used
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=0)
    found.sum().backward()
    assert quick[0].weight.grad.any()
