"""From a design and data to the runs that a study needs."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from gamblerlab.errors import InputError
from gamblerlab.runs.folder import RunFolder
from gamblerlab.runs.resolve import Flat, flatten, resolve
from gamblerlab.runs.settings import Settings
from gamblerlab.runs.sources import Sources, fingerprint
from gamblerlab.studies.design import Design, Value
from gamblerlab.studies.variants import BUILDERS, Variant, variant_for
from gamblerlab.training.material import Material


@dataclass(frozen=True)
class Cell:
    """One arm at one value of the sweep with one seed. Cells that are alike share a run."""

    arm: str
    value: Value | None
    seed: int
    run: str  # a folder's name under `runs`


@dataclass(frozen=True)
class Task:
    """A run to train. A `variant` of the data is written to `data` first."""

    out: Path
    data: Path
    sources: Sources
    settings: Settings
    variant: Variant | None

    @property
    def finished(self) -> bool:
        return RunFolder(self.out).finished


def _digest(*parts: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:10]


def _content(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _effective(settings: Settings) -> Flat:
    """The settings that can change a run's result."""
    idle = ("runtime.", "validation.every", *(() if settings.gambler.enabled else ("gambler.",)))
    flat = {key: value for key, value in flatten(settings).items() if not key.startswith(idle)}
    if Path(settings.detector.weights).is_file():
        flat["detector.weights"] = _content([Path(settings.detector.weights)])
    return flat | {
        key: flatten(settings)[key] for key in ("runtime.precision", "runtime.images_per_pass")
    }


def plan(
    design: Design, overrides: Flat, sources: Sources, material: Material, out: Path
) -> tuple[list[Cell], list[Task]]:
    """A run is named by a digest of its settings, labels and images, so only its equal reuses it.

    Settings are scaled to the whole dataset, so that all arms and values get the same schedule.
    """
    images = _content(file.path for file in (*material.files, *material.val_files))
    data = fingerprint(material.train, material.val), images
    sweep = design.sweep
    cells: list[Cell] = []
    tasks: dict[str, Task] = {}
    for seed in design.seeds:  # outermost, so that a study cut short has whole seeds
        for value in design.values:
            for arm, own in design.arms.items():
                swept = {sweep.over: value} if sweep and sweep.over not in BUILDERS else {}
                defining = flatten(own) | swept
                if clash := sorted(overrides.keys() & {*defining, "seed"}):
                    raise InputError(
                        f"The study varies {clash[0]}, so it cannot be set for all runs."
                    )
                chosen = flatten(design.settings) | overrides | defining | {"seed": seed}
                settings = resolve(chosen, material.train, announce=not cells)
                variant = (
                    variant_for(sweep, value, seed, material.train) if sweep and not swept else None
                )
                key = _digest(data, variant, _effective(settings))
                if key not in tasks:
                    stem = re.sub(r"[^\w-]+", "_", arm)[:40]
                    folder = next(
                        (out / "runs").glob(f"*-{key}"), out / "runs" / f"{stem}-seed{seed}-{key}"
                    )
                    derived = (
                        variant
                        and out / "datasets" / f"{variant.builder}-{_digest(data, variant)}.json"
                    )
                    tasks[key] = Task(
                        folder, derived or Path(sources.train.data), sources, settings, variant
                    )
                cells.append(Cell(arm, value, seed, tasks[key].out.name))
    return cells, list(tasks.values())
