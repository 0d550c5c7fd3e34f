"""From a design and data to the runs that a study needs."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import msgspec

from gamblerlab.errors import InputError
from gamblerlab.files import file_stem
from gamblerlab.runs.folder import RunFolder
from gamblerlab.runs.resolve import Flat, flatten, resolve
from gamblerlab.runs.settings import Settings
from gamblerlab.runs.sources import Sources, fingerprint
from gamblerlab.studies.design import Design, Value
from gamblerlab.studies.variants import BUILDERS, Variant, variant_for
from gamblerlab.training.material import Material
from gamblerlab.training.weightings import source_of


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
    weighting: str | None

    @property
    def finished(self) -> bool:
        return RunFolder(self.out).finished


def _digest(*parts: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:10]


def _content(*paths: Path) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _effective(settings: Settings, content: Callable[[Path], str]) -> Flat:
    """The settings that can change a run's result."""
    idle = ("runtime.", "validation.every", *(() if settings.gambler.enabled else ("gambler.",)))
    flat = {
        key: value
        for key, value in flatten(settings).items()
        if not key.startswith(idle) or key in ("runtime.precision", "runtime.images_per_pass")
    }
    if (weights := Path(settings.detector.weights)).is_file():
        flat["detector.weights"] = content(weights)
    return flat


def _chosen(design: Design, overrides: Flat, arm: str, value: Value | None, seed: int) -> Flat:
    sweep = design.sweep
    swept = {sweep.over: value} if sweep and sweep.over not in BUILDERS else {}
    defining = flatten(design.arms[arm]) | swept | {"seed": seed}
    if clash := sorted(overrides.keys() & defining):
        raise InputError(f"The study varies {clash[0]}, so it cannot be set for all runs.")
    return flatten(design.settings) | overrides | defining


def plan(
    design: Design,
    overrides: Flat,
    weightings: Mapping[str, str],
    sources: Sources,
    material: Material,
    out: Path,
) -> tuple[list[Cell], list[Task]]:
    """A run is named by a digest of its settings, data and code, so only its equal reuses it.

    `weightings` are by arm. Settings are scaled to the whole dataset, so that all arms and values
    get the same schedule.
    """
    images = _content(*(file.path for file in (*material.files, *material.val_files)))
    data = fingerprint(material.train, material.val), images
    content = cache(_content)
    code = {arm: (arm, _content(source_of(each))) for arm, each in weightings.items()}
    sweep = design.sweep if design.sweep and design.sweep.over in BUILDERS else None
    cells: list[Cell] = []
    tasks: dict[str, Task] = {}
    # Seeds are outermost, so that a study cut short has whole seeds.
    for seed, value, arm in product(design.seeds, design.values, design.arms):
        chosen = _chosen(design, overrides, arm, value, seed)
        settings = resolve(chosen, material.train, announce=not cells)
        variant = variant_for(sweep, value, seed, material.train) if sweep else None
        key = _digest(data, variant, _effective(settings, content), *code.get(arm, ()))
        if key not in tasks:
            fresh = out / "runs" / f"{file_stem(arm)}-seed{seed}-{key}"
            labels = Path(sources.train.data)
            if variant:
                labels = out / "datasets" / f"{variant.builder}-{_digest(data, variant)}.json"
            folder = next((out / "runs").glob(f"*-{key}"), fresh)
            tasks[key] = Task(folder, labels, sources, settings, variant, weightings.get(arm))
        cells.append(Cell(arm, value, seed, tasks[key].out.name))
    return cells, list(tasks.values())
