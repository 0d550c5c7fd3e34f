"""Depthwise convolutions that learn in float32 on a CPU, whatever the rest of the network does.

torch has no fast bfloat16 backward pass there for one that is strided or wider than 3 x 3: those
few layers would take as long as all the rest of a MobileNet's update.
"""

import torch
from torch import Tensor, nn

from gamblerlab.detector.convolutions import rebuilt_as


def _is_slow(conv: nn.Conv2d) -> bool:
    wide = max(conv.stride) > 1 or max(conv.kernel_size) > 3
    return wide and 1 < conv.groups == conv.in_channels


class QuickConv(nn.Conv2d):
    """Any other convolution it runs as usual."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        learning = torch.is_grad_enabled() and weight.requires_grad
        if not (input.is_cpu and learning and _is_slow(self)):
            return super()._conv_forward(input, weight, bias)
        with torch.autocast("cpu", enabled=False):
            return super()._conv_forward(input.to(weight.dtype), weight, bias).to(input.dtype)


def speed_up_depthwise(network: nn.Module) -> None:
    for name, conv in list(network.named_modules()):
        if type(conv) is nn.Conv2d and _is_slow(conv):
            network.set_submodule(name, rebuilt_as(QuickConv, conv))
