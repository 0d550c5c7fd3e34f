"""Samplers pick the images of each epoch."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gamblerlab.data.dataset import Dataset, Ints

# An epoch's images in order. All of its randomness must come from the generator, so that a
# resumed run sees the same batches.
Sampler = Callable[[np.random.Generator], Ints]


@dataclass(frozen=True)
class Shuffle:
    """Every image once."""

    images: int

    def __call__(self, random: np.random.Generator) -> Ints:
        return random.permutation(self.images)


class RepeatFactor:
    """Gupta and others, 2019: an image comes as often as its rarest class asks for.

    A class in a share `f` of the images asks for `sqrt(threshold / f)` times, and at least once.
    """

    def __init__(self, dataset: Dataset, threshold: float) -> None:
        objects, images = dataset.objects[~dataset.objects.crowd], len(dataset.files)
        image, category = np.unique([objects.image, objects.category], axis=1)
        self.factors = np.ones(images)
        np.maximum.at(
            self.factors, image, np.sqrt(threshold * images / np.bincount(category)[category])
        )

    def __call__(self, random: np.random.Generator) -> Ints:
        times = (self.factors + random.random(len(self.factors))).astype(np.int64)
        return random.permutation(np.repeat(np.arange(len(times)), times))


def with_boxes_only(sampler: Sampler, dataset: Dataset) -> Sampler:
    labelled = dataset.objects.image[~dataset.objects.crowd]

    def sample(random: np.random.Generator) -> Ints:
        images = sampler(random)
        return images[np.isin(images, labelled)]

    return sample
