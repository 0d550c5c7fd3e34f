"""The versions of what users store, and the upgrades from each to the next.

An upgrade works on plain data, before any setting is parsed, and changes nothing on disk. To
change a format, append one: the version follows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gamblerlab.errors import InputError
from gamblerlab.runs.resolve import Flat, effective, flatten, preset_values
from gamblerlab.runs.settings import Settings

Stored = dict[str, Any]


@dataclass(frozen=True)
class Format:
    name: str
    upgrades: tuple[Callable[[Stored], Stored], ...] = ()

    @property
    def version(self) -> int:
        return 1 + len(self.upgrades)

    def upgrade(self, path: Path, version: Any, stored: Stored) -> Stored:
        if not isinstance(version, int) or version < 1:
            raise InputError(f"{path} is not a gamblerlab {self.name}: it has no format version.")
        if version > self.version:
            raise InputError(
                f"{path} has format version {version}, but this gamblerlab reads a {self.name} "
                f"only up to {self.version}. Upgrade gamblerlab."
            )
        for step in self.upgrades[version - 1 :]:
            stored = step(stored)
        return stored


def _describe_more(run: Stored) -> Stored:
    weighting = run["record"].get("weighting")
    parts = {"weighting": weighting} if weighting else {}
    return run | {"record": run["record"] | {"own_parts": parts, "validated": None, "kept": None}}


def _keep_presets(study: Stored) -> Stored:
    return study | {"presets": {"small": preset_values("thesis-small")}}


RUN = Format("run", (_describe_more,))  # the `record` of run.json, the `settings` of config.toml
CHECKPOINT = Format("checkpoint")  # the header
STUDY = Format("study", (_keep_presets,))

_FIRST_PRESETS = ("small", "thesis-coco", "thesis-lvis")
_FIRST_SETTINGS = {
    "": "preset seed",
    "input.": "image_size short_side crop flip zoom",
    "detector.": "backbone weights frozen_stride frozen_norm width head_depth norm_layers "
    "anchor_size anchor_scales anchor_ratios detectron2",
    "loss.": "foreground_iou background_iou alpha gamma box box_weight",
    "schedule.": "steps max_epochs batch_size optimizer rate backbone_factor momentum weight_decay "
    "clip_norm warmup decay milestones milestone_factor",
    "gambler.": "enabled player sharpness lambda beta loss flow image_mode width input_width "
    "shared_input rate gambler_updates detector_updates",
    "validation.": "protocol max_detections min_score",
    "runtime.": "precision images_per_pass",
}


_FIRST_NAMES = [part + name for part, own in _FIRST_SETTINGS.items() for name in own.split()]


def completed(config: Flat) -> Flat:
    """A run's `config.toml` lacks the settings that came after it, and ran with their defaults.

    A file that leaves out others is somebody's changes to a preset, and stays as it is.
    """
    return flatten(Settings()) | config if config.keys() >= set(_FIRST_NAMES) else config


def as_first_digested(settings: Settings) -> list[Flat]:
    """The forms in which a study of version 1 may have digested these settings, to name a run."""
    if effective(settings).keys() - _FIRST_NAMES:
        return []
    playing = settings.gambler.enabled
    names = [name for name in _FIRST_NAMES if playing or not name.startswith("gambler.")]
    flat = flatten(settings)
    return [{name: flat[name] for name in names} | {"preset": each} for each in _FIRST_PRESETS]
