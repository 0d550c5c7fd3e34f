"""Properties of classes that may explain where a method helps."""

import numpy as np
import pandas as pd

from gamblerlab.data.dataset import Dataset

LABELS = {
    "frequency": "Instances",
    "size": "Mean box area (% of the image)",
    "entropy": "Instances per image that has the class",  # the thesis's "class entropy"
}


def class_properties(dataset: Dataset) -> pd.DataFrame:
    """A row per class, crowds aside, and NaN where it has no box."""
    classes = len(dataset.names)
    objects = dataset.objects[~dataset.objects.crowd]
    pixels = dataset.sizes.prod(axis=1)[objects.image]
    sized = objects[pixels > 0]
    shares = sized.box_area.clip(0) / pixels[pixels > 0]
    with np.errstate(invalid="ignore"):
        size = np.bincount(sized.category, shares, classes) / np.bincount(
            sized.category, None, classes
        )
        entropy = dataset.instances / np.bincount(dataset.cells[1], minlength=classes)
    return pd.DataFrame({"frequency": dataset.instances, "size": 100 * size, "entropy": entropy})
