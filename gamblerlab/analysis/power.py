"""How many seeds or images it would take to detect a difference."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from gamblerlab.data.dataset import Floats
from gamblerlab.evaluation.uncertainty import ALPHA, POWER, Estimate, share_taken_off

MOST_SEEDS, MOST_FOLD = 100, 1000  # beyond which a plan is no plan


@dataclass(frozen=True)
class Plan:
    """What would detect a true difference of `detect` with this `power`.

    `seeds` (a side) and `images` are totals, and each would do it alone; `None` where no number
    would. Where neither would, `both` is a pair that does. `limit` is the larger source of doubt.
    """

    detect: float
    power: float
    limit: str
    seeds: int | None
    images: int | None
    both: tuple[int, int] | None = None


def _caution(df: Floats) -> Floats:
    """A variance from little evidence is more often too small than too large.

    Planning on this multiple of it gives the stated power on average (by the noncentral t).
    """
    level = special.ndtri(1 - ALPHA / 2)
    return (special.nctdtrit(df.clip(1, 1e4), level, POWER) / (level + special.ndtri(POWER))) ** 2


def plan(pilot: Estimate, runs: int, images: int, detect: float) -> Plan:
    """`pilot` is of one figure, from `runs` a side. With one run, seeds cannot be planned."""
    overlap = np.minimum(pilot.overlap, pilot.images)
    luck = pilot.seeds.clip(0) * _caution(pilot.seeds_df)

    def enough(seeds: int, fold: float) -> bool:
        own = overlap * runs / seeds / fold
        future = replace(
            pilot,
            images=((pilot.images - overlap) / fold + own) * _caution(pilot.images_df),
            images_df=(pilot.images_df + 1) * fold - 1,
        )
        if runs > 1:
            future = replace(
                future,
                seeds=luck * runs / seeds + own * (1 - share_taken_off(seeds, pilot.paired)),
                seeds_df=pilot.seeds_df * (seeds - 1) / (runs - 1),
            )
        return bool(future.detectable()[0] <= detect)

    def least_images(seeds: int) -> int | None:
        if not enough(seeds, MOST_FOLD):
            return None
        low, high = images - 1, images * MOST_FOLD
        while high - low > max(1, high // 200):
            middle = max(low + 1, math.isqrt(low * high))
            low, high = (low, middle) if enough(seeds, middle / images) else (middle, high)
        return high

    counts = range(runs, MOST_SEEDS + 1) if runs > 1 else range(0)
    possible = bool(counts) and enough(MOST_SEEDS, 1)
    seeds = next(count for count in counts if enough(count, 1)) if possible else None
    alone, both = least_images(runs), None
    if seeds is None and alone is None and counts and enough(MOST_SEEDS, MOST_FOLD):
        # Twice the fewest seeds that could ever do it leave about half of the doubt to images.
        count = min(2 * next(count for count in counts if enough(count, MOST_FOLD)), MOST_SEEDS)
        both = count, least_images(count) or images * MOST_FOLD
    from_images = replace(pilot, seeds=np.zeros(1)).margin()[0] ** 2
    limit = "images" if 2 * from_images >= pilot.margin()[0] ** 2 else "seeds"
    if (seeds is None) != (alone is None):
        limit = "images" if seeds is None else "seeds"
    return Plan(detect, POWER, limit, seeds, alone, both)
