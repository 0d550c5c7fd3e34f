"""Batch norm with fixed statistics, folded into the weights of the convolution before it.

That saves a pass over every activation, forwards and backwards. The state dict stays the same.
"""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn.functional import conv2d

from gamblerlab.detector.convolutions import rebuilt_as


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
        weight = self.weight * scale.view(-1, 1, 1, 1)
        return conv2d(input, weight, bias, self.stride, self.padding, self.dilation, self.groups)


def fold_norms(resnet: nn.Module) -> None:
    """In timm's ResNets, a norm that is declared right after a convolution is its only reader."""
    for module in list(resnet.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d and conv.bias is None:
                folded = _FoldedNorm(norm.num_features, norm.eps, norm.momentum).train(
                    norm.training
                )
                folded.load_state_dict(norm.state_dict())
                folding = rebuilt_as(_FoldingConv, conv)
                folding.following = (folded,)
                module.add_module(conv_name, folding)
                module.add_module(norm_name, folded)
