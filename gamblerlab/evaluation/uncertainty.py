"""Intervals that cover the choice of images and the luck of training.

A run's score on a validation set strays from its method's in three ways: by the images, which
all runs share; by the run's own luck, on any images; and by its luck on these very images. The
bootstrap sees the first and the third. The spread between runs sees the second and the third.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from gamblerlab.data.dataset import Flags, Floats, Ints
from gamblerlab.evaluation.metrics import defined_mean

ALPHA = 0.05
POWER = 0.8


@dataclass(frozen=True)
class Estimate:
    """`F` figures, each with two variances and their degrees of freedom. All are `(F,)`."""

    value: Floats
    images: Floats
    images_df: Floats
    seeds: Floats
    seeds_df: Floats
    overlap: Floats  # the part of `images` that is the runs' own luck on these images
    paired: bool = False
    seeds_floor: Floats | float = 0.0

    def margin(self, alpha: Floats | float = ALPHA) -> Floats:
        """Half the interval. Each variance gets the t quantile that its own evidence earns."""

        def squared_quantile(df: Floats | float) -> Floats:
            return special.stdtrit(df, alpha / 2) ** 2

        own = squared_quantile(self.seeds_df) * self.seeds.clip(0)
        typical = squared_quantile(np.inf) * self.seeds_floor
        return np.sqrt(squared_quantile(self.images_df) * self.images + np.maximum(own, typical))

    def p_value(self) -> Floats:
        """The level at which the interval just reaches zero."""
        low, high = np.full(len(self.value), -16.0), np.zeros(len(self.value))
        for _ in range(24):
            middle = (low + high) / 2
            excludes = self.margin(10**middle) < abs(self.value)
            low, high = np.where(excludes, low, middle), np.where(excludes, middle, high)
        return np.where(np.isnan(self.value), np.nan, 10**high)

    def detectable(self) -> Floats:
        """The true difference whose interval would exclude zero four times in five."""
        return self.margin() + self.margin(2 * (1 - POWER))

    def moderated(self, among: Flags) -> "Estimate":
        """Trust no figure's runs to agree more closely than those of `among` do on average.

        Of many classes, a few always agree across three seeds by chance, and would look certain.
        """
        among = among & (self.images > 0)
        ratio = (self.seeds[among] / self.images[among]).mean() if among.any() else 0
        return replace(self, seeds_floor=max(ratio, 0) * self.images)


def estimate(
    sides: Sequence[Floats],
    signs: Sequence[int],
    units: Ints | Floats,
    widening: float = 1.0,
    *,
    paired: bool = False,
) -> Estimate:
    """The signed sum of each side's mean over its runs.

    A side is `(runs, F, 1 + B)`, as in `Draws`. `units` counts the images, or the clusters, that
    bear on each figure. If `paired`, the one side holds each pair's difference.
    """
    combined = sum(sign * side.mean(axis=0) for sign, side in zip(signs, sides, strict=True))
    assert isinstance(combined, np.ndarray)
    df = np.maximum(units - 1.0, 1)
    correction = widening * (df + 1) / df
    seeds, seeds_df, overlap = _between_runs(sides, paired)
    images = _variance(combined[:, 1:]) * correction
    return Estimate(combined[:, 0], images, df, seeds, seeds_df, overlap * correction, paired)


def _variance(values: Floats) -> Floats:
    """Over the last axis, leaving out the resamples in which a figure is undefined."""
    values = np.moveaxis(values, -1, 0)
    return defined_mean((values - defined_mean(values)) ** 2)


def share_taken_off(runs: int, paired: bool) -> float:
    """Few runs often agree by chance, so not all of the overlap is taken from their spread."""
    return max(0, 1 - (1.6 if paired else 0.5) / (runs - 1) ** 2)


def _between_runs(sides: Sequence[Floats], paired: bool) -> tuple[Floats, Floats, Floats]:
    """The variance that runs add to the bootstrap's, Welch's degrees of freedom, the overlap."""
    repeated = [side for side in sides if len(side) > 1]
    figures = sides[0].shape[1]
    extra, spread, doubt, overlap = np.zeros((4, figures))
    for side in repeated:
        runs = len(side)
        # A side with a single run is taken to vary as much as the other does.
        weight = 1 / runs + len(sides) - len(repeated)
        own = weight * side[:, :, 0].var(axis=0, ddof=1)
        seen = _variance((side - side.mean(axis=0))[:, :, 1:]).sum(axis=0) / (runs - 1)
        extra += own - weight * seen * share_taken_off(runs, paired)
        overlap += weight * seen
        spread += own
        doubt += own**2 / (runs - 1)
    return (
        extra,
        np.divide(spread**2, doubt, out=np.full(figures, np.inf), where=doubt > 0),
        overlap,
    )


def family_wise(p: Floats) -> Floats:
    """Hochberg's adjusted p-values, which bound the chance of any false claim at all."""
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    scaled = p[order] * np.arange(len(order), 0, -1)
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return adjusted


# scipy.stats has the next two, and the tests hold ours to it. Importing it takes as long as all the
# rest of a small `compare`.


def q_values(p: Floats) -> Floats:
    """Benjamini and Hochberg's false discovery rates, among the values that are not NaN."""
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    scaled = p[order] * len(order) / np.arange(1, len(order) + 1)
    q = np.full(len(p), np.nan)
    q[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return q


def rank_correlation(x: Floats, y: Floats) -> tuple[float, float, float]:
    """Spearman's coefficient with its interval (Fisher's, with Bonett and Wright's variance).

    The coefficient needs three pairs and the interval four; otherwise they are NaN.
    """

    def ranks(values: Floats) -> Floats:
        ordered = np.sort(values)
        return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / 2

    if len(x) < 3 or np.ptp(x) == 0 or np.ptp(y) == 0:
        return np.nan, np.nan, np.nan
    rho = float(np.corrcoef(ranks(x), ranks(y))[0, 1])
    if len(x) < 4:
        return rho, np.nan, np.nan
    # A perfect order among few classes is weak evidence: it counts as one swap short of that.
    limit = 1 - 12 / (len(x) ** 3 - len(x))
    centre = np.arctanh(np.clip(rho, -limit, limit))
    margin = special.ndtri(1 - ALPHA / 2) * np.sqrt((1 + rho**2 / 2) / (len(x) - 3))
    return rho, min(rho, float(np.tanh(centre - margin))), max(rho, float(np.tanh(centre + margin)))
