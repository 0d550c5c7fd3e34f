"""ILSVRC submissions: a line of ranked guesses for each image, in the order of the file names."""

import re
from pathlib import Path

import numpy as np

from gamblerlab.data.checks import check_coordinates
from gamblerlab.data.dataset import Dataset, xyxy_to_xywh
from gamblerlab.data.paths import base_name
from gamblerlab.data.problems import Problems, raise_fatal
from gamblerlab.data.results.detections import Detections
from gamblerlab.data.voc import from_voc_pixels
from gamblerlab.errors import InputError
from gamblerlab.files import read_text

FIELDS = 5  # label, xmin, ymin, xmax, ymax
MAX_GUESSES = 5


def file_order(truth: Dataset) -> list[int]:
    """The images as a submission's lines, or a blacklist's numbers, count them."""
    return sorted(range(len(truth.files)), key=lambda at: base_name(truth.files[at]))


def _label_index(truth: Dataset, labels: Path | None) -> dict[str, int]:
    by_name = {name: at for at, name in enumerate(truth.names)}
    if labels is None:
        # ILSVRC does not number its synsets in name order, as we number the classes of XML files.
        synsets = truth.split.format == "voc" and re.fullmatch(r"n\d{8}", truth.names[0])
        return by_name | (
            {} if synsets else {str(id_): at for at, id_ in enumerate(truth.category_ids)}
        )
    rows = filter(None, map(str.split, read_text(labels).splitlines()))
    # A class that these images lack is still a guess, though never a right one.
    listed = {
        words[1] if words[1:] and words[1].isdecimal() else str(line): by_name.get(words[0], -1)
        for line, words in enumerate(rows, 1)
    }
    if max(listed.values(), default=-1) < 0:
        raise InputError(f"{labels} names none of the classes of {truth.split.path}.")
    return by_name | listed


def _has_boxes(lines: list[list[str]]) -> bool:
    """Five words are one located guess or five bare ones; only the first always make a box."""
    lengths = set(map(len, lines)) - {0}
    if lengths != {FIELDS}:
        return max(lengths, default=0) > FIELDS
    try:
        boxes = np.array([words[1:] for words in lines if words], np.float64)
    except ValueError:
        return False
    return bool((boxes[:, 2:] >= boxes[:, :2]).all())


def read_submission(path: Path, truth: Dataset, labels: Path | None) -> Detections:
    """Guesses with falling scores. Boxes are NaN in a submission for classification alone.

    `labels` gives the class names: the devkit's `map_clsloc.txt`, or one name a line.
    """
    lines = [line.split() for line in read_text(path).splitlines()]
    while len(lines) > len(truth.files) and not lines[-1]:
        lines.pop()
    if len(lines) != len(truth.files):
        raise InputError(
            f"{path} has {len(lines):,} lines, but an ILSVRC submission needs one for each of the "
            f"{len(truth.files):,} images of {truth.split.path}."
        )
    index, step = _label_index(truth, labels), FIELDS if _has_boxes(lines) else 1
    rows, unknown, broken = [], [], []
    for number, (image, words) in enumerate(zip(file_order(truth), lines, strict=True), 1):
        for start in range(0, min(len(words), MAX_GUESSES * step), step):
            label, *corners = words[start : start + step]
            if label not in index:
                unknown.append(f"{label!r} on line {number}")
            try:
                box = from_voc_pixels(*map(float, corners)) if step > 1 else (np.nan,) * 4
            except (TypeError, ValueError):
                broken.append(f"line {number}")
                break
            rows.append((image, index.get(label, -1), -start, *box))

    problems = Problems(path)
    message = "Labels are not classes. For ILSVRC's numbers, pass --labels map_clsloc.txt."
    problems.add("unknown-category", message, unknown, severity="error")
    problems.add(
        "bad-record", "Guesses are not a label and four numbers.", broken, severity="error"
    )
    table = np.array(rows, np.float64).reshape(-1, 7)
    images, category = table[:, :2].T.astype(np.int64, order="C")
    if step > 1:
        check_coordinates(
            table[:, 3:], truth.sizes[images], lambda row: f"guess {row + 1}", problems
        )
    raise_fatal(problems)
    return Detections.from_xywh(images, category, xyxy_to_xywh(table[:, 3:]), table[:, 2])
