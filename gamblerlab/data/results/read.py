"""Choosing the reader for whatever a user hands over as results."""

import os
from pathlib import Path
from typing import Any

from gamblerlab.data.results import coco
from gamblerlab.data.results.detections import RawDetections
from gamblerlab.errors import InputError


def is_one_result(given: Any) -> bool:
    """Whether `given` is one detector's results, and not a list of them with one for each seed."""
    if not isinstance(given, list | tuple):
        return True
    return not given or (isinstance(given[0], dict) and "image_id" in given[0])


def read(given: Any, origin: str) -> RawDetections:
    """`origin` is what messages call results that have no path."""
    if not isinstance(given, str | os.PathLike):
        return coco.read_records(origin, given)
    path = Path(given)
    return coco.read_results(_file_in(path) if path.is_dir() else path)


def _file_in(folder: Path) -> Path:
    found = list(folder.glob("results.json")) or sorted(folder.glob("**/*_instances_results.json"))
    if len(found) != 1:
        listed = f": {', '.join(map(str, found))}" if found else ""
        raise InputError(f"{folder} holds {len(found)} results files. Name one{listed}.")
    return found[0]
