"""Networks that take an update in a few hundredths of a second, and need no download."""

import json

TOY = {
    "input.image_size": 64,
    "input.short_side": 0,
    "input.crop": 0,
    "detector.backbone": "test_resnet",
    "detector.weights": "none",
    "detector.width": 16,
    "detector.head_depth": 1,
    "schedule.batch_size": 2,
    "gambler.width": 2,
    "gambler.input_width": 4,
    "gambler.gambler_updates": 2,
    "gambler.detector_updates": 3,
    "validation.min_score": 0.005,
}


def as_options(settings):
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
