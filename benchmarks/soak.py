"""Kill a run and a study at random moments, and check that they end as undisturbed ones do.

Each gets half of the kills. One that finishes with kills to spare is compared, and begun again.
The seed fixes the signals and the delays; where those fall depends on the machine's speed.
"""

import argparse
import json
import multiprocessing
import os
import signal
import sys
import time
from collections import Counter
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import safetensors.numpy

from gamblerlab.data.scenes import write_scenes
from gamblerlab.runs.folder import RunFolder
from toy import TOY, as_options

SETTINGS = TOY | {"runtime.device": "cpu", "runtime.workers": 2, "runtime.keep": 2}
SETTINGS |= {"runtime.save_every": 4, "validation.every": 10}
DESIGN = """
seeds = [0, 1]
arms = { baseline = { gambler.enabled = false }, gambler = {} }
sweep = { over = "noise", values = [0, 0.2] }
"""
SIGNALS = [signal.SIGKILL] * 4 + [signal.SIGTERM, signal.SIGINT]
LIVES = 8  # how many of the mean delay make up the undisturbed time

# Commands start from a process that has the imports behind it, so that kills fall in the work.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["gamblerlab.studies.study", "torch._dynamo"])


def command(arguments, log):
    from gamblerlab_cli.main import main

    signal.signal(signal.SIGINT, signal.default_int_handler)
    with log.open("w") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    sys.argv = ["gamblerlab", *map(str, arguments)]
    main()


def attempt(arguments, out, delay=None, number=None):
    """Whether the command finished before `delay` was up."""
    log = out.with_suffix(".log")
    process = PROCESSES.Process(target=command, args=([*arguments, "--out", out], log))
    process.start()
    process.join(delay)
    if process.exitcode is None:
        os.kill(process.pid, number)
        process.join()
    elif process.exitcode:
        sys.exit(f"{out.name} failed by itself:\n{log.read_text()}")
    return process.exitcode == 0


def outcome(out):
    """All that must not depend on the kills, which is everything but the times."""
    found = {}
    for run in (RunFolder(path.parent) for path in sorted(out.glob("**/run.json"))):
        name = run.path.relative_to(out)
        updates = [json.loads(line) for line in run.metrics.read_text().splitlines()]
        found[name / "losses"] = [update | {"seconds": None} for update in updates]
        weights = safetensors.numpy.load_file(run.checkpoints()[-1])
        found[name / "weights"] = {key: each.tobytes() for key, each in weights.items()}
        for file in (run.validations, run.results, run.evaluation):
            found[name / file.name] = file.read_bytes()
    if (table := out / "results.csv").exists():
        found["table"] = pd.read_csv(table).drop(columns=["minutes", "baseline_minutes"]).to_csv()
    return found


def soak(name, arguments, folder, kills, random):
    """Whether every disturbed round ended as the undisturbed one did."""
    attempt(arguments, folder / f"{name}-warming")  # compiles the kernels, and fills the caches
    began = time.monotonic()
    attempt(arguments, folder / name)
    seconds, expected, same = time.monotonic() - began, outcome(folder / name), True
    print(f"Undisturbed, the {name} takes {seconds:.0f} s.", flush=True)
    for number in count(1):
        out, sent = folder / f"{name}-{number}", Counter()
        while kills:
            chosen = SIGNALS[random.integers(len(SIGNALS))]
            if attempt(arguments, out, random.exponential(seconds / LIVES), chosen):
                break
            sent[chosen.name] += 1
            kills -= 1
        else:
            attempt(arguments, out)
        found = outcome(out)
        odd = [str(key) for key in expected | found if found.get(key) != expected.get(key)]
        verdict = f"DIFFERENT: {', '.join(odd)}" if odd else f"all {len(found)} outputs the same"
        print(f"  round {number}, {sent.total()} kills {dict(sent)}: {verdict}", flush=True)
        same &= not odd
        if not kills:
            return same


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    random = np.random.default_rng(options.seed)
    with TemporaryDirectory() as name:
        folder, data, design = Path(name), Path(name, "data"), Path(name, "design.toml")
        write_scenes(data, random, train=48, val=12, size=64)
        design.write_text(DESIGN)
        run = ["train", data, "--resume", "--steps", 120, *as_options(SETTINGS)]
        study = ["study", design, "--data", data, "--steps", 30, *as_options(SETTINGS)]
        half = options.kills // 2
        same = [
            soak("run", run, folder, half, random),
            soak("study", study, folder, options.kills - half, random),
        ]
    sys.exit(0 if all(same) else 1)


if __name__ == "__main__":
    main()
