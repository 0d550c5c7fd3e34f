"""Choosing the reader for whatever a user hands over as results."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gamblerlab.data.paths import listing
from gamblerlab.data.results import arrays, coco, texts
from gamblerlab.data.results.detections import RawDetections
from gamblerlab.errors import InputError

_PICKLES = (".pkl", ".pickle", ".pth", ".pt")
# What tools leave in their output folders, the most telling first.
_JSON_NAMES = (
    "results.json",
    "predictions.json",  # Ultralytics
    "result.json",  # SAHI
    "**/*_instances_results.json",  # detectron2
    "**/*.{kind}.json",  # mmdetection
    "**/*.segm.json",
    "*_predictions.json",  # YOLOv5
)


def _is_record(given: Any) -> bool:
    return isinstance(given, Mapping) and ("image_id" in given or "score" in given)


def is_one_result(given: Any) -> bool:
    """Whether `given` is one detector's results, and not a list of them with one for each seed."""
    if not isinstance(given, list | tuple) or not given:
        return True
    first = given[0]
    of_an_image = isinstance(first, Mapping) and ("boxes" in first or "instances" in first)
    return _is_record(first) or of_an_image or arrays.is_ultralytics(first)


def holds_only_masks(given: Any) -> bool:
    if isinstance(given, str | os.PathLike):
        file = _place(Path(given), masks=False)
        return _is_json(file) and coco.holds_only_masks(file)
    if hasattr(given, "columns"):
        return "segmentation" in given.columns and "bbox" not in given.columns
    records = given.get("annotations") if isinstance(given, Mapping) else given
    first = records[0] if isinstance(records, list | tuple) and records else None
    return _is_record(first) and "segmentation" in first and "bbox" not in first  # type: ignore[operator]


def read(given: Any, origin: str, *, masks: bool = False) -> RawDetections:
    """`origin` is what messages call results that have no path."""
    if isinstance(given, str | os.PathLike):
        return _read_path(_place(Path(given).expanduser(), masks=masks), masks=masks)
    if isinstance(given, Mapping):
        reader = coco.read_document if "annotations" in given else arrays.read_outputs
        return reader(origin, given, masks=masks)
    if hasattr(given, "columns"):
        from gamblerlab.data.results import frames

        return frames.read_frame(origin, given, masks=masks)
    if isinstance(given, list | tuple) and given and arrays.is_ultralytics(given[0]):
        return arrays.read_outputs(origin, {each.path: each for each in given}, masks=masks)
    if not isinstance(given, list | tuple) or (given and not _is_record(given[0])):
        raise InputError(
            f"{origin} must be a path, a list of COCO records, a DataFrame, or a mapping from "
            "image id to `boxes`, `scores` and `labels`. For a list of outputs, pass "
            "dict(zip(image_ids, outputs))."
        )
    return coco.read_records(origin, given, masks=masks)


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _is_json(path: Path) -> bool:
    return not path.is_dir() and _suffix(path) not in (".csv", ".tsv", ".txt", *_PICKLES)


def _read_path(path: Path, *, masks: bool) -> RawDetections:
    if _is_json(path):
        raw = coco.read_results(path, masks=masks)
        named = path.name.removesuffix(".gz").endswith("predictions.json")
        return replace(raw, numbering="ultralytics") if named and raw.files else raw
    if _suffix(path) in _PICKLES and not path.is_dir():
        raise InputError(
            f"{path} is a pickle, which can run code, so it is not opened. Export JSON instead: "
            "in mmdetection, test with --cfg-options test_evaluator.outfile_prefix=out; "
            "detectron2 writes coco_instances_results.json beside it."
        )
    if masks:
        raise InputError(f"Masks are read from COCO JSON, which {path} is not.")
    if path.is_dir() or texts.is_text(path):
        return texts.read_texts(path, texts.text_files(path) if path.is_dir() else [path])
    from gamblerlab.data.results import frames

    return frames.read_csv(path)


def _place(path: Path, *, masks: bool) -> Path:
    """The file itself; or within a tool's folder, its results file or its folder of text files."""
    if not path.is_dir():
        return path
    for pattern in _JSON_NAMES:
        pattern = pattern.format(kind="segm" if masks else "bbox")
        found = sorted(path.glob(pattern)) or sorted(path.glob(f"{pattern}.gz"))
        if len(found) > 1:
            listed = ", ".join(map(str, found))
            raise InputError(f"{path} holds {len(found)} results files. Name one: {listed}.")
        if found:
            return found[0]
    for folder in (
        path / "labels",
        path,
        *path.glob("Main"),
        *path.glob("*/Main"),
        *path.glob("results/*/Main"),
    ):
        if texts.text_files(folder):
            return folder
    if pickles := [file for file in listing(path) if _suffix(file) in _PICKLES[:2]]:
        return pickles[0]
    raise InputError(
        f"{path} holds 0 results files. Ultralytics writes them with save_json=True, and "
        "mmdetection with test_evaluator.outfile_prefix."
    )
