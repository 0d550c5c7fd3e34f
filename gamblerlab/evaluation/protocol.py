"""The rules of scoring: which detections and boxes count, and up to how many."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from gamblerlab.data.dataset import Dataset
from gamblerlab.errors import InputError, unknown_name

# Built as the official scorers build them: the last bit of a threshold decides real ties.
IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
AREA_RANGES = np.array([[0, 1e5], [0, 32], [32, 96], [96, 1e5]]) ** 2  # all, small, medium, large

ProtocolName = Literal["auto", "coco", "lvis", "lvis-fixed"]
_CAPS = {
    "coco": (100, "per image and class"),
    "lvis": (300, "per image"),
    "lvis-fixed": (10_000, "per class"),
}


@dataclass(frozen=True)
class Protocol:
    """COCO's rules, LVIS's federated ones, or LVIS's with the cap moved to classes (AP-fixed)."""

    name: str
    cap: int

    @property
    def federated(self) -> bool:
        return self.name != "coco"

    @property
    def cap_scope(self) -> str:
        return _CAPS[self.name][1]


def detections_per_image(*, federated: bool) -> int:
    """How many detections a detector keeps in an image, by custom."""
    return _CAPS["lvis" if federated else "coco"][0]


def choose_protocol(truth: Dataset, name: str = "auto", cap: int | None = None) -> Protocol:
    """Settle the rules for `truth`, or say why it cannot be scored by them."""
    if name == "auto":
        name = "lvis" if truth.federation else "coco"
    if name not in _CAPS:
        raise unknown_name("protocol", name, ["auto", *_CAPS])
    if cap is not None and cap < 1:
        raise InputError(f"The cap on detections must be at least 1, not {cap}.")
    if name != "coco" and (truth.federation is None or truth.federation.unlisted.any()):
        count = truth.federation.unlisted.sum() if truth.federation else len(truth.image_ids)
        raise InputError(
            f"{truth.split.path}: {count:,} images lack neg_category_ids or "
            "not_exhaustive_category_ids, which LVIS AP needs. Restore them, or score every class "
            "in every image with --protocol coco (in training, --set validation.protocol=coco)."
        )
    return Protocol(name, cap or _CAPS[name][0])
