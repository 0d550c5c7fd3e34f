"""Detections as their source gives them, and once they are tied to a dataset."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from gamblerlab.data.dataset import Floats, ImageId, Ints, Rows, xywh_to_xyxy

T = TypeVar("T")


@dataclass(frozen=True)
class RawDetections:
    """What a reader found, unchecked. `image` and `category` index the source's own lists."""

    origin: str  # what messages call it
    images: list[ImageId]  # those that it speaks of, even if only to say that it found nothing
    categories: list[int | str] | None  # numbers or names; `None` for boxes of no class
    image: Ints
    category: Ints
    xywh: Floats  # (D, 4); NaN where the source has only masks
    score: Floats
    masks: NDArray[np.object_] | None = None
    files: dict[ImageId, str] = field(default_factory=dict)  # of its images, where it says
    names: dict[int | str, str] = field(default_factory=dict)  # of its categories, likewise
    # What its tool's convention makes of category numbers: "ids" of the dataset, class "indices"
    # from 0, or those of "ultralytics", which depend on its version.
    numbering: Literal["ids", "indices", "ultralytics"] = "ids"
    normalised: bool = False  # boxes are fractions of the image
    has_masks: bool = False  # whether or not they were read


def interned(values: Iterable[T]) -> tuple[list[T], Ints]:
    """The distinct values, and each value's position among them."""
    index: dict[T, int] = defaultdict(count().__next__)
    positions = np.fromiter(map(index.__getitem__, values), np.int64)
    return list(index), positions


@dataclass(frozen=True)
class Detections(Rows):
    """One detector's `D` boxes on one dataset."""

    image: Ints  # position in the dataset's images
    category: Ints  # position in the dataset's categories
    boxes: Floats  # (D, 4), xyxy pixels
    sides: Floats  # (D, 2) width and height as recorded, which xyxy would round differently
    score: Floats
    masks: NDArray[np.object_] | None = None  # each a COCO `segmentation`: RLE or polygons
    mask_area: Floats | None = (
        None  # where the source gave no boxes, which then lie around the masks
    )

    @classmethod
    def from_xywh(cls, image: Ints, category: Ints, xywh: Floats, score: Floats) -> "Detections":
        return cls(image, category, xywh_to_xyxy(xywh), xywh[:, 2:].copy(), score)

    @property
    def xywh(self) -> Floats:
        return np.hstack([self.boxes[:, :2], self.sides])

    @property
    def area(self) -> Floats:
        return self.sides[:, 0] * self.sides[:, 1] if self.mask_area is None else self.mask_area
