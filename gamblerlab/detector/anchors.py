"""Anchors, and the offsets between them and boxes. All boxes are xyxy."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

STRIDES = (8, 16, 32, 64, 128)
MAX_LOG_GROWTH = math.log(1000 / 16)


def anchor_shapes(size: float, scales: Sequence[float], ratios: Sequence[float]) -> Tensor:
    """Anchors around the origin, `(levels, A, 4)`. `size` is P3's; a ratio is height over width."""
    shapes = []
    for level in range(len(STRIDES)):
        for scale in scales:
            for ratio in ratios:
                width = size * 2**level * scale / math.sqrt(ratio)
                shapes.append([-width / 2, -width * ratio / 2, width / 2, width * ratio / 2])
    return torch.tensor(shapes).view(len(STRIDES), -1, 4)


def grid_anchors(shapes: Tensor, grids: Sequence[Sequence[int]]) -> list[Tensor]:
    """Each level's anchors, by row, column and shape, centred on multiples of its stride."""
    anchors = []
    for shape, grid, stride in zip(shapes, grids, STRIDES, strict=True):
        steps = [stride * torch.arange(side, device=shapes.device) for side in grid]
        y, x = torch.meshgrid(steps, indexing="ij")
        anchors.append((torch.stack([x, y, x, y], dim=-1)[:, :, None] + shape).view(-1, 4))
    return anchors


def _centre_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    size = boxes[:, 2:] - boxes[:, :2]
    return boxes[:, :2] + size / 2, size


def encode_boxes(boxes: Tensor, anchors: Tensor) -> Tensor:
    (centre, size), (origin, unit) = _centre_and_size(boxes), _centre_and_size(anchors)
    return torch.cat([(centre - origin) / unit, (size / unit).log()], dim=1)


def decode_boxes(offsets: Tensor, anchors: Tensor) -> Tensor:
    origin, unit = _centre_and_size(anchors)
    offsets = offsets.to(anchors.dtype)
    centre = origin + offsets[:, :2] * unit
    half = offsets[:, 2:].clamp(max=MAX_LOG_GROWTH).exp() * unit / 2
    return torch.cat([centre - half, centre + half], dim=1)
