"""Average recall from a match table, with each image counted any whole number of times."""

from collections.abc import Sequence

import numpy as np

from gamblerlab.data.dataset import Floats
from gamblerlab.evaluation.matching import MatchTable
from gamblerlab.evaluation.metrics import Counts, Figure, defined_mean
from gamblerlab.evaluation.precision import class_totals
from gamblerlab.evaluation.protocol import Protocol


def recall_figures(protocol: Protocol) -> dict[str, tuple[int, int]]:
    """Each figure's area range, and how many detections of an image and class it admits."""
    if protocol.devkit:
        return {}
    limits = [] if protocol.federated else [each for each in (1, 10, 100) if each < protocol.cap]
    figures = {f"AR{limit}": (0, limit) for limit in (*limits, protocol.cap)}
    return figures | {f"AR{size}": (at, protocol.cap) for at, size in enumerate("sml", 1)}


class AverageRecall:
    """The share of true boxes found, averaged over IoU thresholds and then over classes."""

    def __init__(self, table: MatchTable) -> None:
        figures, objects = recall_figures(table.protocol), table.truth.objects
        ranges, limits = np.array(list(figures.values()), np.int64).reshape(-1, 2).T
        rows = np.flatnonzero(table.hit.view(np.uint64) > 0)  # the four area ranges at once
        thresholds = len(table.protocol.thresholds)
        shares = np.array([bits.bit_count() / thresholds for bits in range(2**thresholds)])
        share = shares[table.hit[rows].take(ranges, axis=1)]
        admitted = table.rank[rows, None] < limits
        self.classes = len(table.truth.names)
        self.hits = table.image[rows], table.category[rows], share * admitted
        self.true_boxes = objects.image, objects.category, table.counted.take(ranges, axis=1) * 1.0
        self.figures: Sequence[Figure] = [
            Figure(name, np.flatnonzero(table.counted[:, at]), "recall")
            for name, (at, _) in figures.items()
        ]

    def __call__(self, counts: Counts) -> Floats:
        found = class_totals(*self.hits, counts, self.classes)
        with np.errstate(invalid="ignore"):
            return defined_mean(100 * found / class_totals(*self.true_boxes, counts, self.classes))
