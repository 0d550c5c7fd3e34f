"""A cycle of one Gambler and two detector updates, image loading included, against `peer.py`.

ResNet-50 at 640 x 640, on a GPU if there is one. Each contender has a process of its own.
"""

import argparse
import multiprocessing
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import peer
from gamblerlab import load_dataset
from gamblerlab.data.locate import find_images
from gamblerlab.data.scenes import write_scenes
from gamblerlab.runs.resolve import resolve
from gamblerlab.training.draws import training_draws
from gamblerlab.training.hardware import choose_hardware
from gamblerlab.training.loader import Examples, load_batches
from gamblerlab.training.samplers import Shuffle
from gamblerlab.training.state import make_state
from gamblerlab.training.updates import update

CYCLE = ("detector", "gambler", "detector")
FROZEN = {"preset": "thesis-coco", "detector.frozen_stride": 4, "detector.frozen_norm": True}


def contend(who, folder, classes, options):
    """The peer borrows our loader and our allocator's settings."""
    sizes = dict.fromkeys(("input.image_size", "input.short_side"), options.size)
    settings = resolve(FROZEN | sizes | {"detector.weights": options.weights})
    hardware, dataset = choose_hardware(settings.runtime), load_dataset(folder)
    examples = Examples(find_images(dataset), settings.input, dataset)
    batches = load_batches(
        examples,
        training_draws(Shuffle(len(examples.frames)), examples.frames, options.batch_size, 0, 0, 0),
        hardware,
    )
    state = make_state(settings, classes, hardware)
    if who == "gamblerlab":

        def step(phase, batch):
            return update(state, phase, batch, settings, hardware)["loss"]
    else:
        torch.backends.cudnn.allow_tf32 = True  # as torch comes
        step = peer.Peer(state, classes, hardware, tuned=who == "tuned").update
        state = None

    first_loss = step("detector", next(batches))
    step("gambler", next(batches))
    seconds = {"gambler": [], "detector": []}
    for phase in CYCLE * options.cycles:
        began = time.perf_counter()
        step(phase, next(batches))
        if hardware.device.type == "cuda":
            torch.cuda.synchronize()
        seconds[phase].append(time.perf_counter() - began)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    if hardware.device.type == "cuda":
        memory = torch.cuda.max_memory_allocated()
    return *map(statistics.median, seconds.values()), memory / 1e9, first_loss


def main():
    gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, nargs="+", default=[80, 1230])
    parser.add_argument("--batch-size", type=int, default=8 if gpu else 2)
    parser.add_argument("--cycles", type=int, default=20 if gpu else 2)
    parser.add_argument("--size", type=int, default=640)
    parser.add_argument("--weights", default="hub", help="or none, which downloads nothing")
    parser.add_argument("--only", nargs="+", default=["plain", "tuned", "gamblerlab"])
    options = parser.parse_args()
    hardware = choose_hardware(resolve({}).runtime)
    print(f"gamblerlab on {hardware}, torch {torch.__version__}; the peer is {peer.NAME}'s network")
    if hardware.precision != torch.bfloat16:
        print("There is no native bfloat16 here, so the tuned peer only has channels-last.")
    with TemporaryDirectory() as name:
        write_scenes(Path(name), np.random.default_rng(0), train=32, val=1, size=options.size)
        for classes in options.classes:
            print(f"\n{classes:>4} classes  Gambler  detector    cycle   memory  first loss  speed")
            cycles = []
            for who in options.only:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    job = pool.submit(contend, who, name, classes, options)
                    gambler, detector, memory, loss = job.result()
                cycles.append(gambler + 2 * detector)
                times = f"{gambler:7.2f} s{detector:8.2f} s{cycles[-1]:7.2f} s"
                print(
                    f"{who:<12}{times}{memory:6.1f} GB{loss:12.4f}{cycles[0] / cycles[-1]:6.1f}x",
                    flush=True,
                )


if __name__ == "__main__":
    main()
