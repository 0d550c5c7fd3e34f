"""Images and runs as figures name and show them."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gamblerlab.data.dataset import Dataset, Floats, ImageId
from gamblerlab.data.images import ImageFile, Size, read_image

MAX_SIDE = 1000


@dataclass(frozen=True)
class Photograph:
    id: ImageId
    size: Size  # of the file, which boxes are measured in; `pixels` may be smaller
    pixels: NDArray[np.uint8]
    boxes: Floats  # (M, 4), crowds aside


def photograph(dataset: Dataset, file: ImageFile) -> Photograph:
    """The only image of `dataset`."""
    image = read_image(file, (MAX_SIDE, MAX_SIDE))
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    boxes = dataset.objects.boxes[~dataset.objects.crowd]
    return Photograph(dataset.image_ids[0], file.size, np.asarray(image), boxes)


def short_names(paths: list[Path]) -> list[str]:
    """The least of each path that tells it from the others."""
    paths = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100
    bare = [path.with_name(path.name.removesuffix(".gz").removesuffix(".json")) for path in paths]
    for depth in range(1, max(len(path.parts) for path in paths) + 1):
        names = ["/".join(path.parts[-depth:]) for path in bare]
        if len(set(names)) == len(names):
            return names
    return [f"{path.name} ({at})" for at, path in enumerate(paths, 1)]
