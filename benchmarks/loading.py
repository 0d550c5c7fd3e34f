"""Loading the thesis's batches: images a second and peak memory, by the number of workers."""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from gamblerlab import load_dataset
from gamblerlab.data.locate import find_images
from gamblerlab.data.scenes import write_scenes
from gamblerlab.runs.settings import InputSettings, RuntimeSettings
from gamblerlab.training.draws import training_draws
from gamblerlab.training.hardware import choose_hardware
from gamblerlab.training.loader import Examples, load_batches
from gamblerlab.training.samplers import Shuffle

BATCHES, BATCH_SIZE = 30, 16


def load(folder, workers):
    dataset = load_dataset(folder)
    examples = Examples(find_images(dataset), InputSettings(), dataset)
    draws = training_draws(Shuffle(len(examples.frames)), examples.frames, BATCH_SIZE, 0, 0, 0)
    hardware = choose_hardware(RuntimeSettings("cpu", workers=workers))
    began = time.perf_counter()
    batches = load_batches(examples, islice(draws, BATCHES), hardware)
    speed = sum(len(batch.indices) for batch in batches) / (time.perf_counter() - began)
    return speed, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def main():
    with TemporaryDirectory() as name:
        write_scenes(Path(name), np.random.default_rng(0), train=64, val=1, size=640)
        for workers in (0, 1, 2, 8):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                speed, megabytes = pool.submit(load, name, workers).result()
            print(f"{workers} workers{speed:7.0f} images a second{megabytes:7.0f} MB", flush=True)


if __name__ == "__main__":
    main()
