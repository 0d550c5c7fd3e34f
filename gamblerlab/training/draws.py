"""Which images each training batch has. It follows from the seed and the batch's number."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import count, islice

import numpy as np

from gamblerlab.data.images import Size
from gamblerlab.training.samplers import Sampler

# A mosaic's other images come from so many of the latest draws, and so need no decoding again.
RECENT = 128

Seed = Sequence[int]
# An image; in training, the seed of its augmentation and three images to share a mosaic with.
Draw = tuple[int, Seed | None, *tuple[int, ...]]


def training_draws(
    sampler: Sampler, sizes: Sequence[Size], batch_size: int, seed: int, stream: int, start: int
) -> Iterator[list[Draw]]:
    """Endless batches from number `start` on; wide and tall images apart, to pad less."""

    def batches() -> Iterator[list[Draw]]:
        waiting: dict[bool, list[Draw]] = {True: [], False: []}
        recent: deque[int] = deque(maxlen=RECENT)
        for epoch in count():
            repeats: Counter[int] = Counter()
            random = np.random.default_rng([seed, stream, epoch])
            order = sampler(random).tolist()
            for index, picks in zip(order, random.random((len(order), 3)).tolist(), strict=True):
                recent.append(index)
                others = [recent[int(pick * len(recent))] for pick in picks]
                # An image that comes again within an epoch is augmented afresh.
                place = index + 1 + repeats[index] * len(sizes)
                repeats[index] += 1
                wide = sizes[index][0] >= sizes[index][1]
                waiting[wide].append((index, (seed, stream, epoch, place), *others))
                if len(waiting[wide]) == batch_size:
                    yield waiting[wide]
                    waiting[wide] = []

    return islice(batches(), start, None)
