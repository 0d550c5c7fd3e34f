"""How many detections our own detector keeps in an image."""

import numpy as np

from gamblerlab.data.dataset import Dataset
from gamblerlab.evaluation.protocol import detections_per_image
from gamblerlab.runs.settings import ValidationSettings

AP_FIXED = 1000  # its cap is on classes, so an image keeps far more
PER_OBJECT = 3  # a hit often ranks below a few false alarms


def most_objects(*datasets: Dataset) -> int:
    return max(int(np.bincount(each.objects.image).max(initial=0)) for each in datasets)


def detections_kept(rules: ValidationSettings, *, federated: bool, objects: int = 0) -> int:
    """`objects` are those of the most crowded image that is known."""
    if rules.protocol == "lvis-fixed":
        return AP_FIXED
    usual = detections_per_image(federated=federated)
    crowded = rules.fit_crowds and 2 * objects > usual
    return rules.max_detections or (PER_OBJECT * objects if crowded else usual)
