"""Which boxes of two sets overlap, whatever their classes and their order."""

from dataclasses import dataclass

import numpy as np

from gamblerlab.data.dataset import Flags, Floats, Ints, Objects
from gamblerlab.data.results.detections import Detections
from gamblerlab.evaluation.overlap import Side, box_overlaps

TOUCHING = 0.05


@dataclass(frozen=True)
class Pairs:
    """Boxes of two sets that overlap within an image."""

    one: Ints
    other: Ints
    iou: Floats
    alike: Flags  # of one class

    @classmethod
    def of(
        cls, one: Objects | Detections, other: Objects | Detections, least: float = TOUCHING
    ) -> "Pairs":
        orders = [np.argsort(each.image, kind="stable") for each in (one, other)]
        sides = [
            Side(each.image[order], each.boxes[order], box_area(each)[order])
            for each, order in zip((one, other), orders, strict=True)
        ]
        found = box_overlaps(sides[0], sides[1], np.zeros(len(other), bool), least)
        first, second = orders[0][found.detection], orders[1][found.true]
        return cls(first, second, found.iou, one.category[first] == other.category[second])


def box_area(rows: Objects | Detections) -> Floats:
    return (rows.boxes[:, 2:] - rows.boxes[:, :2]).clip(0).prod(axis=1)
