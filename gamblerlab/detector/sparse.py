"""A head that runs only on the cells which some of its outputs depend on.

The box loss reads the foreground alone. Without normalisation, a cell's output depends only on the
window around it, so the loss and its gradients stay what they were.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from gamblerlab.detector.convolutions import QuickConv, keeps_grid

_OUTSIDE = -1


def is_local(layers: Sequence[nn.Module]) -> bool:
    """Whether these are ReLUs and plain 3 x 3 convolutions alone."""
    return all(
        keeps_grid(each) if type(each) in (nn.Conv2d, QuickConv) else type(each) is nn.ReLU  # type: ignore[arg-type]
        for each in layers
    )


def run_at(
    layers: Sequence[nn.Module], levels: Sequence[Tensor], wanted: Sequence[Tensor]
) -> list[Tensor]:
    """Each level's output at its `wanted` cells, which are `(N, H, W)` flags, and 0 elsewhere."""
    around = _neighbours(wanted)
    outputs = cells = torch.cat([each.flatten() for each in wanted]).nonzero()[:, 0]
    taps = []  # for each convolution from the last: the rows of its input that each output reads
    for _ in range(sum(isinstance(each, nn.Conv2d) for each in layers)):
        read = around[cells]
        cells = read[read != _OUTSIDE].unique()
        taps.append(torch.where(read == _OUTSIDE, len(cells), torch.searchsorted(cells, read)))

    rows = torch.cat([level.permute(0, 2, 3, 1).flatten(0, 2) for level in levels])
    rows = rows.index_select(0, cells)
    for layer in layers:
        if isinstance(layer, nn.Conv2d):
            # In the weights' precision, since the backward pass adds up nine terms for each row.
            padded = pad(rows.to(layer.weight.dtype), (0, 0, 0, 1))
            kernel = layer.weight.permute(0, 2, 3, 1).flatten(1)
            windows = padded.index_select(0, taps.pop().flatten()).view(-1, kernel.shape[1])
            rows = linear(windows, kernel, layer.bias)
        else:
            rows = layer(rows)
    dense = rows.new_zeros(len(around), rows.shape[1]).index_copy(0, outputs, rows)
    parts = zip(dense.split([each.numel() for each in wanted]), wanted, strict=True)
    return [part.unflatten(0, grid.shape).permute(0, 3, 1, 2) for part, grid in parts]


def _neighbours(grids: Sequence[Tensor]) -> Tensor:
    """`(cells, 9)`, with cells numbered by level, image, row and column."""
    start, windows = 0, []
    for grid in grids:
        numbers = torch.arange(start, start + grid.numel(), device=grid.device).view(grid.shape)
        framed = pad(numbers, (1, 1, 1, 1), value=_OUTSIDE)
        windows.append(framed.unfold(1, 3, 1).unfold(2, 3, 1).reshape(-1, 9))
        start += grid.numel()
    return torch.cat(windows)
