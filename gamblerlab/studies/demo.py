"""`demo`: a small study on generated scenes, with no download."""

from pathlib import Path

import numpy as np

from gamblerlab.data.scenes import write_scenes
from gamblerlab.files import PathLike
from gamblerlab.studies.design import Design
from gamblerlab.studies.study import Study, claim, study

DESIGN = Design(
    title="The Gambler against the baseline, on generated scenes",
    arms={"baseline": {"gambler.enabled": False}, "gambler": {}},
    settings={
        "preset": "thesis-small",
        "input.image_size": 96,
        "input.crop": 0,
        "detector.backbone": "mobilenetv4_conv_small_050",
        "detector.weights": "none",
        "detector.width": 48,
        "detector.anchor_size": 16,
        "schedule.rate": 0.003,
        "gambler.rate": 0.01,
        "validation.every": 100,
        "runtime.save_every": 50,
    },
)


def demo(out: PathLike = "demo", *, steps: int = 250, format: str = "png") -> Study:
    """Generate scenes in `out`, train both arms on them, and write `report.html` there.

    Called again on the same folder, it continues where it stopped.
    """
    out = Path(out)
    claim(out, DESIGN)
    scenes = out / ".scenes"
    if not (scenes / "annotations" / "instances_val.json").exists():
        write_scenes(scenes, np.random.default_rng(0), train=600, val=200)
    return study(DESIGN, scenes, out, settings={"schedule.steps": steps}, jobs=1, format=format)
