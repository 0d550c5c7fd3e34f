"""Per-class measures of a dataset: the thesis's, and those of the ILSVRC supplement.

Crowds are left out, and VOC's difficult objects count. A measure is NaN where it is undefined.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from gamblerlab.data.dataset import Dataset, Floats, Ints
from gamblerlab.data.locate import find_images
from gamblerlab.data.proposals import PER_IMAGE, read_proposals, search_method, search_proposals
from gamblerlab.evaluation.overlap import first_hits, matching_among, matching_pairs, touching

MAX_EXACT = 20_000  # boxes of a class up to which every pair is compared
SAMPLED_PAIRS = 2_000_000  # beyond that; the standard error is then at most 0.036 points


def _mean_by(category: Ints, values: Floats | Ints, classes: int) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.bincount(category, values, classes) / np.bincount(category, minlength=classes)


def with_sizes(dataset: Dataset, folder: Path | None = None) -> Dataset:
    """The dataset with every image's size, read from the file where it was not recorded."""
    unsized = (dataset.sizes == 0).any(axis=1)
    if not unsized.any():
        return dataset
    sizes = dataset.sizes.copy()
    sizes[unsized] = [file.size for file in find_images(dataset.select(unsized), folder)]
    return replace(dataset, sizes=sizes)


def class_measures(dataset: Dataset, seed: int = 0) -> pd.DataFrame:
    """A row per class: every measure of `LABELS` but clutter, and the standard error of CPL."""
    classes = len(dataset.names)
    objects = dataset.objects[~dataset.objects.crowd]
    objects = objects[np.lexsort((objects.image, objects.category))]
    sizes = np.where(dataset.sizes > 0, dataset.sizes, np.nan)[objects.image]
    unit = objects.boxes / np.tile(sizes, 2)
    by_class = np.split(unit, np.cumsum(dataset.instances)[:-1])
    cpl = [
        chance_localization(boxes, np.random.default_rng([seed, at]))
        for at, boxes in enumerate(by_class)
    ]
    cell = objects.category * len(dataset.files) + objects.image
    area = (unit[:, 2:] - unit[:, :2]).clip(0).prod(axis=1)
    return pd.DataFrame(
        {
            "instances": dataset.instances,
            "instances_per_image": _mean_by(*dataset.cells[1:], classes),
            "cpl": [value for value, _ in cpl],
            "cpl_se": [error for _, error in cpl],
            "scale": 100 * _mean_by(objects.category, area, classes),
            "neighbours": _mean_by(objects.category, touching(cell, objects.boxes), classes),
        }
    )


def chance_localization(boxes: Floats, random: np.random.Generator) -> tuple[float, float]:
    """The share of pairs of distinct boxes with IoU of 0.5 or more, and its standard error."""
    count = len(boxes)
    if count < 2 or np.isnan(boxes).any():
        return np.nan, np.nan
    if count <= MAX_EXACT:
        return 100 * matching_pairs(np.asfortranarray(boxes)) / math.comb(count, 2), 0
    first = random.integers(count, size=SAMPLED_PAIRS)
    second = (first + random.integers(1, count, SAMPLED_PAIRS)) % count
    share = matching_among(boxes, first, second) / SAMPLED_PAIRS
    return 100 * share, 100 * math.sqrt(share * (1 - share) / SAMPLED_PAIRS)


def clutter(dataset: Dataset, proposals: Iterable[Floats]) -> Floats:
    """Per class, log2 of the mean rank of the first proposal to hit an instance in an image.

    `proposals` are each image's, best first. With no hit among the first 1,000 the rank is 1,001.
    """
    objects = dataset.objects[~dataset.objects.crowd]
    objects = objects[np.lexsort((objects.category, objects.image))]
    starts = np.searchsorted(objects.image, np.arange(len(dataset.files) + 1))
    ranks = np.empty(len(objects), np.int64)
    for image, boxes in enumerate(proposals):
        rows = slice(starts[image], starts[image + 1])
        places = np.arange(1, len(boxes) + 1)
        ranks[rows] = first_hits(
            objects.image[rows], objects.boxes[rows], np.full(len(boxes), image), boxes, places
        )
    _, category, counts = dataset.cells
    first = np.minimum.reduceat(ranks, np.cumsum(counts) - counts).clip(max=PER_IMAGE + 1)
    return np.log2(_mean_by(category, first, len(dataset.names)))


def measure_clutter(
    dataset: Dataset, proposals: Path | None, folder: Path | None
) -> tuple[Floats, str]:
    """Clutter by a proposals file, or else by searching the images; and the method's name."""
    if proposals:
        return clutter(
            dataset, read_proposals(proposals, dataset)
        ), f"the proposals in {proposals.name}"
    method = search_method()
    labelled = dataset.select(np.bincount(dataset.cells[0], minlength=len(dataset.files)) > 0)
    return clutter(labelled, search_proposals(find_images(labelled, folder))), method
