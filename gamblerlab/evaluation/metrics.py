"""What the bootstrap needs of a metric."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gamblerlab.data.dataset import Floats, Ints
from gamblerlab.evaluation.matching import MatchTable

Counts = NDArray[np.int32]  # (N, B): how often each image occurs in each of `B` weightings


@dataclass(frozen=True)
class Figure:
    """One number that a metric gives."""

    name: str
    boxes: Ints = field(repr=False)  # the rows of the true boxes that bear on it
    kind: str = "summary"  # figures of one kind share a table: "summary", "class", ...
    bounds: tuple[float, float] = (0, 100)
    higher_is_better: bool = True


class Statistic(Protocol):
    """A metric of one result. Every result of a benchmark must give the same `figures`."""

    figures: Sequence[Figure]

    def __call__(self, counts: Counts) -> Floats:
        """`(F, B)`, NaN where undefined. It is called from several threads at once."""


Metric = Callable[[MatchTable], Statistic]


def defined_mean(values: Floats) -> Floats:
    """The mean over the first axis of what is not NaN; NaN where nothing is."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0)
