"""Images that results say nothing of: a lost shard, or just a threshold on the scores?"""

import math
from dataclasses import dataclass

import numpy as np

from gamblerlab.data.dataset import Flags, Floats, Ints
from gamblerlab.data.results.detections import Detections

LEVEL = 1e-3  # the chance of so much silence from an honest detector, below which it is refused
MOSTLY_FAINT = 0.25  # a share of faint images that explains any number of silent ones


@dataclass(frozen=True)
class Coverage:
    """What one result says of each of the `N` images."""

    silent: Flags  # it does not mention the image
    faint: Flags  # it nearly did not: it has one detection there, or only weak ones
    graded: bool  # its scores differ at all
    classes: Ints  # those that it ever names

    @classmethod
    def of(cls, found: Detections, mentioned: Flags) -> "Coverage":
        scores = _stretched(found.score)
        spoken, floor = np.bincount(found.image, minlength=len(mentioned)), scores.min()
        top = np.full(len(mentioned), floor)
        np.maximum.at(top, found.image, scores)
        weak = top < floor + (np.median(top[spoken > 0]) - floor) / 3
        return cls(
            ~mentioned,
            mentioned & (weak | (spoken < 2)),
            bool(top.max() > floor),
            np.flatnonzero(np.bincount(found.category)),
        )

    def unexplained(self, image: Ints, category: Ints) -> tuple[int, float]:
        """The silent images among those that hold these objects, as a count and as a share.

        Both are 0 unless that is beyond an honest detector.

        A threshold that silences many images leaves many others only just above it, and the more
        objects an image holds, the less often either happens.
        """
        objects = np.bincount(image[np.isin(category, self.classes)], minlength=len(self.silent))
        silent = int((self.silent & (objects > 0)).sum())
        strata = [objects >= least for least in (1, 2, 3, 5, 8)]
        if silent and (any(map(self._beyond_faint, strata)) or self._in_a_pattern(objects > 0)):
            return silent, silent / int((objects > 0).sum())
        return 0, 0.0

    def _beyond_faint(self, among: Flags) -> bool:
        silent, faint = (int((each & among).sum()) for each in (self.silent, self.faint))
        heard = int(among.sum()) - silent
        if heard < 5 or (faint + 0.5) / heard > MOSTLY_FAINT:
            return False
        # A negative binomial tail: how rare `silent` is, at these odds against a faint image.
        odds, shape = 0.5 + 16 * (faint + 1) / heard, faint + 0.3
        share = odds / (1 + odds)
        if silent <= odds * shape:
            return False
        term = math.lgamma(silent + shape) - math.lgamma(shape) - math.lgamma(silent + 1)
        term += silent * math.log(share) + shape * math.log1p(-share)
        return math.exp(term) * (1 + odds) < LEVEL

    def _in_a_pattern(self, among: Flags) -> bool:
        """Whether just one worker's images are silent: every n-th, or one long stretch."""
        place, silent = np.flatnonzero(among), self.silent[among]
        if not self.graded or silent.mean() > 0.6:
            return False
        for workers in range(2, 65):
            held, lost = (
                np.bincount(each % workers, minlength=workers) for each in (place, place[silent])
            )
            if (held == lost).any() and held[held == lost].max() * -np.log10(silent.mean()) > 9:
                return True
        edges = np.flatnonzero(np.diff(silent, prepend=False, append=False))
        *others, longest = np.sort(edges[1::2] - edges[::2])
        rate = (sum(others) + 1) / (len(silent) - longest + 2)
        surprise = longest * -np.log10(rate) - np.log10(len(silent))
        return bool(
            longest >= max(8, 0.03 * len(silent), 8 * max(others, default=0)) and surprise > 9
        )


def _stretched(scores: Floats) -> Floats:
    """Probabilities as logits, on which scale they spread about evenly."""
    if scores.min() < 0 or scores.max() > 1:
        return scores
    scores = scores.clip(1e-3, 1 - 1e-3)
    return np.log(scores / (1 - scores))
