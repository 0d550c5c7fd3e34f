"""Batch norm with fixed statistics, folded into the weights of the convolution before it.

That saves a pass over every activation, forwards and backwards. The state dict stays the same.
"""

from itertools import pairwise

from torch import Tensor, nn


class _FoldedNorm(nn.BatchNorm2d):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) if self.training else input


class _FoldingConv(nn.Conv2d):
    following: tuple[nn.BatchNorm2d]  # in a tuple, so as not to be registered a second time

    def forward(self, input: Tensor) -> Tensor:
        [norm] = self.following
        if norm.training:
            return super().forward(input)
        assert norm.running_mean is not None
        assert norm.running_var is not None
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        bias = norm.bias - norm.running_mean * scale
        return self._conv_forward(input, self.weight * scale.view(-1, 1, 1, 1), bias)


def fold_norms(resnet: nn.Module) -> None:
    """In timm's ResNets, a norm that is declared right after a convolution is its only reader."""
    for module in resnet.modules():
        for conv, norm in pairwise(module.children()):
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d and conv.bias is None:
                conv.__class__, norm.__class__ = _FoldingConv, _FoldedNorm
                vars(conv)["following"] = (norm,)
