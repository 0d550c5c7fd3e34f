"""`train`: from data and settings to a finished run folder."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from gamblerlab.detector.d2 import read_config
from gamblerlab.errors import InputError
from gamblerlab.evaluation.evaluate import evaluate
from gamblerlab.evaluation.scores import Evaluation
from gamblerlab.files import PathLike
from gamblerlab.runs.formats import completed
from gamblerlab.runs.resolve import flatten, read_toml
from gamblerlab.training.distributed import World
from gamblerlab.training.job import Job, run_job
from gamblerlab.training.launch import launch
from gamblerlab.training.plugins import Plugin


def train(
    data: PathLike,
    out: PathLike,
    *,
    split: str | None = None,
    val: PathLike | None = None,
    val_split: str | None = None,
    images: PathLike | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    init: PathLike | None = None,
    resume: bool = False,
    devices: int = 1,
    weighting: Plugin | None = None,
    criterion: Plugin | None = None,
    assigner: Plugin | None = None,
    sampler: Plugin | None = None,
    detectron2_config: PathLike | None = None,
    detectron2_weights: PathLike | None = None,
) -> Evaluation:
    """Train a detector into the folder `out`, and return its scores on the validation set.

    `settings` holds values by dotted name, such as `{"preset": "thesis-coco", "gambler.lambda":
    2}`; they override the TOML file `config`, which overrides the preset. `init` is a run or a
    checkpoint to take weights from. `resume` continues `out`, or starts it if it does not exist.
    `devices` processes share each batch; a script that asks for several needs a `__main__` guard.

    `weighting(classes, anchors_per_cell)` builds a module to play in the Gambler's place (see
    `gamblerlab.gambler.Round`), and may be named as `package.module:name` or `file.py:name`.
    `criterion` and `assigner` likewise build a `Criterion` and an `Assigner`, and
    `sampler(dataset)` a `Sampler`; see docs/extending.md.
    `detectron2_config` takes the network from detectron2; that file and its weights can run code.
    """
    chosen = (completed(read_toml(Path(config))) if config else {}) | flatten(settings or {})
    weights = None
    if detectron2_config:
        described, named = read_config(Path(detectron2_config))
        chosen = ({} if resume and Path(out).exists() else {"preset": "thesis-coco"}) | chosen
        chosen["detector.detectron2"] = described
        weights = str(detectron2_weights or named or "none")
    elif detectron2_weights:
        raise InputError("--detectron2-weights needs --detectron2-config.")

    def path(given: PathLike | None) -> Path | None:
        return None if given is None else Path(given)

    own = {"weighting": weighting, "criterion": criterion, "assigner": assigner, "sampler": sampler}
    job = Job(
        data=Path(data),
        out=Path(out),
        split=split,
        val=path(val),
        val_split=val_split,
        images=path(images),
        chosen=chosen,
        init=path(init),
        resume=resume,
        plugins={kind: plugin for kind, plugin in own.items() if plugin},
        detectron2_weights=weights,
    )
    world = World.from_environment()
    if devices < 1 or (world.size > 1 and devices not in (1, world.size)):
        raise InputError(f"--devices cannot be {devices}. Under torchrun, leave it out.")
    if devices == 1 or world.size > 1:
        return run_job(job, world)
    launch(partial(run_job, job), devices)
    return evaluate(None, job.out)
