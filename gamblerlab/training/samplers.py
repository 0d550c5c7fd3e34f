"""Samplers pick the images of each epoch."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gamblerlab.data.dataset import Ints

# An epoch's images in order. All of its randomness must come from the generator, so that a
# resumed run sees the same batches.
Sampler = Callable[[np.random.Generator], Ints]


@dataclass(frozen=True)
class Shuffle:
    """Every image once."""

    images: int

    def __call__(self, random: np.random.Generator) -> Ints:
        return random.permutation(self.images)
