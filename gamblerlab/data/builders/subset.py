"""`make-subset`: a fraction of the images."""

import logging
import math
from pathlib import Path

import numpy as np

from gamblerlab.data.builders.source import open_source
from gamblerlab.data.builders.thinning import Thinning, thinning
from gamblerlab.data.builders.writer import Edit, write_dataset
from gamblerlab.data.dataset import Dataset, Ints
from gamblerlab.errors import InputError
from gamblerlab.files import PathLike

log = logging.getLogger(__name__)


def make_subset(
    data: PathLike,
    out: PathLike,
    *,
    fraction: float,
    keep_classes: bool = False,
    seed: int = 0,
    split: str | None = None,
    images: PathLike | None = None,
    overwrite: bool = False,
) -> Thinning:
    """Write a random `fraction` of the images. With one seed, smaller subsets lie in larger ones.

    `keep_classes` first takes a few images that between them show every class.
    """
    if not 0 < fraction <= 1:
        raise InputError(
            f"--fraction must be above 0 and at most 1, such as 0.1, not {fraction:g}."
        )
    source = open_source(data, split, [Path(out)], overwrite, images)
    dataset = source.dataset
    # Images are taken in one order whatever the fraction, which is what nests the subsets.
    rank = np.random.default_rng(seed).permutation(len(dataset.image_ids))
    count = max(1, math.floor(fraction * len(rank) + 0.5))
    if keep_classes:
        cover = _cover(dataset, rank)
        rank[cover] = -1
        if len(cover) > count:
            log.warning("Keeping every class took %d images, not %d.", len(cover), count)
            count = len(cover)
    keep = np.zeros(len(rank), bool)
    keep[np.argsort(rank, kind="stable")[:count]] = True
    step = {
        "command": "make-subset",
        "fraction": fraction,
        "keep_classes": keep_classes,
        "seed": seed,
    }
    write_dataset(source, Edit(step, keep_images=keep), Path(out))
    return thinning(dataset, keep)


def _cover(dataset: Dataset, rank: Ints) -> list[int]:
    """For each class not yet shown, rarest first, its image that shows the most others."""
    image, category, _ = dataset.cells
    spread = np.bincount(category, minlength=len(dataset.names))
    holders = np.split(image[np.argsort(category, kind="stable")], np.cumsum(spread)[:-1])
    novelty = np.bincount(image, minlength=len(rank))
    shown = spread == 0
    cover = []
    for rare in np.argsort(spread, kind="stable"):
        if shown[rare]:
            continue
        candidates = holders[rare]
        best = int(candidates[np.lexsort((rank[candidates], -novelty[candidates]))[0]])
        cover.append(best)
        own = category[slice(*np.searchsorted(image, [best, best + 1]))]
        for each in own[~shown[own]]:
            novelty[holders[each]] -= 1
        shown[own] = True
    return cover
