"""Every command on an input of the usual size and on one ten times as large.

Each is timed as a whole process, and as a function once loaded.
"""

import argparse
import logging
import time
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import gamblerlab
import synthetic
from gamblerlab.data.export import to_coco
from gamblerlab.data.results.coco import write_detections
from gamblerlab.data.scenes import write_scenes
from gamblerlab.files import write_json
from timing import measure, ours

DATA, SIDES = "data.json", "--baseline a.json --method b.json"
PAIR, WRITE = (DATA, "a.json", "b.json"), {"overwrite": True}
# Each command's arguments, and its function's.
ANALYSES = {
    "evaluate": (f"{DATA} a.json", PAIR[:2], {}),
    "compare": (f"{DATA} {SIDES}", PAIR, {}),
    "explain": (f"{DATA} {SIDES}", PAIR, {}),
    "leaderboard": (
        f"{DATA} --method a=a.json --method b=b.json --method c=c.json",
        (DATA, {name: f"{name}.json" for name in "abc"}),
        {},
    ),
    "correlate": (f"{DATA} {SIDES} --out figures", PAIR, {}),
    "report": (
        f"page --data {DATA} {SIDES}",
        ("page",),
        {"data": DATA, "baseline": "a.json", "method": "b.json", **WRITE},
    ),
    "guesses": (f"{DATA} a.json", PAIR[:2], {}),
    "inspect": (DATA, (DATA,), {}),
    "find-label-errors": (f"{DATA} a.json --out errors", PAIR[:2], {}),
    "fix-labels": (
        f"{DATA} errors/findings.csv --min-probability 0.05 --out fixed.json",
        (DATA, "errors/findings.csv", "fixed.json"),
        {"min_probability": 0.05, **WRITE},
    ),
    "difficulty": (DATA, (DATA,), {}),
    "make-noisy-dataset": (
        f"{DATA} --rate 0.2 --out noisy.json",
        (DATA, "noisy.json"),
        {"rate": 0.2, **WRITE},
    ),
    "make-subset": (
        f"{DATA} --fraction 0.2 --out subset.json",
        (DATA, "subset.json"),
        {"fraction": 0.2, **WRITE},
    ),
    "make-long-tail": (f"{DATA} --out tail.json", (DATA, "tail.json"), WRITE),
}
SETTINGS = {"detector.weights": "none", "schedule.steps": 20, "validation.min_score": 0.02}
CHOSEN = " ".join(f"--set {key}={value}" for key, value in SETTINGS.items())
NETWORKS = {
    "train": (f"scenes --out run {CHOSEN}", ("scenes", "again"), {"settings": SETTINGS}),
    "predict": ("run scenes --out found.json", ("run", "scenes"), {}),
    "viz-bets": ("run --out bets", ("run",), {}),
    "viz-detections": (
        "--baseline nothing.json --method run --min-score 0 --out boxes",
        (None, "nothing.json", "run"),
        {"min_score": 0},
    ),
    "diagnose": ("run", ("run",), {}),
    "study": (
        f"benchmark --data scenes --out study --seeds 1 {CHOSEN}",
        ("benchmark", "scenes", "study-again"),
        {"seeds": 1, "settings": SETTINGS},
    ),
}


def write_results(images, random):
    truth = synthetic.labels(images, synthetic.zipf(80), random)
    write_json(Path(DATA), to_coco(truth))
    easy = synthetic.ease(truth, random)
    for name, skill in zip("abc", (0.3, 0.35, 0.4), strict=True):
        found = synthetic.detect(truth, easy, np.full(80, skill), random, 94)
        write_detections(Path(f"{name}.json"), found, truth.image_ids, truth.category_ids)


def write_images(images, random):
    write_scenes(Path("scenes"), random, train=4 * images, val=images, size=480)
    Path("nothing.json").write_text("[]")  # differs from a run, so that there are images to draw


def costs(cases, write, images):
    with TemporaryDirectory() as folder, chdir(folder):
        write(images, np.random.default_rng(images))
        for command, (line, given, options) in cases.items():
            cost = measure(ours(command, *line.split()), repeats=1)
            function = getattr(gamblerlab, command.replace("-", "_"))
            began = time.perf_counter()
            function(*given, **options)
            yield command, cost.seconds, cost.gigabytes, time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--scored",
        type=int,
        nargs="*",
        default=[200, 2000, 20_000],
        help="images; the first size also warms up",
    )
    parser.add_argument("--decoded", type=int, nargs="*", default=[30, 300])
    parser.add_argument("--skip", nargs="*", default=[], help="commands to leave out")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    print(f"{'':<20}images   command    memory  function")
    print(f"{'--help':<26}{measure(ours('--help')).seconds:8.2f} s")
    for cases, write, sizes in (
        (ANALYSES, write_results, options.scored),
        (NETWORKS, write_images, options.decoded),
    ):
        wanted = {name: case for name, case in cases.items() if name not in options.skip}
        for images in sizes:
            for command, seconds, gigabytes, alone in costs(wanted, write, images):
                figures = f"{seconds:8.2f} s{gigabytes:7.2f} GB{alone:8.2f} s"
                print(f"{command:<20}{images:6}{figures}", flush=True)


if __name__ == "__main__":
    main()
