"""From draws to estimates: of one method's figures, and of two methods' differences."""

from dataclasses import dataclass

import numpy as np

from gamblerlab.data.dataset import Flags, Floats, Ints
from gamblerlab.evaluation.bootstrap import Draws
from gamblerlab.evaluation.clusters import effective_count
from gamblerlab.evaluation.uncertainty import Estimate, estimate

# Below these, a resample cannot show how much a figure would vary on other images.
MIN_INSTANCES = 10
MIN_IMAGES = 5
MIN_CLUSTERS = 2


@dataclass(frozen=True)
class Evidence:
    """What the figures at `rows` of some draws rest on. All arrays are `(F,)`."""

    draws: Draws
    rows: Ints
    instances: Ints
    images: Ints
    units: Floats  # the equal, independent clusters that those images are worth
    judged: Flags  # whether that is enough for an interval

    @classmethod
    def of(cls, draws: Draws, rows: Ints) -> "Evidence":
        counts = []
        for row in rows:
            boxes = draws.figures[row].boxes
            images = np.flatnonzero(np.bincount(draws.truth.objects.image[boxes]))
            sizes = np.bincount(draws.clusters.member[images])
            counts.append(
                (len(boxes), len(images), np.count_nonzero(sizes), effective_count(sizes))
            )
        table = np.array(counts).reshape(-1, 4)
        instances, images, clusters = table[:, :3].T.astype(np.int64)
        judged = (instances >= MIN_INSTANCES) & (images >= MIN_IMAGES) & (clusters >= MIN_CLUSTERS)
        return cls(draws, rows, instances, images, table[:, 3], judged)

    def level(self, method: str) -> Estimate:
        return self._estimate([self.draws.values[method][:, self.rows]], [1])

    def difference(self, baseline: str, method: str, partners: list[int] | None) -> Estimate:
        """`partners` are as from `Draws.partners`."""
        one, other = (self.draws.values[name][:, self.rows] for name in (baseline, method))
        if partners is None:
            return self._estimate([one, other], [-1, 1])
        return self._estimate([other[partners] - one], [1], paired=True)

    def _estimate(self, sides: list[Floats], signs: list[int], *, paired: bool = False) -> Estimate:
        return estimate(sides, signs, self.units, self.draws.clusters.widening, paired=paired)

    def ends(self, found: Estimate, *, of_difference: bool = False) -> tuple[Floats, Floats]:
        """The 95% interval, within what the figures can be; NaN where it is not `judged`."""
        least, most = np.array([self.draws.figures[row].bounds for row in self.rows], np.float64).T
        bounds = (least - most, most - least) if of_difference else (least, most)
        margin = np.where(self.judged, found.margin(), np.nan)
        return (found.value - margin).clip(*bounds), (found.value + margin).clip(*bounds)
