"""The other things that results may have meant, for when they do not fit as they stand."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from gamblerlab.data.class_lists import declared_classes
from gamblerlab.data.coco import index_of
from gamblerlab.data.dataset import Dataset, Floats, Ints, xywh_to_xyxy
from gamblerlab.data.layouts import find_splits
from gamblerlab.data.load import read_split
from gamblerlab.data.results.fit import Sample
from gamblerlab.errors import InputError

# The ids that COCO's 80 classes skip.
_COCO_IDS = np.setdiff1d(np.arange(1, 91), [12, 26, 29, 30, 45, 66, 68, 69, 71, 83])
_SIDES = sorted({*range(224, 1537, 32), 100, 300, 500, 600, 1000, 1333, 2048})
_FACTORS = (0.25, 0.5, 2, 4)


@dataclass(frozen=True)
class Numbering:
    """The number that some tool gives each of the dataset's classes; -1 for none."""

    name: str
    numbers: Ints

    def positions(self, used: Ints) -> Ints | None:
        """The classes that `used` stand for, if all stand for one."""
        index = {number: at for at, number in enumerate(self.numbers.tolist()) if number >= 0}
        found = [index.get(number, -1) for number in used.tolist()]
        return None if -1 in found else np.array(found, np.int64)


def numberings(truth: Dataset) -> dict[str, Numbering]:
    """By a short key. They need not differ."""
    count, ids = len(truth.names), truth.category_ids
    rank = np.arange(count)
    found = {
        "ids": Numbering("the dataset's own ids", ids),
        "from 0": Numbering("contiguous class indices from 0", rank),
        "from 1": Numbering("contiguous class indices from 1", rank + 1),
        "low": Numbering("ids that are one too low", ids - 1),
        "high": Numbering("ids that are one too high", ids + 1),
    }
    if count == len(_COCO_IDS):
        found["coco"] = Numbering("COCO's ids, which run to 90", _COCO_IDS)
    orders = {"name order": sorted(truth.names)}
    if declared := declared_classes(truth.split):
        orders["declared"] = declared
    for key, order in orders.items():
        index = index_of(order)
        place = np.array([index.get(name, -2) for name in truth.names])
        shown = f"{_some(order)} (the dataset's ids follow {_some(truth.names)})"
        for start in (0, 1):
            found[f"{key} from {start}"] = Numbering(
                f"indices from {start} into {shown}", place + start
            )
    return found


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")


def swapped_classes(sample: Sample) -> tuple[dict[int, int], int]:
    """The classes whose detections lie on another class's objects, which go unfound otherwise.

    Also returns the number of objects that this concerns.
    """
    said, true = sample.confusion
    classes = len(sample.truth.names)
    cells, counts = np.unique(said * classes + true, return_counts=True)
    said_total, right = (
        np.bincount(said, minlength=classes),
        np.bincount(said[said == true], minlength=classes),
    )
    source, target = np.divmod(cells, classes)
    moved = (source != target) & (counts >= 0.6 * said_total[source])
    moved &= 4 * np.maximum(right[source], right[target]) <= counts
    # Two classes that both lie on a third are a confusion, and no renumbering.
    moved &= np.bincount(target[moved], minlength=classes)[target] == 1
    return dict(zip(source[moved].tolist(), target[moved].tolist(), strict=True)), int(
        counts[moved].sum()
    )


def box_readings(sample: Sample) -> Iterator[tuple[str, str, Floats]]:
    """What the boxes may be, the step that would mend them, and the boxes so mended."""
    xywh, boxes = sample.found.xywh, sample.found.boxes
    start, sides = xywh[:, :2], xywh[:, 2:]
    size = sample.truth.sizes[sample.found.image].astype(np.float64)
    forms = {
        "centres with a width and a height": np.hstack([start - sides / 2, start + sides / 2]),
        "xyxy (two corners)": xywh,
        "[y, x, height, width]": boxes[:, [1, 0, 3, 2]],
        "[ymin, xmin, ymax, xmax]": xywh[:, [1, 0, 3, 2]],
        "[xmin, xmax, ymin, ymax]": xywh[:, [0, 2, 1, 3]],
        "converted from corners twice": xywh_to_xyxy(boxes),
    }
    for name, meant in forms.items():
        yield name, "Write [x, y, width, height], from the top left corner.", meant

    step = "Scale them back to the pixels of each image's file."
    for factor in _FACTORS:
        yield f"at {factor:g} times the images' scale", step, boxes / factor
    if not size.all():
        return
    # No box lies outside the network's input, and some come near its edge.
    extent = boxes[:, 2:].max(axis=0)
    for side in _SIDES:
        longer, shorter = (
            side / size.max(axis=1, keepdims=True),
            side / size.min(axis=1, keepdims=True),
        )
        slack = side - size * longer
        resizings = {
            f"stretched to {side} x {side}": (side / size, 0 * size),
            f"with the longer side at {side}": (longer + 0 * size, 0 * size),
            f"letterboxed to {side} x {side}": (longer + 0 * size, slack / 2),
            f"letterboxed to {side} with the least padding": (longer + 0 * size, slack % 32 / 2),
            f"with the shorter side at {side}": (
                np.minimum(shorter, max(side, 1333) / side * longer) + 0 * size,
                0 * size,
            ),
        }
        for name, (scale, offset) in resizings.items():
            frame = (size * scale + 2 * offset).max(axis=0)
            if 0.3 < (extent / frame).max() < 1.3:
                meant = (boxes - np.tile(offset, 2)) / np.tile(scale, 2)
                yield f"in the pixels of the network's input ({name})", step, meant
    # Any other scale shows in how far the boxes reach, if the images are of one size.
    reach = sample.truth.objects.boxes[sample.true_rows, 2:].mean(axis=0)
    scale = boxes[:, 2:].mean(axis=0) / reach
    for x, y in (
        np.exp(np.mgrid[-4:5, -4:5].reshape(2, -1).T * 0.025) * scale if scale.min() > 0 else ()
    ):
        yield f"about {x:.2g} times too wide and {y:.2g} times too high", step, boxes / [x, y, x, y]


def other_splits(truth: Dataset) -> Iterator[Dataset]:
    """The other parts of the folder that `truth` came from."""
    labels = truth.split.labels
    for place in (labels.parent, labels.parent.parent) if labels.exists() else ():
        with suppress(InputError, OSError):
            splits = find_splits(place)
            own = replace(truth.split, images=None)
            if own in splits and len(splits) > 1:
                others = [each for each in splits if each != own]
                for split in sorted(others, key=lambda each: each.role == "train"):
                    with suppress(InputError):
                        yield read_split(split, splits)
                return
