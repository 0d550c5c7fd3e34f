"""Everything that needs a GPU, within ten minutes and with no network, written to one JSON file.

    python benchmarks/gpu.py --out gpu.json

With `--toy`, tiny networks take the same steps, on the CPU if there is no GPU. That checks this
script, and measures nothing.
"""

import argparse
import json
import os
import resource
import signal
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image

import gamblerlab
import timing
from gamblerlab.data.scenes import write_scenes
from gamblerlab.runs.folder import RunFolder
from gamblerlab.runs.settings import RuntimeSettings
from gamblerlab.training.hardware import choose_hardware
from toy import TOY, as_options

HERE = Path(__file__).resolve().parent
LIMIT = 570  # seconds for all of the steps
# Random weights cost what pretrained ones do, so long as the same layers are frozen.
UNTRAINED = {"detector.weights": "none", "detector.frozen_stride": 4, "detector.frozen_norm": True}


def cuda_tests(folder, toy):
    tests = HERE.parent / "tests/training/test_cuda.py"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", tests]
    device = choose_hardware(RuntimeSettings()).device.type
    return {"output": output_of(command, os.environ | {"GAMBLERLAB_TEST_DEVICE": device})}


def kill_and_resume(folder, toy):
    """Two undisturbed runs show how much of any difference is the device's own."""
    write_scenes(
        folder / "data", np.random.default_rng(0), train=32, val=4, size=64 if toy else 480
    )
    settings = (TOY if toy else {"detector.weights": "none"}) | {"runtime.save_every": 5}
    settings["schedule.steps"] = 20 if toy else 60
    killed = RunFolder(folder / "killed")
    command = timing.ours("train", folder / "data", "--out", killed.path, *as_options(settings))
    with subprocess.Popen(command) as process:
        while killed.saved_step < 5 and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    saved = killed.saved_step
    if process.returncode != -signal.SIGKILL or killed.finished:
        raise RuntimeError(f"The run ended by itself, with status {process.returncode}.")

    losses = {}
    for name in ("killed", "first", "second"):
        gamblerlab.train(folder / "data", folder / name, settings=settings, resume=True)
        losses[name] = np.array([line["loss"] for line in updates_of(folder / name)])
    resumed, repeated = (
        float(np.abs(losses[name] / losses["first"] - 1).max()) for name in ("killed", "second")
    )
    if resumed > (3 * repeated + 0.01 if repeated else 0):
        raise RuntimeError(f"Resuming moved a loss by {resumed:.2%}; repeating, {repeated:.2%}.")
    return {
        "resumed_from_step": saved,
        "largest_relative_change_of_a_loss": {"resumed": resumed, "repeated": repeated},
        "bit_for_bit": resumed == 0,
    }


def preset(folder, toy, name, classes, precision="auto"):
    """Its largest images and its whole batch, in as few passes as fit."""
    data = wide_scenes(folder / "data", classes, toy)
    settings = UNTRAINED | {"preset": name, "runtime.precision": precision}
    settings |= TOY | {"schedule.steps": 12} if toy else {"schedule.steps": 20}
    for per_pass in (0, 4, 2, 1):
        if torch.cuda.is_available():
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        run = folder / f"run{per_pass}"
        try:
            gamblerlab.train(data, run, settings=settings | {"runtime.images_per_pass": per_pass})
            break
        except gamblerlab.InputError as error:
            if per_pass == 1 or not isinstance(error.__cause__, torch.OutOfMemoryError):
                raise
    lines = updates_of(run)
    phases = {phase: [a for a in lines if a["phase"] == phase] for phase in ("gambler", "detector")}
    if any(all(line.get("skipped") for line in own) for own in phases.values()):
        raise RuntimeError("Every update of one player overflowed.")
    gpu = torch.cuda.is_available()
    return {
        "batch_size": RunFolder(run).settings.schedule.batch_size,
        "images_per_pass": per_pass,
        "updates": len(lines),
        "skipped": sum(line.get("skipped", 0) for line in lines),
        "last_loss": lines[-1]["loss"],
        "median_seconds": {
            phase: statistics.median(line["seconds"] for line in own)
            for phase, own in phases.items()
        },
        "peak_gpu_gigabytes": torch.cuda.max_memory_allocated() / 1e9 if gpu else None,
        "peak_host_gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
    }


def beside_the_peer(folder, toy):
    sizes = ["--size=96", "--classes=6", "--batch-size=1", "--cycles=1"] if toy else ["--cycles=8"]
    return {"output": output_of([sys.executable, HERE / "training.py", "--weights=none", *sizes])}


# Each step's function, what more it takes, and its share of the time that is left.
STEPS = {
    "cuda-tests": (cuda_tests, (), 3),
    "kill-and-resume": (kill_and_resume, (), 3),
    "thesis-coco": (preset, ("thesis-coco", 80), 2),
    "thesis-lvis": (preset, ("thesis-lvis", 1230), 2),
    "thesis-coco-float16": (preset, ("thesis-coco", 80, "float16"), 2),
    "beside-the-peer": (beside_the_peer, (), 4),
}


def wide_scenes(folder, classes, toy):
    """Scenes cut to 5:3, which the thesis's presets enlarge to 1333 x 800."""
    random, width = np.random.default_rng(0), 65 if toy else 640
    write_scenes(folder, random, train=32, val=4, size=width)
    for split in ("train", "val"):
        path = folder / f"annotations/instances_{split}.json"
        labels = json.loads(path.read_text())
        labels["categories"] = [{"id": at, "name": f"class {at}"} for at in range(1, classes + 1)]
        for image in labels["images"]:
            image["height"] = width * 3 // 5
            file = folder / split / image["file_name"]
            Image.open(file).resize((width, image["height"])).save(file)
        for box in labels["annotations"]:
            box["bbox"] = (box["bbox"] * np.array([1, 0.6, 1, 0.6])).tolist()
            box["category_id"] = int(random.integers(classes)) + 1
        path.write_text(json.dumps(labels))
    return folder


def updates_of(run):
    return [json.loads(line) for line in RunFolder(run).metrics.read_text().splitlines()]


def output_of(command, environment=None):
    """It is passed on as it comes, so that a step that runs out of time leaves what it had."""
    lines = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            lines.append(line.rstrip())
    if process.returncode:
        sys.exit(process.returncode)
    return lines


def run_step(name, toy, seconds):
    """In a process of its own, so that its memory, its failure and its time are its own."""
    began = time.monotonic()
    with TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        found = Path(folder, "found.json")
        command = [sys.executable, __file__, "--step", name, "--out", found]
        if toy:
            command.append("--toy")
        process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        try:
            status = "failed" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            status = "out of time"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        details = {"log": log.read().splitlines()[-150:]}
        if status == "passed":
            details = json.loads(found.read_text())
    return {"status": status, "seconds": round(time.monotonic() - began, 1)} | details


def main():
    began = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--toy", action="store_true")
    parser.add_argument("--only", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--step", choices=STEPS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.step:
        step, more, _ = STEPS[options.step]
        options.out.write_text(json.dumps(step(options.out.parent, options.toy, *more)))
        return

    os.environ["HF_HUB_OFFLINE"] = "1"
    try:
        hardware = choose_hardware(RuntimeSettings("auto" if options.toy else "cuda"))
    except gamblerlab.InputError as error:
        sys.exit(f"{str(error).partition(' To use the CPU')[0]} To try this script, pass --toy.")
    report = {"toy": options.toy, "hardware": str(hardware), "torch": torch.__version__}
    if hardware.device.type == "cuda":
        gpu = torch.cuda.get_device_properties(hardware.device)
        report |= {"gpu": gpu.name, "gpu_gigabytes": gpu.total_memory / 1e9}
    report["steps"] = steps = {}
    options.out.parent.mkdir(parents=True, exist_ok=True)
    for at, name in enumerate(options.only):
        # A step may overrun its share by half, as most need less than theirs.
        share = 1.5 * STEPS[name][2] / sum(STEPS[each][2] for each in options.only[at:])
        seconds = min(1, share) * (LIMIT - (time.monotonic() - began))
        steps[name] = run_step(name, options.toy, seconds)
        print(f"{name:<22}{steps[name]['status']:<13}{steps[name]['seconds']:6.1f} s", flush=True)
        options.out.write_text(json.dumps(report, indent=2) + "\n")
    sys.exit(any(step["status"] != "passed" for step in steps.values()))


if __name__ == "__main__":
    main()
