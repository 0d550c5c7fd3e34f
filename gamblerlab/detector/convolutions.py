"""Replacing a network's convolutions with ones that compute the same result another way."""

from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from gamblerlab.detector import winograd

Conv = TypeVar("Conv", bound=nn.Conv2d)
_OPTIONS = ("kernel_size", "stride", "padding", "dilation", "groups", "padding_mode")
# With fewer of either, Winograd's transforms cost more than they save.
_MIN_CHANNELS, _MIN_TILES = 128, 48


def rebuilt_as(kind: type[Conv], conv: nn.Conv2d) -> Conv:
    """A `kind` that shares the parameters of `conv`. No random number is drawn."""
    options: dict[str, Any] = {name: getattr(conv, name) for name in _OPTIONS}
    rebuilt = kind(conv.in_channels, conv.out_channels, **options, device="meta")
    rebuilt.weight, rebuilt.bias = conv.weight, conv.bias
    return rebuilt


def keeps_grid(conv: nn.Conv2d) -> bool:
    """Whether it is the plain 3 x 3 convolution, with an output for each cell."""
    return [getattr(conv, name) for name in _OPTIONS] == [(3, 3), *[(1, 1)] * 3, 1, "zeros"]


def _is_wide(conv: nn.Conv2d) -> bool:
    return keeps_grid(conv) and min(conv.in_channels, conv.out_channels) >= _MIN_CHANNELS


def _is_slow_depthwise(conv: nn.Conv2d) -> bool:
    """On a CPU, torch has no fast bfloat16 backward pass for these.

    Those few layers would take as long as all the rest of a MobileNet's update.
    """
    large = max(conv.stride) > 1 or max(conv.kernel_size) > 3
    return large and 1 < conv.groups == conv.in_channels


class QuickConv(nn.Conv2d):
    """On a CPU, wide ones use Winograd's method in float32, and slow depthwise ones learn in it.

    Any other convolution it runs as usual.
    """

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not input.is_cpu:
            return super()._conv_forward(input, weight, bias)
        if _is_slow_depthwise(self) and torch.is_grad_enabled() and weight.requires_grad:
            with torch.autocast("cpu", enabled=False):
                return super()._conv_forward(input.to(weight.dtype), weight, bias).to(input.dtype)
        in_full = input.dtype.itemsize >= 4 and not torch.is_autocast_enabled("cpu")
        if in_full and _is_wide(self) and winograd.tile_count(input) >= _MIN_TILES:
            return winograd.convolve(input, weight, bias)
        return super()._conv_forward(input, weight, bias)


def speed_up(network: nn.Module) -> None:
    for name, conv in list(network.named_modules()):
        if type(conv) is nn.Conv2d and (_is_wide(conv) or _is_slow_depthwise(conv)):
            network.set_submodule(name, rebuilt_as(QuickConv, conv))
