"""What training and inference need of a detector, wherever its network comes from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gamblerlab.detector.anchors import STRIDES, grid_anchors


@dataclass(frozen=True)
class Predictions:
    logits: list[Tensor]  # per level (N, A*K, H, W)
    offsets: list[Tensor]  # per level (N, A*4, H, W); empty if boxes were not asked for
    anchors: list[Tensor]  # per level (H*W*A, 4), float32


def per_anchor(level: Tensor, anchors: Tensor) -> Tensor:
    """`(N, A*C, H, W)` as `(N, H*W*A, C)`: a view, when the level is channels-last."""
    return level.permute(0, 2, 3, 1).reshape(len(level), len(anchors), -1)


class Detector(nn.Module, ABC):
    mean: Tensor  # (1, 3, 1, 1), of 0-255 RGB pixels
    shapes: Tensor  # (levels, A, 4)
    class_layer: str  # the name of the convolution that gives the logits

    def __init__(self, shapes: Tensor) -> None:
        super().__init__()
        self.register_buffer("shapes", shapes, persistent=False)
        self.anchors_per_cell = shapes.shape[1]

    @abstractmethod
    def levels(self, images: Tensor) -> list[Tensor]:
        """Features P3 to P7."""

    @abstractmethod
    def class_logits(self, level: Tensor) -> Tensor: ...

    @abstractmethod
    def box_offsets(self, level: Tensor) -> Tensor: ...

    def centre(self, pixels: Tensor, sizes: Sequence[tuple[int, int]]) -> Tensor:
        """Subtract the mean from uint8 images, and zero what lies beyond each (width, height)."""
        images = (pixels - self.mean).contiguous(memory_format=torch.channels_last)
        for image, (width, height) in zip(images, sizes, strict=True):
            image[:, height:] = 0
            image[:, :, width:] = 0
        return images

    def anchors(self, images: Tensor) -> list[Tensor]:
        """Each level's anchors. They depend on the images' shape alone."""
        grids = [[-(-side // stride) for side in images.shape[2:]] for stride in STRIDES]
        return grid_anchors(self.shapes, grids)

    def forward(self, images: Tensor, *, boxes: bool = True) -> Predictions:
        """`images` is `(N, 3, H, W)`, from `centre`."""
        levels = self.levels(images)
        return Predictions(
            logits=[self.class_logits(level) for level in levels],
            offsets=[self.box_offsets(level) for level in levels] if boxes else [],
            anchors=self.anchors(images),
        )
