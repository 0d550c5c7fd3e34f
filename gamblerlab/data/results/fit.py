"""How well detections fit a dataset, measured quickly on a sample of its images."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gamblerlab.data.dataset import Dataset, Flags, Floats, Ints
from gamblerlab.data.results.detections import Detections

IMAGES = 400
PAIRS = 60_000  # of a detection and a true box, which bounds the time on crowded images
SHIFTS = 4  # other images that each image's detections are tried on, to see what chance finds


def rank_within(group: Ints) -> Ints:
    """Each element's place in its group. Groups come sorted."""
    return np.arange(len(group)) - np.searchsorted(group, group)


def paired_iou(one: Floats, other: Floats) -> Floats:
    sides = (np.minimum(one[:, 2:], other[:, 2:]) - np.maximum(one[:, :2], other[:, :2])).clip(0)
    shared = sides[:, 0] * sides[:, 1]
    areas = sum((each[:, 2] - each[:, 0]) * (each[:, 3] - each[:, 1]) for each in (one, other))
    return shared / np.maximum(areas - shared, 1e-12)


@dataclass(frozen=True)
class Sample:
    """Some images' true boxes, and their best detections: about twice as many."""

    truth: Dataset
    found: Detections  # by image, best first
    true_rows: Ints  # by image

    @classmethod
    def of(cls, truth: Dataset, found: Detections, images: int = IMAGES) -> "Sample":
        count, objects = len(truth.files), truth.objects
        real = ~objects.crowd
        held = np.bincount(objects.image[real], minlength=count)
        spoken = np.bincount(found.image, minlength=count)
        kept = np.minimum(spoken, 2 * held + 3)
        candidates = np.random.default_rng(0).permutation(np.flatnonzero(held * spoken))[:images]
        within = np.cumsum((held * kept)[candidates]) <= PAIRS * images / IMAGES
        chosen = np.zeros(count, bool)
        chosen[candidates[: max(3, within.sum())]] = True
        rows = np.flatnonzero(chosen[found.image])
        rows = rows[np.lexsort((-found.score[rows], found.image[rows]))]
        rows = rows[rank_within(found.image[rows]) < kept[found.image[rows]].clip(max=300)]
        true_rows = np.flatnonzero(chosen[objects.image] & real)
        return cls(
            truth, found[rows], true_rows[np.argsort(objects.image[true_rows], kind="stable")]
        )

    @cached_property
    def possible(self) -> int:
        """The most hits that there could be."""
        images = self.found.image, self.truth.objects.image[self.true_rows]
        counts = [np.bincount(each, minlength=len(self.truth.files)) for each in images]
        return int(np.minimum(*counts).sum())

    def _pairs(self, image: Ints) -> tuple[Ints, Ints]:
        """Each detection with each true box of the image that it is taken to be in."""
        true_image = self.truth.objects.image[self.true_rows]
        starts, stops = (np.searchsorted(true_image, image, side) for side in ("left", "right"))
        detection = np.repeat(np.arange(len(image)), stops - starts)
        return detection, self.true_rows[starts[detection] + rank_within(detection)]

    @cached_property
    def _own_pairs(self) -> tuple[Ints, Ints]:
        return self._pairs(self.found.image)

    @cached_property
    def _alike(self) -> tuple[Ints, Ints]:
        detection, true = self._own_pairs
        same = self.found.category[detection] == self.truth.objects.category[true]
        return detection[same], true[same]

    @cached_property
    def near(self) -> tuple[Ints, Ints, Floats]:
        """The pairs that overlap by half, whatever their classes; best detection first."""
        detection, true = self._own_pairs
        iou = paired_iou(self.found.boxes[detection], self.truth.objects.boxes[true])
        return detection[iou >= 0.5], true[iou >= 0.5], iou[iou >= 0.5]

    def hits(self, *, category: Ints | None = None, boxes: Floats | None = None) -> float:
        """The true boxes found, with other classes or boxes if those are given.

        One counts half at IoU 0.5 and whole at 0.75, so that a near miss of a reading shows.
        """
        objects = self.truth.objects
        if boxes is None:
            detection, true, iou = self.near
            category = self.found.category if category is None else category
            same = category[detection] == objects.category[true]
            true, iou = true[same], iou[same]
        else:
            detection, true = self._alike
            iou = paired_iou(boxes[detection], objects.boxes[true])
        return sum(len(np.unique(true[iou >= least])) for least in (0.5, 0.75)) / 2

    @cached_property
    def confusion(self) -> tuple[Ints, Ints]:
        """For each true box that any detection lies on: the best one's class, and its own."""
        detection, true, _ = self.near
        true, first = np.unique(true, return_index=True)
        return self.found.category[detection[first]], self.truth.objects.category[true]

    def _found_elsewhere(self, image: Ints, category: Ints, boxes: Floats) -> float:
        """The true boxes that these find when each image's go to another image."""
        images, position = np.unique(image, return_inverse=True)
        objects, total = self.truth.objects, 0
        steps = np.unique(np.arange(1, SHIFTS + 1) * len(images) // (SHIFTS + 1))
        for step in steps[steps > 0]:
            detection, true = self._pairs(np.roll(images, step)[position])
            same = category[detection] == objects.category[true]
            detection, true = detection[same], true[same]
            total += len(np.unique(true[paired_iou(boxes[detection], objects.boxes[true]) >= 0.5]))
        return total / max(1, int((steps > 0).sum()))

    @cached_property
    def beats_chance(self) -> bool:
        """Whether detections find more in their own images than in others, however little."""
        return self._beyond_chance > 0

    @property
    def has_learned(self) -> bool:
        """The same, by more than a lucky hit or two."""
        return self._beyond_chance > min(2.5, 0.1 * self.possible)

    @cached_property
    def _beyond_chance(self) -> float:
        """The hits over and above the most that chance would plausibly give."""
        found, objects = self.found, self.truth.objects
        detection, true, _ = self.near
        same: Flags = found.category[detection] == objects.category[true]
        hits = len(np.unique(true[same]))
        if hits == 0 or hits >= 0.8 * self.possible:
            return hits
        chance = self._found_elsewhere(found.image, found.category, found.boxes)
        beyond = hits - 1.25 * chance - 2.5 * float(np.sqrt(chance))
        if beyond > 3:
            return beyond
        # Where all images are much alike, as from one still camera, the truth itself would fail.
        own = objects[self.true_rows]
        alike = self._found_elsewhere(own.image, own.category, own.boxes) > 0.4 * len(own)
        return hits if alike else beyond
