"""From the data and the results that a user names to a benchmark.

This is the only module of the analyses that knows about paths and run folders.
"""

import glob
import logging
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

import numpy as np

from gamblerlab.data.dataset import Dataset, Flags
from gamblerlab.data.layouts import find_splits
from gamblerlab.data.load import Data, load_dataset
from gamblerlab.data.results.bind import Bound, bind
from gamblerlab.data.results.read import holds_only_masks, is_one_result, read
from gamblerlab.errors import InputError
from gamblerlab.evaluation import own_runs
from gamblerlab.evaluation.matching import MatchTable, match
from gamblerlab.evaluation.protocol import Protocol, ProtocolName, choose_protocol
from gamblerlab.files import PathLike
from gamblerlab.runs.folder import RunFolder
from gamblerlab.runs.sources import identity

log = logging.getLogger(__name__)

# A path or detections in memory; or a glob or a list of those, one for each seed.
Results = Any


class Scoring(TypedDict, total=False):
    """The options that every analysis of results takes."""

    split: str | None  # the part of a dataset folder; by default its validation set
    images: PathLike | None  # where the images lie, if they are not found
    protocol: ProtocolName
    max_detections: int | None
    iou_type: Literal["auto", "bbox", "segm"]  # "auto" is boxes, unless there are only masks
    common_images: bool  # score only the images that all results cover
    as_is: bool  # score results literally, however badly they fit the dataset


@dataclass(frozen=True)
class Result:
    """One detector's detections, not yet read."""

    label: str  # its path, or what messages call it
    source: Any = field(repr=False)
    run: RunFolder | None = None


@dataclass(frozen=True)
class Benchmark:
    """Named methods, each with a result for each seed, and what they are scored on."""

    truth: Dataset
    protocol: Protocol
    methods: dict[str, list[Result]]
    notes: tuple[str, ...] = ()
    as_is: bool = False
    raised_cap: int | None = None  # the cap on detections, if the user chose one
    whole: tuple[Dataset, Flags] | None = None  # if `truth` is the part that all results cover

    @property
    def results(self) -> list[Result]:
        return [result for own in self.methods.values() for result in own]

    def read(self, result: Result) -> Bound:
        if self.whole is None:
            return self._bind(result, self.truth, partial=False)
        return self._bind(result, self.whole[0], partial=True).select(self.whole[1])

    def match(self, result: Result) -> MatchTable:
        return match(self.truth, self.read(result).detections, self.protocol)

    def _bind(self, result: Result, truth: Dataset, *, partial: bool) -> Bound:
        run, masks = result.run, self.protocol.iou_type == "segm"
        if run and not run.results.is_file():
            raise InputError(f"{run.path} has not finished. Continue it with `train --resume`.")
        raw = read(run.results if run else result.source, result.label, masks=masks)
        bound = bind(raw, truth, as_is=self.as_is or run is not None, partial=partial)
        if run:
            bound.notes.extend(own_runs.check_results(run, raw, truth, bound, self.raised_cap))
        if raw.has_masks and not masks:
            bound.notes.append("Boxes are scored. It holds masks too: pass --iou-type segm.")
        return bound


def as_result(given: Any, name: str) -> Result:
    if isinstance(given, Result):
        return given
    if not isinstance(given, str | os.PathLike):
        return Result(name, given)
    path = Path(given)
    runs = [RunFolder(path)] + ([RunFolder(path.parent)] if path.name == "results.json" else [])
    run = next((each for each in runs if each.started), None)
    return Result(str(run.path if run else path), path, run)


def as_results(given: Results, name: str) -> list[Result]:
    if is_one_result(given):
        return [as_result(each, name) for each in _expanded(given)]
    listed = [each for one in given for each in _expanded(one)]
    return [as_result(each, f"{name} {at}") for at, each in enumerate(listed, 1)]


def _expanded(given: Any) -> list[Any]:
    """A glob's matches, with numbers in the order of their values."""
    if not isinstance(given, str | os.PathLike):
        return [given]
    pattern = os.path.expanduser(given)  # noqa: PTH111
    if Path(pattern).exists() or not re.search(r"[*?[]", pattern):
        return [pattern]
    matches = glob.glob(pattern, recursive=True)  # noqa: PTH207 (it may be absolute)
    if not matches:
        raise InputError(f"Nothing matches {given}.")
    return sorted(matches, key=lambda path: re.sub(r"\d+", lambda found: found[0].zfill(20), path))


def load_benchmark(
    data: Data | None, methods: Mapping[str, Results], **options: Unpack[Scoring]
) -> Benchmark:
    """`data` may be `None` where there are runs, which know their own."""
    for key in options.keys() - Scoring.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {key!r}")
    for name, given in methods.items():
        if isinstance(given, list | tuple) and not given:
            raise InputError(f"{name} is an empty list. If it found nothing, pass [[]].")
    named = {name: as_results(given, name) for name, given in methods.items()}
    results = [result for own in named.values() for result in own]
    runs, images, cap = runs_among(results), options.get("images"), options.get("max_detections")
    truth = load_truth(data, options.get("split"), runs, images)
    notes = own_runs.check_validation_set(runs, truth, image_folder(images, runs, data))
    iou_type = options.get("iou_type", "auto")
    if iou_type == "auto":
        plain = [each.source for each in results if each.run is None]
        iou_type = "segm" if any(map(holds_only_masks, plain)) else "bbox"
    protocol = _settle_protocol(truth, runs, options.get("protocol", "auto"), cap, iou_type)
    benchmark = Benchmark(truth, protocol, named, tuple(notes), options.get("as_is", False), cap)
    return _on_common_images(benchmark) if options.get("common_images") else benchmark


def _on_common_images(benchmark: Benchmark) -> Benchmark:
    truth = benchmark.truth
    common = np.ones(len(truth.files), bool)
    unchecked = replace(benchmark, whole=(truth, common.copy()))
    for result in benchmark.results:
        if result.run is None:  # a run has seen every image
            common &= unchecked.read(result).mentioned
    if not common.any():
        raise InputError("The results have no image in common.")
    note = f"Only the {common.sum():,} of {len(common):,} images that all results cover are scored."
    return replace(
        benchmark, truth=truth.select(common), notes=(*benchmark.notes, note), whole=(truth, common)
    )


def runs_among(results: Sequence[Result]) -> list[RunFolder]:
    return [result.run for result in results if result.run]


def as_place(data: Data | None) -> Path | None:
    """Where `data` lies, unless it is in memory."""
    return Path(data) if isinstance(data, str | os.PathLike) else None


def load_truth(
    data: Data | None, split: str | None, runs: Sequence[RunFolder], images: PathLike | None = None
) -> Dataset:
    place, truth = as_place(data), None
    if data is None and not runs:
        raise InputError("Name the dataset too: only a gamblerlab run folder knows its own.")
    if place and RunFolder(place).started:
        raise InputError(f"{place} is a run, and not DATA. If it came from a glob, quote that.")
    if runs and split is None and data is None:
        truth = runs[0].validation_set()
    elif runs and split is None and place:
        truth = runs[0].find_validation_set(place)
    if truth is None:
        whole = runs[0].sources().train.data if data is None else data
        truth = load_dataset(whole, split, default="val", images=images)
    for run in runs:
        if run.record.scored_on != identity(truth):
            advice = "Run `gamblerlab predict` on this data, and use its file."
            if run.record.sources.held_out:
                advice = "It held out a fifth of its own data: name all of that, with no --split."
            raise InputError(
                f"{run.path} was validated on other images or categories than those of "
                f"{truth.split.path}. {advice}"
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
    train: Data | None, data: Data | None, runs: Sequence[RunFolder], images: PathLike | None = None
) -> Dataset | None:
    """The set that the detectors learned from: as named, as the runs record, or `data`'s own."""
    if train is not None:
        return load_dataset(train, images=images)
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
            return load_dataset(place, "train", images=images)
    return None


def _settle_protocol(
    truth: Dataset, runs: Sequence[RunFolder], name: str, cap: int | None, iou_type: str
) -> Protocol:
    """What the user asked for, or else what the runs were validated with."""
    stored = {run.settings.validation for run in runs}
    own = {choose_protocol(truth, each.protocol, each.max_detections or None) for each in stored}
    if name == "auto" and cap is None and len(own) > 1:
        raise InputError("The runs were validated by different rules. Pass --max-detections.")
    if name == "auto" and own:
        protocol = min(own, key=lambda each: each.name)
        name, cap = protocol.name, cap or protocol.cap
    return choose_protocol(truth, name, cap, iou_type)
