"""Images at the size that figures show them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gamblerlab.data.dataset import Dataset, Floats, ImageId
from gamblerlab.data.images import ImageFile, Size, read_image

MAX_SIDE = 1000


@dataclass(frozen=True)
class Thumbnail:
    id: ImageId
    size: Size  # of the file, which boxes are measured in; `pixels` may be smaller
    pixels: NDArray[np.uint8]
    boxes: Floats  # (M, 4), crowds aside


def thumbnail(dataset: Dataset, file: ImageFile) -> Thumbnail:
    """The only image of `dataset`."""
    image = read_image(file, (MAX_SIDE, MAX_SIDE))
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    boxes = dataset.objects.boxes[~dataset.objects.crowd]
    return Thumbnail(dataset.image_ids[0], file.size, np.asarray(image), boxes)
