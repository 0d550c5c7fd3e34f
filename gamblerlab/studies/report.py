"""`report`: one self-contained page for a study, or for two sets of runs."""

import logging
import math
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tomli_w

from gamblerlab.errors import InputError
from gamblerlab.evaluation.clusters import ClusterBy
from gamblerlab.evaluation.inputs import as_results, load_truth
from gamblerlab.evaluation.own_runs import difference
from gamblerlab.files import PathLike, Paths, as_paths, claim_file, short_names, write_bytes
from gamblerlab.inference.bet_maps import viz_bets
from gamblerlab.inference.diagnose import diagnose
from gamblerlab.plots import bets, differences, sweeps
from gamblerlab.reporting.page import Plot, Section, render
from gamblerlab.reporting.tables import display_tables, study_rows
from gamblerlab.runs.folder import RunFolder
from gamblerlab.studies import manifest
from gamblerlab.studies.curves import training_curves
from gamblerlab.studies.findings import Contrast, Findings, Groups, contrast_all, label_of
from gamblerlab.tables import write_csv
from gamblerlab.training.method import has_gambler

log = logging.getLogger(__name__)

PUBLISHED_CLASSES = {"thesis-coco": (80, "person"), "thesis-lvis": (1230, "acorn")}


def report(
    folder: PathLike,
    *,
    data: PathLike | None = None,
    baseline: Paths = (),
    method: Paths = (),
    cluster_by: ClusterBy = "auto",
    overwrite: bool = False,
) -> Findings:
    """Write `report.html`, `results.csv` and `figures` into `folder`.

    The folder is a study, or holds the runs to compare; or `baseline` and `method` name them.
    `data` says where their data lies now, if it has moved.
    """
    folder = Path(folder)
    sides = _runs(baseline), _runs(method)
    place = None if data is None else Path(data)
    if manifest.is_study(folder) and not any(sides):
        record = manifest.read_manifest(folder)
        place = _data_of(record, place)
        findings, recipe = _of_study(folder, record, place, cluster_by), _recipe(record)
    else:
        for name in ("report.html", "results.csv"):
            claim_file(folder / name, overwrite=overwrite)
        if not overwrite and any((folder / "figures").glob("*")):
            raise InputError(
                f"{folder / 'figures'} exists. Choose another folder, or pass --overwrite."
            )
        findings, recipe = (
            _of_runs(*(sides if any(sides) else _sides_in(folder)), place, cluster_by),
            [],
        )
    log.info("Drawing the report.")
    sections = [
        _overview(findings),
        *(_details(at, each, findings, place) for at, each in enumerate(findings.contrasts, 1)),
    ]
    sections.append(Section("To run it again", blocks=[*recipe, *_settings(findings)], folded=True))
    remarks = findings.sentences[1:]
    page = render(
        findings.title, findings.verdict, remarks, findings.failures, sections, folder / "figures"
    )
    write_csv(folder / "results.csv", findings.table)
    write_bytes(folder / "report.html", page.encode())
    return findings


def _runs(given: Paths) -> list[Path]:
    return [Path(each.label) for path in as_paths(given) for each in as_results(path, "")]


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


def _of_study(
    folder: Path, record: manifest.Manifest, data: Path, cluster_by: ClusterBy
) -> Findings:
    design = record.design
    swept = design.sweep.over if design.sweep else None
    groups: dict[Any, list[Path]] = {
        (arm, value): [] for value in design.values for arm in design.arms
    }
    failures = {}
    for cell in record.cells:
        run = folder / "runs" / cell.run
        done = RunFolder(run)
        lengthened = done.config.exists() and cell.steps not in (None, done.settings.schedule.steps)
        if done.finished and not lengthened:
            groups[cell.arm, cell.value].append(run)
        else:
            why = record.failures.get(cell.run, "It has not finished.")
            if lengthened:
                why = "It was lengthened afterwards. Run the study again to replace it."
            failures[cell.run] = f"{label_of(cell.arm, swept, cell.value)}, seed {cell.seed}: {why}"
    baseline = next(iter(design.arms))
    contrasts = contrast_all(groups, baseline, swept, data, cluster_by)

    published = {}
    preset = design.settings.get("preset", "")
    if contrasts and preset in design.published:
        names = load_truth(data, None, [RunFolder(contrasts[0].runs[0])]).names
        count, sample = PUBLISHED_CLASSES.get(preset, (len(names), names[0]))
        for arm, values in (
            design.published[preset].items() if len(names) == count and sample in set(names) else ()
        ):
            for value, ap in zip(design.values, values, strict=True):
                published[arm, value] = math.nan if ap is None else ap
    return Findings(
        design.title, swept, baseline, groups, contrasts, list(failures.values()), published
    )


def _sides_in(folder: Path) -> tuple[list[Path], list[Path]]:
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
            "Name --baseline and --method, or use `leaderboard`."
        )
    if len(methods) < 2:
        raise InputError(
            f"{folder} is neither a study nor a pair of runs. Name --baseline and --method."
        )
    baseline, method = sorted(methods, key=lambda own: own[0].settings.gambler.enabled)
    return [run.path for run in baseline], [run.path for run in method]


def _of_runs(
    baseline: list[Path], method: list[Path], data: Path | None, cluster_by: ClusterBy
) -> Findings:
    for path in baseline + method:
        if not RunFolder(path).started:
            raise InputError(f"{path} is not a run folder. For results files, use `compare`.")
    if not baseline or not method:
        raise InputError("Give at least one --baseline and one --method.")
    names = short_names([baseline[0], method[0]])
    groups: Groups = {(names[0], None): baseline, (names[1], None): method}
    contrasts = contrast_all(groups, names[0], None, data, cluster_by)
    return Findings(f"{names[1]} against {names[0]}", None, names[0], groups, contrasts, [], {})


def _overview(findings: Findings) -> Section:
    if not findings.contrasts:
        return Section("Results")
    table, plots = findings.table, []
    if findings.swept:
        draw = partial(sweeps.study, swept=findings.swept, baseline=findings.baseline)
        plots.append(Plot("sweep", "AP along the sweep, with 95% intervals.", draw, table))
    # Runs that several values share, as the baseline's often are, get one curve.
    cells: dict[tuple[Path, ...], list[Any]] = {}
    for key, runs in findings.groups.items():
        cells.setdefault(tuple(runs), []).append(key)
    named = {
        keys[0][0] if len(keys) > 1 else label_of(keys[0][0], findings.swept, keys[0][1]): list(
            runs
        )
        for runs, keys in cells.items()
        if runs
    }
    caption = (
        "Training. Lines are means over seeds, and bands reach from the lowest to the highest."
    )
    plots.append(Plot("training", caption, sweeps.training, training_curves(named)))
    notes = []
    if findings.published:
        notes.append("Published values are the thesis's: one run each, on the full dataset.")
    return Section("Results", [study_rows(table)], notes, plots)


def _details(at: int, contrast: Contrast, findings: Findings, data: Path | None) -> Section:
    related = contrast.correlation
    if related is None:
        return Section(
            contrast.label, sentences=[f"The verdict is withheld. {contrast.withheld}"], folded=True
        )
    source = f"Class properties are from {related.source}."
    by_frequency = partial(differences.sorted_classes, by="frequency", label="Instances")
    scatter = partial(differences.scatter, correlations=related.correlations)
    plots = [
        Plot(
            f"{at}-classes",
            f"Each class, with 95% intervals. {source}",
            by_frequency,
            related.classes,
        ),
        Plot(f"{at}-properties", f"What kind of class gains. {source}", scatter, related.points),
    ]
    sentences, shown = _betting(at, contrast.runs[0], data)
    return Section(
        f"{contrast.label} against {findings.baseline}"
        if contrast.arm != findings.baseline
        else contrast.label,
        list(display_tables(contrast.comparison)),
        [contrast.comparison.verdict, *contrast.comparison.remarks[3:]],
        plots,
        folded=len(findings.contrasts) > 1,
        parts=[Section("What the Gambler learned", [], sentences, shown)] if sentences else [],
    )


def _betting(at: int, path: Path, data: Path | None) -> tuple[list[str], list[Plot]]:
    run = RunFolder(path)
    if not has_gambler(run.settings) or "weighting" in run.record.own_parts:
        return [], []
    try:
        diagnosis = diagnose(path, data)
        val = load_truth(data, None, [run])
        [own] = viz_bets(
            path, data=data, chosen=[val.image_ids[np.bincount(val.objects.image).argmax()]]
        )
    except InputError as error:
        return [f"Its bets cannot be shown: {error}"], []
    plots = [
        Plot(
            f"{at}-{name}",
            caption,
            partial(draw, image=own.image),
            own.anchors.assign(run=f"seed {run.settings.seed}"),
            narrow=True,
        )
        for name, caption, draw in (
            ("heat", "Bets over the validation image with the most objects.", bets.heat_maps),
            ("levels", "Its labels, loss and bets at each level.", bets.level_grids),
        )
    ]
    return [
        f"Seed {run.settings.seed}, on {diagnosis.images} validation images.",
        *diagnosis.sentences,
    ], plots


def _recipe(record: manifest.Manifest) -> list[tuple[str, str]]:
    design = {
        key: value
        for key, value in msgspec.to_builtins(record.design).items()
        if value and key != "published"
    }
    train, val = record.sources.train, record.sources.val
    data = f"Training: {Path(train.data).name}, {train.split}.\n"
    data += f"Validation: {Path(val.data).name}, {val.split}"
    if record.sources.held_out:
        data += ", a held-out fifth"
    command = "gamblerlab study study.toml --data DATA --out DIR"
    return [
        (command, f"{data}."),
        ("study.toml", tomli_w.dumps(design)),
    ]


def _settings(findings: Findings) -> list[tuple[str, str]]:
    runs = {
        arm: RunFolder(paths[0])
        for (arm, _), paths in reversed(list(findings.groups.items()))
        if paths
    }
    versions = {
        f"{name} {number}": None
        for run in runs.values()
        for name, number in run.record.versions.items()
    }
    configs = [
        (f"Settings of {run.path.name}", run.config.read_text()) for run in reversed(runs.values())
    ]
    return [("Versions", "\n".join(versions)), *configs]
