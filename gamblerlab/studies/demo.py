"""`demo`: a small study on generated scenes, with no download."""

from pathlib import Path

import numpy as np
import torch

from gamblerlab.cores import usable_cores
from gamblerlab.data.scenes import write_scenes
from gamblerlab.files import PathLike
from gamblerlab.studies.design import Design
from gamblerlab.studies.study import Study, claim, study

MOST_JOBS = 3  # each is a process with its own copy of torch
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


def demo(
    out: PathLike = "demo", *, steps: int = 250, jobs: int | None = 1, format: str = "png"
) -> Study:
    """Generate scenes in `out`, train both arms on them, and write `report.html` there.

    Called again on the same folder, it continues where it stopped. `jobs` runs train at once, or
    with `None` as many as suit the machine; a script that runs several needs a `__main__` guard.
    """
    out = Path(out)
    claim(out, DESIGN)
    scenes = out / ".scenes"
    if not (scenes / "annotations" / "instances_val.json").exists():
        write_scenes(scenes, np.random.default_rng(0), train=600, val=200)
    if jobs is None and not torch.cuda.device_count():
        jobs = min(MOST_JOBS, usable_cores())
    # So small a network gains nothing from more threads, and on a busy machine waits for them.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return study(
            DESIGN, scenes, out, settings={"schedule.steps": steps}, jobs=jobs, format=format
        )
    finally:
        torch.set_num_threads(threads)
