"""What training and inference need of a detector, wherever its network comes from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gamblerlab.detector.anchors import STRIDES, grid_anchors
from gamblerlab.detector.sparse import is_local, run_at


@dataclass(frozen=True)
class Predictions:
    logits: list[Tensor]  # per level (N, A*K, H, W)
    offsets: list[Tensor]  # per level (N, A*4, H, W); empty if boxes were not asked for
    anchors: list[Tensor]  # per level (H*W*A, 4), float32


def per_anchor(level: Tensor, anchors: Tensor) -> Tensor:
    """`(N, A*C, H, W)` as `(N, H*W*A, C)`: a view, when the level is channels-last."""
    return level.permute(0, 2, 3, 1).reshape(len(level), len(anchors), -1)


def along_rows(colour: Tensor, images: Tensor) -> Tensor:
    """A value per channel, repeated for a row of pixels. A CPU broadcasts three values slowly."""
    return colour.view(1, 1, 1, 3).repeat(1, 1, images.shape[3], 1).permute(0, 3, 1, 2)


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
    def box_head(self) -> nn.Sequential: ...

    def centre(self, pixels: Tensor, sizes: Sequence[tuple[int, int]]) -> Tensor:
        """Subtract the mean from uint8 images, and zero what lies beyond each (width, height)."""
        images = pixels.to(self.mean.dtype, memory_format=torch.channels_last, copy=True)
        images -= along_rows(self.mean, images)
        for image, (width, height) in zip(images, sizes, strict=True):
            image[:, height:] = 0
            image[:, :, width:] = 0
        return images

    def anchors(self, images: Tensor) -> list[Tensor]:
        """Each level's anchors. They depend on the images' shape alone."""
        grids = [[-(-side // stride) for side in images.shape[2:]] for stride in STRIDES]
        return grid_anchors(self.shapes, grids)

    def forward(self, images: Tensor, *, boxes: bool | Tensor = True) -> Predictions:
        """`images` is `(N, 3, H, W)`, from `centre`.

        `boxes` may be `(N, R)` flags for the anchors whose offsets will be read. Others may be 0.
        """
        levels, anchors = self.levels(images), self.anchors(images)
        logits = [self.class_logits(level) for level in levels]
        if boxes is False:
            return Predictions(logits, [], anchors)
        head = self.box_head()
        # Finding the cells would make a GPU wait, and no gain has been measured there.
        if boxes is True or not (images.is_cpu and is_local(list(head))):
            return Predictions(logits, [head(level) for level in levels], anchors)
        flags = zip(boxes.split([len(each) for each in anchors], dim=1), levels, strict=True)
        cells = [own.unflatten(1, (*level.shape[2:], -1)).any(dim=3) for own, level in flags]
        return Predictions(logits, run_at(list(head), levels, cells), anchors)
