"""The commands that run networks, on a dataset and on one ten times its size.

Each is timed as a whole process, and as a function once loaded.
"""

import logging
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import gamblerlab
from gamblerlab.data.scenes import write_scenes
from timing import measure, ours

SIZES = (50, 500)  # validation images; there are four times as many to train on
SETTINGS = {"detector.weights": "none", "schedule.steps": 40, "validation.min_score": 0.02}


def cases(folder):
    """Each command's arguments, and its function's."""
    data, run, found = folder / "data", folder / "run", folder / "found.json"
    nothing = folder / "nothing.json"  # differs from the run, so that there are images to draw
    nothing.write_text("[]")
    chosen = [f"--set={key}={value}" for key, value in SETTINGS.items()]
    figures = ["--out", folder / "figures", "--overwrite"]
    return {
        "train": ([data, "--out", run, *chosen], (data, folder / "again"), {"settings": SETTINGS}),
        "predict": ([run, data, "--out", found], (run, data), {}),
        "viz-bets": ([run, *figures], (run,), {}),
        "viz-detections": (
            ["--baseline", nothing, "--method", run, "--min-score", 0, *figures],
            (None, nothing, run),
            {"min_score": 0},
        ),
        "diagnose": ([run], (run,), {}),
        "report": (
            [folder / "page", "--baseline", run, "--method", folder / "again"],
            (folder / "page",),
            {"baseline": run, "method": folder / "again", "overwrite": True},
        ),
    }


def main():
    logging.disable(logging.WARNING)
    print(f"{'':<16}images   command    memory  function")
    with TemporaryDirectory() as name:
        for images in SIZES:
            folder, random = Path(name, "case"), np.random.default_rng(images)
            write_scenes(folder / "data", random, train=4 * images, val=images, size=480)
            for command, (arguments, given, options) in cases(folder).items():
                cost = measure(ours(command, *arguments), repeats=1)
                function = getattr(gamblerlab, command.replace("-", "_"))
                began = time.perf_counter()
                function(*given, **options)
                seconds = time.perf_counter() - began
                figures = f"{cost.seconds:8.1f} s{cost.gigabytes:7.2f} GB{seconds:8.1f} s"
                print(f"{command:<16}{images:6}{figures}", flush=True)
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
