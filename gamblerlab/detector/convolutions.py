"""Replacing a network's convolutions with ones that compute the same result another way."""

from typing import Any, TypeVar

from torch import nn

Conv = TypeVar("Conv", bound=nn.Conv2d)
_OPTIONS = ("kernel_size", "stride", "padding", "dilation", "groups", "padding_mode")


def rebuilt_as(kind: type[Conv], conv: nn.Conv2d) -> Conv:
    """A `kind` that shares the parameters of `conv`. No random number is drawn."""
    options: dict[str, Any] = {name: getattr(conv, name) for name in _OPTIONS}
    rebuilt = kind(conv.in_channels, conv.out_channels, **options, device="meta")
    rebuilt.weight, rebuilt.bias = conv.weight, conv.bias
    return rebuilt
