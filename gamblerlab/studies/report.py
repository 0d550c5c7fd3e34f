"""`report`: one self-contained page for a study, for two sides, or for a leaderboard."""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from gamblerlab.analysis.ranking import rank
from gamblerlab.data.load import Data
from gamblerlab.errors import InputError
from gamblerlab.evaluation.inputs import Result, Results, as_place, as_result, as_results
from gamblerlab.evaluation.options import Options, load_and_draw
from gamblerlab.evaluation.own_runs import difference
from gamblerlab.evaluation.precision import AveragePrecision
from gamblerlab.files import PathLike, claim_file, short_names, write_bytes
from gamblerlab.reporting.outputs import check_format
from gamblerlab.reporting.page import Section, render
from gamblerlab.reporting.privacy import without_folders
from gamblerlab.runs.folder import RunFolder
from gamblerlab.studies import manifest, rerunning
from gamblerlab.studies.findings import Findings, contrast_all, label_of
from gamblerlab.studies.sections import Sections
from gamblerlab.tables import write_csv

log = logging.getLogger(__name__)

PUBLISHED_CLASSES = {"thesis-coco": (80, "person"), "thesis-lvis": (1230, "acorn")}


def report(
    folder: PathLike,
    *,
    data: Data | None = None,
    baseline: Results = (),
    method: Results = (),
    methods: Mapping[str, Results] | None = None,
    format: str = "png",
    overwrite: bool = False,
    **options: Unpack[Options],
) -> Findings:
    """Write `report.html`, `results.csv` and `figures` into `folder`.

    The folder is a study, or holds the runs to compare; or `baseline` and `method` are anyone's
    results, as for `compare`. Named `methods` are each set against the `baseline`, or without one
    are ranked. Runs need `data` only if it has moved. `options` are those of `compare`.
    """
    check_format(format)
    folder, record = Path(folder), None
    sides = [_results(baseline, "baseline"), _results(method, "method")]
    named = {name: as_results(given, name) for name, given in (methods or {}).items()}
    if manifest.is_study(folder) and not any(sides) and not named:
        record = manifest.read_manifest(folder)
        data = _data_of(record, as_place(data))
        findings = _of_study(folder, record)
    else:
        _claim(folder, overwrite)
        sides = sides if any(sides) or named else _sides_in(folder)
        findings = _of_sides(sides[0], sides[1], named)

    sections: list[Section] = []
    scored = {
        label_of(arm, findings.swept, at): own for (arm, at), own in findings.groups.items() if own
    }
    if scored:
        benchmark, draws = load_and_draw(data, scored, [AveragePrecision], **options)
        groups, reference = findings.groups, findings.baseline
        if not reference:
            findings = replace(findings, leaderboard=(board := rank(draws)))
            best, reference = board.methods["name"][:2]
            groups = {(name, None): groups[name, None] for name in (reference, best)}
        contrasts = contrast_all(
            draws, groups, reference, findings.swept, data, options.get("images")
        )
        published = _published(record, draws.truth.names) if record else {}
        findings = replace(findings, baseline=reference, contrasts=contrasts, published=published)
        log.info("Drawing the report.")
        sections = Sections(findings, benchmark, data, options).all()
    sections.append(rerunning.section(findings, record, data, options))
    results = [each for own in findings.groups.values() for each in own]
    page = render(
        findings.title,
        findings.verdict,
        findings.sentences[1:],
        findings.failures,
        sections,
        folder / "figures",
        format,
        without_folders(_paths(folder, results, [data, *options.values()])),
    )
    board_or_arms = findings.leaderboard.methods if findings.leaderboard else findings.table
    write_csv(folder / "results.csv", board_or_arms)
    write_bytes(folder / "report.html", page.encode())
    return findings


def _results(given: Results, name: str) -> list[Result]:
    return [] if isinstance(given, list | tuple) and not given else as_results(given, name)


def _claim(folder: Path, overwrite: bool) -> None:
    if folder.is_file():
        raise InputError(f"{folder} is a file. DIR is where the report goes; DATA follows --data.")
    for name in ("report.html", "results.csv"):
        claim_file(folder / name, overwrite=overwrite)
    if not overwrite and any((folder / "figures").glob("*")):
        raise InputError(
            f"{folder / 'figures'} exists. Choose another folder, or pass --overwrite."
        )


def _paths(folder: Path, results: list[Result], others: list[Any]) -> list[Path]:
    """Every file or folder that the page may come to speak of."""
    named = [folder, *others, *(each.label for each in results)]
    for run in (each.run for each in results if each.run):
        for source in (run.record.sources.train, run.record.sources.val):
            named += [source.data, source.images]
        named += [run.settings.detector.weights, *run.record.own_parts.values()]
    return [place for each in named if (place := as_place(each))]


def _data_of(record: manifest.Manifest, named: Path | None) -> Path:
    """The place that holds the validation set and, if any one does, the training set too."""
    sources = record.sources.moved_to(named) if named else record.sources
    train, val = Path(sources.train.data), Path(sources.val.data)
    if not val.exists():
        raise InputError(
            f"The study was validated on {val}, which is no longer there. "
            "Say where it lies now with --data."
        )
    if named and sources.val == record.sources.val and sources.train == record.sources.train:
        return named
    return train if val.is_relative_to(train) else val


def _of_study(folder: Path, record: manifest.Manifest) -> Findings:
    """Its finished runs, not yet compared."""
    design = record.design
    swept = design.sweep.over if design.sweep else None
    groups: dict[Any, list[Result]] = {
        (arm, value): [] for value in design.values for arm in design.arms
    }
    failures = {}
    for cell in record.cells:
        run = folder / "runs" / cell.run
        done = RunFolder(run)
        lengthened = done.config.exists() and cell.steps not in (None, done.settings.schedule.steps)
        if done.finished and not lengthened:
            groups[cell.arm, cell.value].append(as_result(run, cell.run))
        else:
            why = record.failures.get(cell.run, "It has not finished.")
            if lengthened:
                why = "It was lengthened afterwards. Run the study again to replace it."
            failures[cell.run] = f"{label_of(cell.arm, swept, cell.value)}, seed {cell.seed}: {why}"
    return Findings(
        design.title, swept, next(iter(design.arms)), groups, [], list(failures.values()), {}
    )


def _published(record: manifest.Manifest, names: list[str]) -> dict[Any, float]:
    """The thesis's APs, if this is its preset on its classes."""
    design = record.design
    preset = design.settings.get("preset", "")
    count, sample = PUBLISHED_CLASSES.get(preset, (len(names), names[0]))
    if len(names) != count or sample not in names:
        return {}
    return {
        (arm, value): math.nan if ap is None else ap
        for arm, values in design.published.get(preset, {}).items()
        for value, ap in zip(design.values, values, strict=True)
    }


def _sides_in(folder: Path) -> list[list[Result]]:
    """The seeds of two methods. The baseline is the one without a Gambler, or else the first."""
    methods: list[list[RunFolder]] = []
    for run in (RunFolder(path.parent) for path in sorted(folder.glob("*/run.json"))):
        if alike := next((own for own in methods if not difference(own[0], run)), None):
            alike.append(run)
        else:
            methods.append([run])
    if len(methods) == 1 and len(methods[0]) == 2:
        methods = [[run] for run in methods[0]]
    if len(methods) > 2:
        first, *others = (own[0] for own in methods[:4])
        kinds = "; ".join(
            f"{run.path.name} differs from {first.path.name} in {difference(first, run)}"
            for run in others
        )
        raise InputError(
            f"{folder} holds runs of {len(methods)} methods, not two: {kinds}. "
            "Name --baseline and --method, or each --method NAME=RESULTS."
        )
    if len(methods) < 2:
        raise InputError(
            f"{folder} is neither a study nor a pair of runs. Name --baseline and --method."
        )
    methods.sort(key=lambda own: own[0].settings.gambler.enabled)
    return [[as_result(run.path, "") for run in own] for own in methods]


def _of_sides(
    baseline: list[Result], method: list[Result], named: dict[str, list[Result]]
) -> Findings:
    """With no baseline, its name is left empty: the leaderboard will choose one."""
    if (method and named) or not ((baseline and (method or named)) or len(named) > 1):
        raise InputError("Give --baseline and --method, or two or more --method NAME=RESULTS.")
    first, title = "", f"{len(named)} methods, ranked"
    if baseline:
        first, *others = short_names([Path(own[0].label) for own in (baseline, method) if own])
        if first in named:
            raise InputError(f"The baseline is called {first}. Give that --method another NAME.")
        named = named or {others[0]: method}
        title, named = f"{', '.join(named)} against {first}", {first: baseline} | named
    return Findings(
        title, None, first, {(name, None): own for name, own in named.items()}, [], [], {}
    )
