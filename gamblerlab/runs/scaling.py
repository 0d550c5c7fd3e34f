"""How a preset's other values follow the ones that were chosen, and the dataset."""

import math
from collections.abc import Container
from typing import Any

import numpy as np

from gamblerlab.data.dataset import Dataset
from gamblerlab.runs.settings import Settings

MIN_SHARE_OF_STEPS = 0.25  # that `max_epochs` leaves, since even a tiny dataset needs some
SHARE_IN_CROP = 0.95  # of the boxes, which must fit in a crop
SIZE_UNIT = 32


def scale_schedule(
    preset: Settings, wanted: Settings, chosen: Container[str], dataset: Dataset | None
) -> dict[str, Any]:
    """Keep the images seen and the schedule's shape.

    SGD's rate follows the batch size linearly, and Adam's by its square root.
    """
    old, new = preset.schedule, wanted.schedule
    batch = new.batch_size / old.batch_size
    steps = math.ceil(old.steps / batch)
    if "schedule.steps" in chosen:
        steps = new.steps
    elif dataset and new.max_epochs:
        enough = new.max_epochs * len(dataset.image_ids) / new.batch_size
        steps = math.ceil(min(steps, max(enough, MIN_SHARE_OF_STEPS * steps)))
    rate = old.rate * (batch if new.optimizer == "sgd" else math.sqrt(batch))
    scaled: dict[str, Any] = {
        "schedule.steps": steps,
        "schedule.rate": float(f"{rate:.4g}"),
        "schedule.warmup": min(round(old.warmup / batch), steps // 4),
        "schedule.milestones": tuple(math.ceil(at * steps / old.steps) for at in old.milestones),
        "gambler.rate": float(f"{preset.gambler.rate * math.sqrt(batch):.4g}"),
    }
    if wanted.detector.weights == "none":  # random weights are not worth freezing or sparing
        scaled |= {"detector.frozen_stride": 0, "detector.frozen_norm": False}
        scaled |= {"schedule.backbone_factor": 1.0}
    return scaled


def scale_input(
    preset: Settings, wanted: Settings, chosen: Container[str], dataset: Dataset | None
) -> dict[str, Any]:
    """A detector cannot learn objects that its crops never show whole.

    Where objects are that large, the image shrinks or, if its size was chosen, the crop grows.
    """
    size, crop = wanted.input.image_size, wanted.input.crop
    if crop and dataset and len(objects := dataset.objects[~dataset.objects.crowd]):
        sides = (objects.boxes[:, 2:] - objects.boxes[:, :2]).max(axis=1)
        shares = sides / dataset.sizes[objects.image].max(axis=1)
        large = float(np.quantile(shares.clip(0, 1), SHARE_IN_CROP))
        if large * size > crop and "input.image_size" in chosen:
            crop = SIZE_UNIT * math.ceil(large * size / SIZE_UNIT)
        elif large * size > crop:
            size = max(SIZE_UNIT, SIZE_UNIT * round(crop / large / SIZE_UNIT))
    return {
        "input.image_size": size,
        "input.short_side": round(preset.input.short_side * size / preset.input.image_size),
        "input.crop": crop,
    }


def adapt_parts(wanted: Settings) -> dict[str, Any]:
    """A part of the preset that would undo another choice steps aside."""
    adapted: dict[str, Any] = {}
    if not wanted.input.crop:  # whole images were asked for
        adapted["input.mosaic"] = 0.0
    if wanted.loss.criterion == "quality-focal":
        adapted["loss.alpha"] = 0.5
    if wanted.detector.detectron2:  # which cannot vote, and must detect what we do once exported
        adapted["validation.box_voting"] = False
    return adapted
