"""Batch norm with fixed statistics, folded into the weights of the convolution before it.

That saves a pass over every activation, forwards and backwards. The state dict stays the same.
"""

from itertools import pairwise

from timm.layers import BatchNormAct2d
from torch import Tensor, nn

from gamblerlab.detector.convolutions import QuickConv, rebuilt_as


class _FoldedNorm(nn.BatchNorm2d):
    def __init__(self, norm: nn.BatchNorm2d) -> None:
        super().__init__(norm.num_features, norm.eps, norm.momentum)
        self.load_state_dict(norm.state_dict())
        self.then = nn.Sequential(*norm.children())  # timm's norms may hold their activation
        self.train(norm.training)

    def forward(self, input: Tensor) -> Tensor:
        return self.then(super().forward(input) if self.training else input)


class _FoldingConv(QuickConv):
    following: tuple[nn.BatchNorm2d]  # in a tuple, so as not to be registered a second time

    def forward(self, input: Tensor) -> Tensor:
        [norm] = self.following
        if norm.training:
            return super().forward(input)
        assert norm.running_mean is not None
        assert norm.running_var is not None
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        bias = norm.bias - norm.running_mean * scale
        weight = self.weight * scale.view(-1, 1, 1, 1)
        return self._conv_forward(input, weight, bias)


def fold_norms(network: nn.Module) -> None:
    """In timm's ResNets and MobileNets, a norm declared after a convolution is its only reader."""
    for module in list(network.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
            plain = type(norm) in (nn.BatchNorm2d, BatchNormAct2d)
            if plain and type(conv) is nn.Conv2d and conv.bias is None:
                folding = rebuilt_as(_FoldingConv, conv)
                folding.following = (_FoldedNorm(norm),)  # type: ignore[arg-type]
                module.add_module(conv_name, folding)
                module.add_module(norm_name, folding.following[0])
