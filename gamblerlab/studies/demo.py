"""`demo`: the baseline against the Gambler on generated scenes, with no download."""

import logging
from pathlib import Path

import numpy as np

from gamblerlab.data.scenes import write_scenes
from gamblerlab.errors import InputError
from gamblerlab.evaluation.scores import Evaluation
from gamblerlab.files import PathLike, write_bytes
from gamblerlab.training.train import train

log = logging.getLogger(__name__)

SETTINGS = {
    "input.image_size": 128,
    "input.crop": 0,
    "detector.weights": "none",
    "schedule.batch_size": 8,
    "validation.every": 0,
}


def demo(out: PathLike = "demo", *, seed: int = 0, steps: int = 400) -> dict[str, Evaluation]:
    """Generate scenes in `out`, train both arms on them, and return each arm's scores.

    Called again on the same folder, it continues where it stopped.
    """
    out = Path(out)
    _claim(out, f"gamblerlab demo --seed {seed} --steps {steps}\n")
    scenes = out / "scenes"
    if not (scenes / "annotations" / "instances_val.json").exists():
        write_scenes(scenes, np.random.default_rng(seed), train=600, val=200)
    scores = {}
    for arm in ("baseline", "gambler"):
        log.info("Training the %s arm.", arm)
        own = {"seed": seed, "schedule.steps": steps, "gambler.enabled": arm == "gambler"}
        scores[arm] = train(scenes, out / arm, settings=SETTINGS | own, resume=True)
    return scores


def _claim(out: Path, command: str) -> None:
    marker = out / "command.txt"
    ours = marker.is_file() and marker.read_bytes() == command.encode()
    if not ours and (out.is_file() or any(out.glob("[!.]*"))):
        raise InputError(f"{out} exists and is not this demo's folder. Choose another --out.")
    write_bytes(marker, command.encode())
