"""`study`: build the datasets, train, score, compare and draw."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import msgspec
import pandas as pd

from gamblerlab.errors import InputError, unknown_name
from gamblerlab.files import PathLike
from gamblerlab.runs.folder import FORMAT_VERSION, RunFolder
from gamblerlab.runs.resolve import choose, flatten
from gamblerlab.runs.sources import choose_sources
from gamblerlab.studies import ledger
from gamblerlab.studies.design import Design, read_design
from gamblerlab.studies.estimating import Stopwatch
from gamblerlab.studies.executors import run_here, run_submitted
from gamblerlab.studies.findings import Findings
from gamblerlab.studies.planning import plan
from gamblerlab.studies.report import report
from gamblerlab.training.material import gather

log = logging.getLogger(__name__)

EXECUTORS = ("here", "slurm", "local")


@dataclass(frozen=True)
class Study:
    """`runs` has a row per arm, value and seed, with its `run` folder and its `status`.

    After a dry run it also has the estimated `minutes` left, and there are no `findings`.
    """

    runs: pd.DataFrame
    findings: Findings | None


def study(
    design: PathLike | Design,
    data: PathLike,
    out: PathLike,
    *,
    split: str | None = None,
    val: PathLike | None = None,
    val_split: str | None = None,
    images: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    weightings: Sequence[str] = (),
    seeds: int | None = None,
    dry_run: bool = False,
    executor: Literal["here", "slurm", "local"] = "here",
    jobs: int | None = None,
    submit: Mapping[str, Any] | None = None,
) -> Study:
    """Run a study, named or from a TOML file, on `data`, and write `report.html` into `out`.

    Called again, it continues: finished runs whose settings and data are unchanged are kept.
    `settings` apply to every run. Each of `weightings`, as `package.module:name` or `file.py:name`,
    is one more arm. `jobs` runs train at once, by default one per GPU; a script that runs several
    needs a `__main__` guard. `submit` holds submitit's options for Slurm.
    """
    out, overrides = Path(out).resolve(), flatten(settings or {})
    design = design if isinstance(design, Design) else read_design(design)
    if executor not in EXECUTORS:
        raise unknown_name("executor", executor, EXECUTORS)
    if any(count is not None and count < 1 for count in (seeds, jobs)):
        raise InputError("--seeds and --jobs must be at least 1.")
    claim(out, design)
    own = _name_arms(weightings, design)
    design = msgspec.structs.replace(
        design,
        seeds=_seeds(design.seeds, seeds) if seeds else design.seeds,
        arms=design.arms | {name: {"gambler.enabled": True} for name in own},
    )
    common = flatten(design.settings) | overrides
    rules = choose(common)[1].validation
    sources, whole = choose_sources(
        Path(data), split, Path(val) if val else None, val_split, Path(images) if images else None
    )
    material = gather(sources, whole, rules, val_chosen=bool(val or val_split))
    cells, tasks = plan(design, overrides, own, sources, material, out)
    pending = [task for task in tasks if not task.finished]
    runs = pd.DataFrame(cells).assign(status="finished")
    runs.loc[runs["run"].isin([task.out.name for task in pending]), "status"] = "to do"
    if dry_run:
        stopwatch = Stopwatch(material)
        left = {
            task.out.name: stopwatch.seconds(task.settings)
            / 60
            * (1 - RunFolder(task.out).saved_step / task.settings.schedule.steps)
            for task in pending
        }
        minutes = runs["run"].map(left).fillna(0).mask(runs["run"].duplicated(), 0)
        return Study(runs.assign(minutes=minutes), None)

    record = ledger.Ledger(
        FORMAT_VERSION, msgspec.structs.replace(design, settings=common), sources, cells, {}
    )
    record.save(out)
    for path, variant in {task.data: task.variant for task in pending}.items():
        if variant:
            variant.build(sources.train, path)
    log.info(
        "%d of the study's %d runs are already finished.", len(tasks) - len(pending), len(tasks)
    )
    if executor == "here" or not pending:
        outcomes = run_here(pending, jobs)
    else:
        outcomes = run_submitted(pending, out / "submitit", executor, submit or {})
    failures = {task.out.name: why for task, why in zip(pending, outcomes, strict=True) if why}
    replace(record, failures=failures).save(out)
    runs["status"] = [
        f"failed: {failures[run]}" if run in failures else "finished" for run in runs["run"]
    ]
    return Study(runs, report(out, overwrite=True))


def _name_arms(weightings: Sequence[str], design: Design) -> dict[str, str]:
    arms: dict[str, str] = {}
    for weighting in [weightings] if isinstance(weightings, str) else weightings:
        name = weighting.rpartition(":")[2]
        if name in design.arms or name in arms:
            raise InputError(f"The study already has an arm called {name}. Rename the weighting.")
        arms[name] = weighting
    return arms


def _seeds(listed: list[int], count: int) -> list[int]:
    """The design's first seeds, and after those the next numbers."""
    return [*listed, *range(max(listed) + 1, max(listed) + count)][:count]


def claim(out: Path, design: Design) -> None:
    """Check that `out` is new, or this study's own."""
    if (out / ledger.NAME).is_file():
        if (title := ledger.read_ledger(out).design.title) != design.title:
            raise InputError(f"{out} holds another study, {title!r}. Choose another --out.")
    elif out.is_file() or any(out.glob("[!.]*")):
        raise InputError(f"{out} exists and is not a study. Choose another --out.")
