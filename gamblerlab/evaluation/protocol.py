"""The rules of scoring: which detections and boxes count, and up to how many."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from gamblerlab.data.dataset import Dataset, Floats
from gamblerlab.errors import InputError, unknown_name

# Built as the official scorers build them: the last bit of a threshold decides real ties.
IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
AREA_RANGES = np.array([[0, 1e5], [0, 32], [32, 96], [96, 1e5]]) ** 2  # all, small, medium, large

ProtocolName = Literal["auto", "coco", "lvis", "lvis-fixed", "voc07", "voc"]
IouType = Literal["bbox", "segm"]
NO_CAP = 2**31 - 1
_CAPS = {
    "coco": (100, "per image and class"),
    "lvis": (300, "per image"),
    "lvis-fixed": (10_000, "per class"),
    "voc07": (NO_CAP, "per image and class"),
    "voc": (NO_CAP, "per image and class"),
}


@dataclass(frozen=True)
class Protocol:
    """The rules of COCO, of LVIS, of LVIS with the cap moved to classes (AP-fixed), or of VOC."""

    name: str
    cap: int
    iou_type: str = "bbox"

    @property
    def federated(self) -> bool:
        return self.name in ("lvis", "lvis-fixed")

    @property
    def devkit(self) -> bool:
        """Whether the rules are those of PASCAL VOC's development kit."""
        return self.name in ("voc07", "voc")

    @property
    def thresholds(self) -> Floats:
        return IOU_THRESHOLDS[:1] if self.devkit else IOU_THRESHOLDS

    @property
    def recall_steps(self) -> int:
        """AP reads precision at recall 0 and after each step. With 0, it is the whole area."""
        return {"voc07": 10, "voc": 0}.get(self.name, 100)

    @property
    def cap_scope(self) -> str:
        return _CAPS[self.name][1]


def detections_per_image(*, federated: bool) -> int:
    """How many detections a detector keeps in an image, by custom."""
    return _CAPS["lvis" if federated else "coco"][0]


def choose_protocol(
    truth: Dataset, name: str = "auto", cap: int | None = None, iou_type: str = "bbox"
) -> Protocol:
    """Settle the rules for `truth`, or say why it cannot be scored by them."""
    if name == "auto":
        name = "lvis" if truth.federation else "coco"
    if name not in _CAPS:
        raise unknown_name("protocol", name, ["auto", *_CAPS])
    if iou_type not in get_args(IouType):
        raise unknown_name("IoU type", iou_type, get_args(IouType))
    if cap is not None and cap < 1:
        raise InputError(f"The cap on detections must be at least 1, not {cap}.")
    protocol = Protocol(name, cap or _CAPS[name][0], iou_type)
    if protocol.federated and (truth.federation is None or truth.federation.unlisted.any()):
        count = truth.federation.unlisted.sum() if truth.federation else len(truth.image_ids)
        raise InputError(
            f"{truth.split.path}: {count:,} images lack neg_category_ids or "
            "not_exhaustive_category_ids, which LVIS AP needs. Restore them, or score every class "
            "in every image with --protocol coco (in training, --set validation.protocol=coco)."
        )
    return protocol
