"""Detections as their source gives them, and once they are tied to a dataset."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gamblerlab.data.dataset import Floats, ImageId, Ints, Rows, xywh_to_xyxy


@dataclass(frozen=True)
class RawDetections:
    """What a reader found, unchecked. `image` and `category` index the source's own lists."""

    origin: str  # what messages call it
    images: list[ImageId]
    categories: list[int] | None  # `None` for boxes of no class
    image: Ints
    category: Ints
    xywh: Floats  # (D, 4)
    score: Floats


@dataclass(frozen=True)
class Detections(Rows):
    """One detector's `D` boxes on one dataset."""

    image: Ints  # position in the dataset's images
    category: Ints  # position in the dataset's categories
    boxes: Floats  # (D, 4), xyxy pixels
    sides: Floats  # (D, 2) width and height as recorded, which xyxy would round differently
    score: Floats
    masks: NDArray[np.object_] | None = None  # each a COCO `segmentation`: RLE or polygons

    @classmethod
    def from_xywh(cls, image: Ints, category: Ints, xywh: Floats, score: Floats) -> "Detections":
        return cls(image, category, xywh_to_xyxy(xywh), xywh[:, 2:].copy(), score)

    @property
    def xywh(self) -> Floats:
        return np.hstack([self.boxes[:, :2], self.sides])

    @property
    def area(self) -> Floats:
        return self.sides[:, 0] * self.sides[:, 1]
