"""3 x 3 convolutions by Winograd's method (Lavin and Gray, 2016), which torch lacks on a CPU.

Each 4 x 4 tile of the output comes from a 6 x 6 window, in 36 products a channel instead of 144.
Results differ from the direct sums by a few parts in a million of their typical size.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from gamblerlab.data.dataset import Floats

TILE, WINDOW = 4, 6
_POINTS = (0.0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)  # these round less than the usual 0, 1 and 2
_BLOCK = 256  # output channels at a time, since a class layer can have ten thousand


def _evaluation(terms: int) -> Floats:
    """From a 2-D polynomial's coefficients to its values at the points, and at infinity."""
    along = np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])
    return np.kron(along, along)


_OF_KERNEL, _OF_TILE, _OF_WINDOW = map(
    torch.from_numpy, (_evaluation(3), _evaluation(TILE), np.linalg.inv(_evaluation(WINDOW)).T)
)
_OF_MIRRORED = _OF_KERNEL.flip(1)


def tile_count(images: Tensor) -> int:
    return len(images) * -(-images.shape[2] // TILE) * -(-images.shape[3] // TILE)


def _mix(matrix: Tensor, stack: Tensor) -> Tensor:
    return (matrix.to(stack.dtype) @ stack.flatten(1)).unflatten(1, stack.shape[1:])


def _patches(images: Tensor, side: int) -> Tensor:
    """`(side * side, tiles, C)`: each tile, or the window around it, with zeros off the image."""
    rim, (height, width) = (side - TILE) // 2, images.shape[2:]
    margins = (0, 0, rim, rim + -width % TILE, rim, rim + -height % TILE)
    cells = pad(images.permute(0, 2, 3, 1), margins) if any(margins) else images.permute(0, 2, 3, 1)
    patches = cells.unfold(1, side, TILE).unfold(2, side, TILE).permute(4, 5, 0, 1, 2, 3)
    return patches.reshape(side * side, -1, images.shape[1])


def _write(products: Tensor, images: Tensor) -> None:
    """Fill `images` with the tiles that `(36, tiles, C)` products stand for."""
    count, channels, height, width = images.shape
    tiles = _mix(_OF_TILE.T, products).view(TILE, TILE, count, -(-height // TILE), -1, channels)
    cells = tiles.permute(2, 3, 0, 4, 1, 5).flatten(3, 4).flatten(1, 2)
    images.copy_(cells[:, :height, :width].permute(0, 3, 1, 2))


def _kernels(matrix: Tensor, weight: Tensor) -> Tensor:
    """`(36, K, C)`"""
    return _mix(matrix, weight.permute(2, 3, 0, 1).flatten(0, 1))


def _blocks(weight: Tensor) -> Iterator[slice]:
    return (slice(start, start + _BLOCK) for start in range(0, len(weight), _BLOCK))


class _Convolution(torch.autograd.Function):
    """Backwards, the output's gradient is convolved with the mirrored kernel, likewise.

    Its windows then serve both gradients, and only the input itself needs to be kept.
    """

    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(input, weight)
        windows = _mix(_OF_WINDOW, _patches(input, WINDOW))
        shape = (len(input), len(weight), *input.shape[2:])
        output = torch.empty(shape, dtype=input.dtype, memory_format=torch.channels_last)
        for block in _blocks(weight):
            _write(windows @ _kernels(_OF_KERNEL, weight[block]).mT, output[:, block])
        return output if bias is None else output.add_(bias[:, None, None])

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        input, weight = ctx.saved_tensors
        for_input, for_weight, for_bias = ctx.needs_input_grad
        of_input, of_weight, products = None, None, None
        if for_weight:
            tiles, of_weight = _mix(_OF_TILE, _patches(input, TILE)), torch.empty_like(weight)
        for block in _blocks(weight):
            windows = _mix(_OF_WINDOW, _patches(slope[:, block], WINDOW))
            if for_input:
                kernels = _kernels(_OF_MIRRORED, weight[block])
                products = (
                    windows @ kernels if products is None else products.baddbmm_(windows, kernels)
                )
            if of_weight is not None:
                taps = _mix(_OF_MIRRORED.T, windows.mT @ tiles)
                of_weight[block] = taps.unflatten(0, (3, 3)).permute(2, 3, 0, 1)
        if products is not None:
            of_input = torch.empty_like(input, memory_format=torch.channels_last)
            _write(products, of_input)
        return of_input, of_weight, slope.sum(dim=(0, 2, 3)) if for_bias else None


def convolve(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`conv2d(input, weight, bias, padding=1)`, channels-last."""
    return _Convolution.apply(input, weight, bias)
