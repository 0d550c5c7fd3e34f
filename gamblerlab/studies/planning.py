"""From designs and data to the runs that their studies need."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count, product
from pathlib import Path
from typing import Any

import msgspec

from gamblerlab.errors import InputError
from gamblerlab.files import file_stem
from gamblerlab.runs.folder import RunFolder
from gamblerlab.runs.formats import as_first_digested
from gamblerlab.runs.resolve import Flat, effective, flatten, preset_name, preset_values, resolve
from gamblerlab.runs.settings import Settings
from gamblerlab.runs.sources import Sources, fingerprint
from gamblerlab.studies.design import Design, Value
from gamblerlab.studies.manifest import Cell, Manifest, is_study, read_manifest
from gamblerlab.studies.variants import BUILDERS, Variant, variant_for
from gamblerlab.training.data import TrainingData
from gamblerlab.training.plugins import source_of


@dataclass(frozen=True)
class Task:
    """A run to train. A `variant` of the data is written to `data` first."""

    out: Path
    data: Path
    sources: Sources
    settings: Settings
    variant: Variant | None
    plugins: Mapping[str, str]  # a user's own part, by its kind

    @property
    def finished(self) -> bool:
        return RunFolder(self.out).finished


@dataclass(frozen=True)
class Plan:
    """One study. A task that it shares may be trained in another study's folder."""

    out: Path
    manifest: Manifest
    tasks: dict[str, Task]  # by the name of the run


def _digest(*parts: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:10]


def _content(*paths: Path) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _chosen(design: Design, overrides: Flat, arm: str, value: Value | None, seed: int) -> Flat:
    sweep = design.sweep
    swept = {sweep.over: value} if sweep and sweep.over not in BUILDERS else {}
    defining = flatten(design.arms[arm]) | swept | {"seed": seed}
    if clash := sorted(overrides.keys() & defining):
        raise InputError(f"The study varies {clash[0]}, so it cannot be set for all runs.")
    return flatten(design.settings) | overrides | defining


class Planner:
    """A run is named by a digest of its settings, data and code, so only its equal reuses it.

    Runs are looked for in all of the `studies`. `own` has each own arm's kind and plug-in.
    """

    def __init__(
        self,
        sources: Sources,
        data: TrainingData,
        overrides: Flat,
        own: Mapping[str, tuple[str, str]],
        studies: Sequence[Path],
    ) -> None:
        self.sources, self.train, self.studies = sources, data.train, studies
        self.overrides, self.own = overrides, own
        images = _content(*(file.path for file in (*data.files, *data.val_files)))
        self.data = fingerprint(data.train, data.val), images
        self.content = cache(_content)
        self.code = {arm: (arm, _content(source_of(each))) for arm, (_, each) in own.items()}
        self.tasks: dict[str, Task] = {}  # by digest

    def plan(self, design: Design, out: Path) -> Plan:
        """Settings are scaled to the whole dataset, so that all cells get the same schedule."""
        presets = read_manifest(out).presets if is_study(out) else {}
        sweep = design.sweep if design.sweep and design.sweep.over in BUILDERS else None
        cells, tasks = [], {}
        # Seeds are outermost, so that a study cut short has whole seeds.
        for seed, value, arm in product(design.seeds, design.values, design.arms):
            chosen = _chosen(design, self.overrides, arm, value, seed)
            if (name := preset_name(chosen)) not in presets:
                presets[name] = preset_values(name)
            settings = resolve(chosen, self.train, announce=not self.tasks, presets=presets)
            variant = variant_for(sweep, value, seed, self.train) if sweep else None
            task = self._task(arm, settings, variant, out)
            tasks[task.out.name] = task
            cells.append(Cell(arm, value, seed, task.out.name, settings.schedule.steps))
        design = msgspec.structs.replace(design, settings=flatten(design.settings) | self.overrides)
        return Plan(out, Manifest(design, presets, self.sources, cells, {}), tasks)

    def _task(self, arm: str, settings: Settings, variant: Variant | None, out: Path) -> Task:
        weights = Path(settings.detector.weights)
        loaded = {"detector.weights": self.content(weights)} if weights.is_file() else {}
        keys = [
            _digest(self.data, variant, form | loaded, *self.code.get(arm, ()))
            for form in (effective(settings), *as_first_digested(settings))
        ]
        own = self._existing(keys, settings, [out])
        if keys[0] in self.tasks and not (own and RunFolder(own).finished):
            return self.tasks[keys[0]]
        folder = own or self._existing(keys, settings, self.studies)
        folder = folder or _unused(out / "runs", f"{file_stem(arm)}-seed{settings.seed}", keys[0])
        labels = Path(self.sources.train.data)
        if variant:
            name = f"{variant.builder}-{_digest(self.data, variant)}.json"
            labels = folder.parent.parent / "datasets" / name
        plugins = dict([self.own[arm]] if arm in self.own else [])
        task = Task(folder, labels, self.sources, settings, variant, plugins)
        self.tasks.setdefault(keys[0], task)
        return task

    @staticmethod
    def _existing(keys: list[str], settings: Settings, studies: Sequence[Path]) -> Path | None:
        """A run that was lengthened afterwards is no longer the one that its name says."""
        runs = [
            run
            for study, key in product(studies, keys)
            for run in map(RunFolder, sorted(study.glob(f"runs/*-{key}")))
            if not run.config.exists() or run.settings.schedule.steps == settings.schedule.steps
        ]
        return max(runs, key=lambda run: run.finished).path if runs else None


def _unused(runs: Path, stem: str, key: str) -> Path:
    names = (f"{stem}-{key}" if at == 1 else f"{stem}-{at}-{key}" for at in count(1))
    return next(runs / name for name in names if not (runs / name).exists())
