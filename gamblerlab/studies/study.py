"""`study`: build the datasets, train, score, compare and draw."""

import logging
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, overload

import msgspec
import pandas as pd

from gamblerlab.errors import InputError, unknown_name
from gamblerlab.files import PathLike, file_stem
from gamblerlab.reporting.outputs import Output, Saveable, check_format
from gamblerlab.runs.folder import RunFolder
from gamblerlab.runs.resolve import choose, flatten
from gamblerlab.runs.sources import choose_sources
from gamblerlab.studies.design import Design, read_design
from gamblerlab.studies.estimating import Stopwatch
from gamblerlab.studies.executors import run_here, run_submitted
from gamblerlab.studies.findings import Findings
from gamblerlab.studies.manifest import is_study, read_manifest
from gamblerlab.studies.planning import Plan, Planner, Task
from gamblerlab.studies.report import report
from gamblerlab.training.data import load_training_data

log = logging.getLogger(__name__)

EXECUTORS = ("here", "slurm", "local")


@dataclass(frozen=True, repr=False)
class Study(Saveable):
    """`runs` has a row per arm, value and seed, with its `run` folder and its `status`.

    After a dry run it also has the estimated `minutes` left, and there are no `findings`.
    """

    runs: pd.DataFrame
    findings: Findings | None
    folder: Path

    @property
    def sentences(self) -> list[str]:
        left = self.runs["run"][self.runs["status"] != "finished"].nunique()
        return self.findings.sentences if self.findings else [f"{left:,} runs are left to train."]

    def outputs(self) -> list[Output]:
        return [*(self.findings.outputs() if self.findings else []), Output("runs", self.runs)]


@overload
def study(design: PathLike | Design, data: PathLike, out: PathLike, **options: Any) -> Study: ...
@overload
def study(design: list[PathLike], data: PathLike, out: PathLike, **options: Any) -> list[Study]: ...
def study(  # type: ignore[misc]
    design: PathLike | Design | list[PathLike],
    data: PathLike,
    out: PathLike,
    *,
    split: str | None = None,
    val: PathLike | None = None,
    val_split: str | None = None,
    images: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    weightings: Sequence[str] = (),
    criteria: Sequence[str] = (),
    assigners: Sequence[str] = (),
    samplers: Sequence[str] = (),
    seeds: int | None = None,
    dry_run: bool = False,
    executor: Literal["here", "slurm", "local"] = "here",
    jobs: int | None = None,
    submit: Mapping[str, Any] | None = None,
    format: str = "png",
) -> Study | list[Study]:
    """Run a study, named or from a TOML file, on `data`, and write `report.html` into `out`.

    Called again, it continues: finished runs whose settings and data are unchanged are kept.
    `settings` apply to every run. Each of `weightings`, as `package.module:name` or `file.py:name`,
    is one more arm; so are `criteria`, `assigners` and `samplers`, in the first arm's place.
    `jobs` runs train at once, by default one per GPU; a script that runs several
    needs a `__main__` guard. `submit` holds submitit's options for Slurm.

    A list of designs gives a list of studies, each in a folder of its own within `out`. A run that
    they share is trained once.
    """
    out, overrides = Path(out).resolve(), flatten(settings or {})
    check_format(format)
    if executor not in EXECUTORS:
        raise unknown_name("executor", executor, EXECUTORS)
    if any(count is not None and count < 1 for count in (seeds, jobs)):
        raise InputError("--seeds and --jobs must be at least 1.")
    several = isinstance(design, list | tuple)
    designs = _folders(design, out)
    for folder, each in designs.items():
        claim(folder, each)
    parts = {
        "weighting": weightings,
        "criterion": criteria,
        "assigner": assigners,
        "sampler": samplers,
    }
    own = _name_arms(parts, [arm for each in designs.values() for arm in each.arms])
    rules = choose(flatten(next(iter(designs.values())).settings) | overrides)[1].validation
    # A study that has started keeps its own held-out images, and is not stopped by a leak now.
    stored = next((read_manifest(folder).sources for folder in designs if is_study(folder)), None)
    named = split, Path(val) if val else None, val_split, Path(images) if images else None
    sources, whole = choose_sources(Path(data), *named, stored=stored)
    chosen = bool(val or val_split or stored)
    training_data = load_training_data(sources, whole, rules, val_chosen=chosen)
    homes = sorted(filter(is_study, out.glob("*"))) if several else []
    planner = Planner(sources, training_data, overrides, own, homes)
    plans = [planner.plan(_extended(each, seeds, own), folder) for folder, each in designs.items()]
    tasks = {task.out: task for plan in plans for task in plan.tasks.values()}
    pending = [task for task in tasks.values() if not task.finished]
    if dry_run:
        studies = _estimated(plans, pending, Stopwatch(training_data))
        return studies if several else studies[0]

    for plan in plans:
        plan.manifest.save(plan.out)
    for path, variant in {task.data: task.variant for task in pending}.items():
        if variant:
            variant.build(sources.train, path)
    log.info("%d of %d runs are already finished.", len(tasks) - len(pending), len(tasks))
    if executor == "here" or not pending:
        outcomes = run_here(pending, jobs)
    else:
        outcomes = run_submitted(pending, out / "submitit", executor, submit or {})
    failures = {task.out.name: why for task, why in zip(pending, outcomes, strict=True) if why}
    studies = [_conclude(plan, failures, format) for plan in plans]
    return studies if several else studies[0]


def _folders(design: PathLike | Design | list[PathLike], out: Path) -> dict[Path, Design]:
    if not isinstance(design, list | tuple):
        return {out: design if isinstance(design, Design) else read_design(design)}
    if is_study(out) or out.is_file():
        raise InputError(f"{out} cannot take a folder for each study. Choose another --out.")
    designs = {out / file_stem(Path(each).stem): read_design(each) for each in design}
    if not design or len(designs) < len(design):
        raise InputError("Name each study once, and give their files different names.")
    return designs


def _extended(design: Design, seeds: int | None, own: Mapping[str, tuple[str, str]]) -> Design:
    first = next(iter(design.arms.values()))
    arms = {
        name: {"gambler.enabled": True} if kind == "weighting" else first
        for name, (kind, _) in own.items()
    }
    return msgspec.structs.replace(
        design,
        seeds=_seeds(design.seeds, seeds) if seeds else design.seeds,
        arms=design.arms | arms,
    )


def _cells(plan: Plan) -> pd.DataFrame:
    return pd.DataFrame(plan.manifest.cells).drop(columns="steps").assign(status="finished")


def _estimated(plans: list[Plan], pending: list[Task], stopwatch: Stopwatch) -> list[Study]:
    """A shared run's minutes are counted where it first stands."""
    left = {}
    for task in pending:
        done = RunFolder(task.out).saved_step / task.settings.schedule.steps
        left[task.out.name] = stopwatch.seconds(task.settings) / 60 * (1 - done)
    to_do, studies = list(left), []
    for plan in plans:
        runs = _cells(plan)
        runs.loc[runs["run"].isin(to_do), "status"] = "to do"
        runs["minutes"] = [left.pop(run, 0.0) for run in runs["run"]]
        studies.append(Study(runs, None, plan.out))
    return studies


def _conclude(plan: Plan, failures: Mapping[str, str], format: str) -> Study:
    """Bring in the runs that were trained elsewhere, so that the study stands alone; and report."""
    for name, task in plan.tasks.items():
        if task.finished and task.out.parent.parent != plan.out:
            _copy(task.out, plan.out / "runs" / name)
            if task.variant and task.data.exists():
                _copy(task.data, plan.out / "datasets" / task.data.name)
    own = {name: why for name, why in failures.items() if name in plan.tasks}
    replace(plan.manifest, failures=own).save(plan.out)
    runs = _cells(plan)
    runs["status"] = [f"failed: {own[run]}" if run in own else "finished" for run in runs["run"]]
    return Study(runs, report(plan.out, format=format, overwrite=True), plan.out)


def _copy(source: Path, target: Path) -> None:
    """A run or a file, whole or not at all. Checkpoints are linked where the disk allows it."""

    def link_or_copy(file: str, copy: str) -> None:
        if file.endswith(".safetensors"):
            with suppress(OSError):
                return os.link(file, copy)
        shutil.copy2(file, copy)

    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=target.parent) as scratch:
        if source.is_dir():
            shutil.copytree(source, Path(scratch, "new"), copy_function=link_or_copy)
        else:
            shutil.copy2(source, Path(scratch, "new"))
        if target.is_dir():  # an unfinished start of the same run
            target.rename(Path(scratch, "old"))
        Path(scratch, "new").replace(target)


def _name_arms(parts: Mapping[str, Sequence[str]], taken: list[str]) -> dict[str, tuple[str, str]]:
    arms: dict[str, tuple[str, str]] = {}
    for kind, plugins in parts.items():
        for plugin in [plugins] if isinstance(plugins, str) else plugins:
            name = plugin.rpartition(":")[2]
            if name in taken or name in arms:
                raise InputError(f"The study already has an arm called {name}. Rename the {kind}.")
            arms[name] = kind, plugin
    return arms


def _seeds(listed: list[int], count: int) -> list[int]:
    """The design's first seeds, and after those the next numbers."""
    return [*listed, *range(max(listed) + 1, max(listed) + count)][:count]


def claim(out: Path, design: Design) -> None:
    """Check that `out` is new, or this study's own."""
    if is_study(out):
        if (title := read_manifest(out).design.title) != design.title:
            raise InputError(f"{out} holds another study, {title!r}. Choose another --out.")
    elif out.is_file() or any(out.glob("[!.]*")):
        raise InputError(f"{out} exists and is not a study. Choose another --out.")
