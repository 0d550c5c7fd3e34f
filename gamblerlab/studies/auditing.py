"""`find-label-errors`: from anyone's results, or from detectors trained by cross-validation."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gamblerlab.analysis.label_errors.findings import LabelErrors, find
from gamblerlab.analysis.label_errors.self_check import score_against
from gamblerlab.data.dataset import Dataset
from gamblerlab.data.images import ImageFile
from gamblerlab.data.load import Data, load_dataset
from gamblerlab.data.locate import find_images
from gamblerlab.data.paths import base_name
from gamblerlab.data.results.bind import at_chance
from gamblerlab.errors import InputError
from gamblerlab.evaluation.inputs import (
    Results,
    as_place,
    as_results,
    image_folder,
    load_benchmark,
    runs_among,
    training_set,
)
from gamblerlab.files import PathLike, Paths, as_paths, short_names
from gamblerlab.runs.folder import RunFolder


def find_label_errors(
    data: Data | None,
    results: Results = None,
    *,
    split: str | None = None,
    images: PathLike | None = None,
    noise_logs: Paths = (),
    work: PathLike | None = None,
    folds: int = 3,
    settings: Mapping[str, Any] | None = None,
    as_is: bool = False,
    seed: int = 0,
) -> LabelErrors:
    """Rank the missing, spurious, mislabelled, loose and repeated boxes of a dataset.

    `results` are one or more sets, of seeds or of detectors, from detectors that did not train on
    these images. Without any, detectors are trained in the folder `work`, by cross-validation over
    `folds` with these `settings`; called again, that continues. Of a dataset folder, the validation
    split is checked if there are results, and otherwise the training split. `noise_logs` are the
    changes that `make-noisy-dataset` made, to score the findings against.
    """
    notes: list[str] = []
    if results is None:
        from gamblerlab.studies.cross_validation import cross_validate  # which imports torch

        if not (place := as_place(data)) or work is None:
            raise InputError("With no RESULTS, detectors are trained: name DATA's path, and --out.")
        truth, folder = load_dataset(place, split, images=images), image_folder(images, [])
        found = [cross_validate(place, truth, Path(work), folds, settings or {}, folder, seed)]
        found_by = f"{folds}-fold cross-validation"
    else:
        listed = as_results(results, "results")
        runs = runs_among(listed)
        try:
            benchmark = load_benchmark(
                data, {"results": listed}, split=split, images=images, as_is=as_is, iou_type="bbox"
            )
        except InputError:
            _refuse_training_images(data, split, images, runs)
            raise
        truth, folder, found = benchmark.truth, image_folder(images, runs, data), []
        for result in listed:
            bound = benchmark.read(result)
            if bound.at_chance and not as_is:
                raise at_chance(result.label, truth)
            found.append(bound.detections)
            notes += [f"{result.label}: {note}" for note in bound.notes]
        found_by = ", ".join(short_names([Path(each.label) for each in listed]))
    files = _files(truth, folder, notes)
    errors = replace(find(truth, found, found_by, files, seed), notes=tuple(notes))
    logs = as_paths(noise_logs)
    return replace(errors, planted=score_against(errors, logs)) if logs else errors


def _files(truth: Dataset, folder: Path | None, notes: list[str]) -> list[ImageFile]:
    try:
        return find_images(truth, folder)
    except InputError:
        if folder:
            raise
        notes.append("The images were not found, so the review page has no crops: pass --images.")
        return []


def _refuse_training_images(
    data: Data | None, split: str | None, images: PathLike | None, runs: list[RunFolder]
) -> None:
    for run in runs:
        learned = training_set(None, data, [run], images)
        whole = run.sources().train.data if data is None else data
        named = load_dataset(whole, split, default="val", images=images)
        if learned and set(map(base_name, learned.files)) & set(map(base_name, named.files)):
            raise InputError(
                f"{run.path} was trained on these images, so it has learned their labels, wrong "
                "ones too. Leave out RESULTS, and detectors are trained by cross-validation."
            ) from None
