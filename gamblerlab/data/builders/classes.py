"""A dataset cut down to some of its classes."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from gamblerlab.data.builders.source import open_source
from gamblerlab.data.builders.writer import Edit, write_dataset


def write_classes(data: Path, split: str, ids: Collection[int], out: Path, overwrite: bool) -> None:
    """Write the categories with these `ids`, their boxes, and the images that have any."""
    source = open_source(data, split, [out], overwrite)
    dataset = source.dataset
    classes = np.isin(dataset.category_ids, list(ids))
    objects = classes[dataset.objects.category]
    images = np.bincount(dataset.objects.image[objects], minlength=len(dataset.files)) > 0
    step = {"command": "difficulty", "classes": dataset.category_ids[classes].tolist()}
    write_dataset(source, Edit(step, images, objects, keep_categories=classes), out)
