"""A loader worker's own memory over one epoch of COCO train2017's size. Linux only."""

import multiprocessing
import re
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

import synthetic
from gamblerlab.data.images import ImageFile
from gamblerlab.runs.settings import InputSettings, RuntimeSettings
from gamblerlab.training.hardware import choose_hardware
from gamblerlab.training.loader import Examples, load_batches, training_draws
from gamblerlab.training.samplers import Shuffle

IMAGES, BATCH = 118_287, 64


def main():
    dataset = synthetic.labels(IMAGES, synthetic.zipf(80), np.random.default_rng(0))
    with TemporaryDirectory() as name:
        Image.new("RGB", (32, 24)).save(Path(name, "a.bmp"))  # tiny, as only memory is measured
        files = [ImageFile(Path(name, "a.bmp"), (640, 480), False) for _ in range(IMAGES)]
        examples = Examples(files, InputSettings(image_size=32), dataset)
        draws = islice(
            training_draws(Shuffle(len(examples.frames)), examples.frames, BATCH, 0, 0, 0),
            IMAGES // BATCH + 3,
        )
        batches = load_batches(examples, draws, choose_hardware(RuntimeSettings(workers=1)))
        for at, _ in enumerate(batches):
            if at % (IMAGES // BATCH // 4) == 2:
                [worker] = multiprocessing.active_children()
                usage = Path(f"/proc/{worker.pid}/smaps_rollup").read_text()
                megabytes = int(re.search(r"Private_Dirty:\s+(\d+)", usage)[1]) / 1000
                print(f"after {at * BATCH:7,} images {megabytes:6.1f} MB", flush=True)


if __name__ == "__main__":
    main()
