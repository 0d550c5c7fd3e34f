"""From the data and the results that a user names to a benchmark.

This is the only module of the analyses that knows about paths and run folders.
"""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gamblerlab.data.dataset import Dataset
from gamblerlab.data.layouts import find_splits
from gamblerlab.data.load import Data, load_dataset
from gamblerlab.data.results.bind import bind
from gamblerlab.data.results.detections import Detections
from gamblerlab.data.results.read import is_one_result, read
from gamblerlab.errors import InputError
from gamblerlab.evaluation.matching import MatchTable, match
from gamblerlab.evaluation.numbering import refuse_misnumbered
from gamblerlab.evaluation.protocol import Protocol, choose_protocol
from gamblerlab.files import PathLike
from gamblerlab.runs.folder import RunFolder
from gamblerlab.runs.sources import identity

log = logging.getLogger(__name__)

Results = Any  # a path or detections in memory; or a list of those, one for each seed


@dataclass(frozen=True)
class Result:
    """One detector's detections, not yet read."""

    label: str  # its path, or what messages call it
    source: Any = field(repr=False)
    run: RunFolder | None = None

    def detections(self, truth: Dataset) -> Detections:
        if isinstance(self.source, Detections):
            return self.source
        if self.run and not self.run.results.is_file():
            raise InputError(f"{self.label} has not finished. Continue it with `train --resume`.")
        return bind(read(self.run.results if self.run else self.source, self.label), truth)


@dataclass(frozen=True)
class Benchmark:
    """Named methods, each with a result for each seed, and what they are scored on."""

    truth: Dataset
    protocol: Protocol
    methods: dict[str, list[Result]]

    @property
    def results(self) -> list[Result]:
        return [result for own in self.methods.values() for result in own]

    def match(self, result: Result) -> MatchTable:
        table = match(self.truth, result.detections(self.truth), self.protocol)
        if result.run is None:
            refuse_misnumbered(result.label, table)
        return table


def as_result(given: Any, name: str) -> Result:
    if isinstance(given, Result):
        return given
    if not isinstance(given, str | os.PathLike):
        return Result(name, given)
    run = RunFolder(Path(given))
    return Result(str(run.path), run.path, run if run.started else None)


def as_results(given: Results, name: str) -> list[Result]:
    if is_one_result(given):
        return [as_result(given, name)]
    return [as_result(each, f"{name} {at}") for at, each in enumerate(given, 1)]


def load_benchmark(
    data: Data | None,
    methods: Mapping[str, Results],
    *,
    split: str | None = None,
    protocol: str = "auto",
    max_detections: int | None = None,
) -> Benchmark:
    """`data` may be `None` where there are runs, which know their own."""
    named = {name: as_results(given, name) for name, given in methods.items()}
    for name, given in methods.items():
        if isinstance(given, list | tuple) and not given:
            raise InputError(f"{name} is an empty list. If it found nothing, pass [[]].")
    runs = runs_among([result for own in named.values() for result in own])
    truth = load_truth(data, split, runs)
    return Benchmark(truth, _settle_protocol(truth, runs, protocol, max_detections), named)


def runs_among(results: Sequence[Result]) -> list[RunFolder]:
    return [result.run for result in results if result.run]


def as_place(data: Data | None) -> Path | None:
    """Where `data` lies, unless it is in memory."""
    return Path(data) if isinstance(data, str | os.PathLike) else None


def load_truth(data: Data | None, split: str | None, runs: Sequence[RunFolder]) -> Dataset:
    place, truth = as_place(data), None
    if data is None and not runs:
        raise InputError("Name the dataset too: only a gamblerlab run folder knows its own.")
    if runs and split is None and data is None:
        truth = runs[0].validation_set()
    elif runs and split is None and place:
        truth = runs[0].find_validation_set(place)
    if truth is None:
        whole = runs[0].sources().train.data if data is None else data
        truth = load_dataset(whole, split, default="val")
    for run in runs:
        if run.record.scored_on != identity(truth):
            raise InputError(
                f"{run.path} was validated on other images or categories than those of "
                f"{truth.split.path}. Run `gamblerlab predict` on this data, and use its file."
            )
    return truth


def image_folder(
    named: PathLike | None, runs: Sequence[RunFolder], data: Data | None = None
) -> Path | None:
    """The folder that the user names for images, or else that a run was told to look in."""
    if named:
        return Path(named)
    place = as_place(data)
    for run in runs:
        told = run.started and run.record.sources.val.images
        if told and (place is None or run.find_validation_set(place)):
            return run.sources(place).val.image_folder
    return None


def training_set(
    train: Data | None, data: Data | None, runs: Sequence[RunFolder]
) -> Dataset | None:
    """The set that the detectors learned from: as named, as the runs record, or `data`'s own."""
    if train is not None:
        return load_dataset(train)
    place = as_place(data)
    if len({run.record.sources.train for run in runs}) > 1:
        log.info("The runs differ in their training sets; class properties follow the first.")
    if runs and Path((sources := runs[0].sources(place)).train.data).exists():
        whole = sources.train.load()
        if sources.held_out:
            return sources.training_part(whole, sources.load_validation(whole))
        return whole
    if place and place.is_dir():
        names = [each.name for each in find_splits(place) if each.role == "train"]
        if len(names) == 1 or "train" in names:
            return load_dataset(place, "train")
    return None


def _settle_protocol(
    truth: Dataset, runs: Sequence[RunFolder], name: str, cap: int | None
) -> Protocol:
    """What the user asked for, or else what the runs were validated with."""
    stored = {run.settings.validation for run in runs}
    own = {choose_protocol(truth, each.protocol, each.max_detections or None) for each in stored}
    if name == "auto" and cap is None and len(own) > 1:
        raise InputError("The runs were validated by different rules. Pass --max-detections.")
    if name == "auto" and own:
        protocol = min(own, key=lambda each: each.name)
        return protocol if cap is None else choose_protocol(truth, protocol.name, cap)
    return choose_protocol(truth, name, cap)
