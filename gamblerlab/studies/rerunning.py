"""The last section of a report: the command, the settings and the versions behind it."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from gamblerlab import __version__
from gamblerlab.data.load import Data
from gamblerlab.evaluation.inputs import as_place, runs_among
from gamblerlab.reporting.page import Section
from gamblerlab.runs.folder import RunFolder
from gamblerlab.studies import manifest
from gamblerlab.studies.findings import Findings

_USUAL = {
    "resamples": 1000,
    "seed": 0,
    "cluster_by": "auto",
    "protocol": "auto",
    "iou_type": "auto",
}


def section(
    findings: Findings,
    record: manifest.Manifest | None,
    data: Data | None,
    options: Mapping[str, Any],
) -> Section:
    runs: dict[str, RunFolder] = {}
    for (arm, _), results in findings.groups.items():
        for run in runs_among(results)[:1]:
            runs.setdefault(arm, run)
    versions = [f"gamblerlab {__version__} wrote this page."]
    versions += [
        f"Trained with {name} {own}."
        for run in runs.values()
        for name, own in run.record.versions.items()
    ]
    blocks = _recipe(record) if record else [("The command", _command(findings, data, options))]
    blocks.append(("Versions", "\n".join(dict.fromkeys(versions))))
    blocks += [
        (f"Settings of {run.path.name}", run.config.read_text("utf-8")) for run in runs.values()
    ]
    return Section("How to run it again", blocks=blocks, folded=True)


def _command(findings: Findings, data: Data | None, options: Mapping[str, Any]) -> str:
    words = [] if data is None else [["--data", str(as_place(data) or "DATA")]]
    for (name, _), results in findings.groups.items():
        if name == findings.baseline and not findings.leaderboard:
            words += [["--baseline", each.label] for each in results]
        else:
            words += [["--method", f"{name.replace('=', '-')}={each.label}"] for each in results]
    for name, value in options.items():
        option = f"--{name.replace('_', '-')}"
        if name == "paired" and value is False:
            words.append(["--unpaired"])
        elif value is True:
            words.append([option])
        elif value is not None and value is not False and value != _USUAL.get(name):
            words.append([option, "CLUSTERS.csv" if isinstance(value, Mapping) else str(value)])
    return " \\\n    ".join(["gamblerlab report DIR", *map(shlex.join, words)])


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
