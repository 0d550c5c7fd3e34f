"""This checkout beside another one: the wait for the first update, and images a second after it.

python benchmarks/versions.py ../other-checkout
python benchmarks/versions.py ../other-checkout --data vehicles

Other options, such as --no-gambler, go to `train`.
"""

import argparse
import json
import os
import subprocess
import sys
import time
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from timing import ROOT, compile_sources

VOC, YOLO = 20_000, 100_000
OBJECT = (
    "<object><name>c{}</name><pose>Unspecified</pose><truncated>0</truncated>"
    "<difficult>0</difficult><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    "</bndbox></object>"
)


def fill(root):
    random = np.random.default_rng(0)
    for folder in ("voc/Annotations", "voc/JPEGImages", "voc/ImageSets/Main"):
        (root / folder).mkdir(parents=True)
    (root / "yolo").mkdir()
    (root / "yolo/data.yaml").write_text("train: images/train\nval: images/val\nnc: 20")
    for split, val in (("train", False), ("val", True)):
        numbers = [at for at in range(YOLO) if (at % 10 == 0) == val]
        listed = "\n".join(str(at) for at in numbers if at < VOC)
        (root / f"voc/ImageSets/Main/{split}.txt").write_text(listed)
        for folder in ("images", "labels"):
            (root / "yolo" / folder / split).mkdir(parents=True)
        for at in numbers:
            image = Image.fromarray(random.integers(0, 255, (6, 8, 3), np.uint8)).resize((96, 64))
            image.save(root / f"yolo/images/{split}/{at}.jpg")
            classes = random.integers(20, size=random.integers(1, 13))
            boxes = random.uniform([0.2, 0.2, 0.05, 0.05], [0.8, 0.8, 0.4, 0.4], (len(classes), 4))
            rows = np.column_stack([classes, boxes])
            np.savetxt(root / f"yolo/labels/{split}/{at}.txt", rows, "%d" + " %.6f" * 4)
            if at < VOC:
                image.save(root / f"voc/JPEGImages/{at}.jpg")
                corners = random.integers([1, 1, 35, 35], [30, 30, 64, 64], (len(classes), 4))
                body = "".join(map(OBJECT.format, classes, *corners.T))
                size = "<size><width>96</width><height>64</height></size>"
                xml = f"<annotation>{size}{body}</annotation>".replace("><", ">\n<")
                (root / f"voc/Annotations/{at}.xml").write_text(xml)


def start_training(checkout, data, folder, *options, **variables):
    paths = {"PYTHONPATH": f"{checkout}{os.pathsep}{checkout / 'cli'}"}
    command = [sys.executable, "-P", "-m", "gamblerlab_cli", "train", data, "--out", folder]
    return subprocess.Popen(
        [*command, *options], env=os.environ | paths | variables, stderr=subprocess.PIPE, text=True
    )


def wait(checkout, data, caches):
    """Seconds until `train` says that it is training."""
    with TemporaryDirectory() as folder:
        began = time.perf_counter()
        offline = "--set=detector.weights=none"
        with start_training(checkout, data, folder, offline, XDG_CACHE_HOME=caches) as process:
            next(line for line in process.stderr if line.startswith("Training on"))
            process.kill()
            return time.perf_counter() - began


def images_a_second(checkout, data, steps, options):
    """Over the first `steps` detector updates and the Gambler's between them, loading included."""
    with (
        TemporaryDirectory() as folder,
        start_training(checkout, data, folder, *options) as process,
    ):
        log, updates = Path(folder, "metrics.jsonl"), []
        while sum(each["phase"] == "detector" for each in updates) < steps:
            time.sleep(2)
            if process.poll() is not None:
                raise RuntimeError(process.stderr.read())
            lines = log.read_text().split("\n")[:-1] if log.exists() else []
            updates = list(map(json.loads, lines))
        process.kill()
        settings = tomllib.loads(Path(folder, "config.toml").read_text())
    seen = settings["schedule"]["batch_size"] * sum(each["phase"] == "detector" for each in updates)
    return seen / sum(each["seconds"] for each in updates)


def compare_waits(checkouts, files):
    with TemporaryDirectory() as temporary:
        root = files or Path(temporary)
        if not (root / "voc").exists():
            fill(root)
        for name in ("voc", "yolo"):
            wait(checkouts[0], root / name, temporary)  # so that both find the files in memory
            for when in ("first", "again"):
                other, own = (wait(each, root / name, temporary) for each in checkouts)
                print(f"{name}, {when}: {other:.1f} s, and here {own:.1f} s: {other / own:.2f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--data", type=Path, help="time updates on this, in place of the waits")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--files", type=Path, help="keeps the generated datasets between runs")
    options, for_train = parser.parse_known_args()
    checkouts = options.other.resolve(), ROOT
    for checkout in checkouts:
        compile_sources(checkout)
    if not options.data:
        return compare_waits(checkouts, options.files)
    other, own = (
        images_a_second(each, options.data, options.steps, for_train) for each in checkouts
    )
    print(f"Images a second: {other:.1f}, and here {own:.1f}: {own / other:.2f}x")


if __name__ == "__main__":
    main()
