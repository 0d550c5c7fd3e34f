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
from gamblerlab.runs.resolve import flatten, read_toml
from gamblerlab.training.job import Job, carry_out
from gamblerlab.training.launch import launch
from gamblerlab.training.team import Team
from gamblerlab.training.weightings import MakeWeighting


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
    weighting: MakeWeighting | str | None = None,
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
    `detectron2_config` takes the network from detectron2; that file and its weights can run code.
    """
    chosen = (read_toml(Path(config)) if config else {}) | flatten(settings or {})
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
        weighting=weighting,
        detectron2_weights=weights,
    )
    team = Team.from_environment()
    if devices < 1 or (team.size > 1 and devices not in (1, team.size)):
        raise InputError(f"--devices cannot be {devices}. Under torchrun, leave it out.")
    if devices == 1 or team.size > 1:
        return carry_out(job, team)
    launch(partial(carry_out, job), devices)
    return evaluate(None, job.out)
