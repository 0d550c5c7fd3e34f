"""Depthwise convolutions that learn in float32 on a CPU, whatever the rest of the network does.

torch has no fast bfloat16 backward pass there for one that is strided or wider than 3 x 3: those
few layers would take as long as all the rest of a MobileNet's update.
"""

import torch
from torch import Tensor, nn

from gamblerlab.detector.convolutions import rebuilt_as


class _Float32Conv(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if not (input.is_cpu and torch.is_grad_enabled() and self.weight.requires_grad):
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.to(self.weight.dtype)).to(input.dtype)


def speed_up_depthwise(network: nn.Module) -> None:
    for name, conv in list(network.named_modules()):
        if (
            type(conv) is nn.Conv2d
            and 1 < conv.groups == conv.in_channels
            and (max(conv.stride) > 1 or max(conv.kernel_size) > 3)
        ):
            network.set_submodule(name, rebuilt_as(_Float32Conv, conv))
