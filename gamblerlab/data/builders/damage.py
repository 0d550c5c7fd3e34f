"""Wrong boxes, drawn at random: for noisy datasets, and for calibrating the search for errors."""

from dataclasses import fields
from typing import Any

import numpy as np

from gamblerlab.data.dataset import Dataset, Floats, Ints, Objects


def as_objects(image: Ints, category: Ints, boxes: Floats, ids: Any) -> Objects:
    area, plain = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1), np.zeros(len(image), bool)
    return Objects(image, category, boxes, area, area, plain, plain, ids)


def joined(*parts: Objects) -> Objects:
    return Objects(
        *(
            np.concatenate([getattr(each, field.name) for each in parts])
            for field in fields(Objects)
        )
    )


def _limits(dataset: Dataset, rows: Ints) -> Floats:
    """The size of each box's image. Where none is recorded, the reach of all boxes stands in."""
    sizes = dataset.sizes[dataset.objects.image[rows]]
    return np.where(sizes > 0, sizes, dataset.objects.boxes[:, 2:].max(axis=0, initial=1))


def moved_sides(dataset: Dataset, rows: Ints, shifts: Floats) -> Floats:
    """The boxes at `rows`, with each side moved by its `shifts` times the box's size."""
    old = dataset.objects[rows]
    sizes = np.tile(dataset.sizes[old.image], 2)
    moved = old.boxes + shifts * np.tile(old.boxes[:, 2:] - old.boxes[:, :2], 2)
    return moved.clip(0, np.where(sizes > 0, sizes, np.inf))


def placed_anywhere(dataset: Dataset, rows: Ints, places: Floats) -> Floats:
    """Boxes as large as those at `rows`, in the same images. `places` `(M, 2)` run from 0 to 1."""
    boxes = dataset.objects.boxes[rows]
    sides = boxes[:, 2:] - boxes[:, :2]
    corner = places * (_limits(dataset, rows) - sides).clip(0)
    return np.hstack([corner, corner + sides])
