"""Detections, and the COCO results files that hold them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import msgspec
import numpy as np

from gamblerlab.data.checks import check_coordinates
from gamblerlab.data.coco import Box, CategoryId, box_column, column, index_of, positions
from gamblerlab.data.dataset import (
    Dataset,
    Floats,
    ImageId,
    Ints,
    Rows,
    xywh_to_xyxy,
)
from gamblerlab.data.paths import base_name
from gamblerlab.data.problems import Problems, raise_fatal
from gamblerlab.errors import InputError
from gamblerlab.files import decode_json, map_json, write_json

_PIECE_BYTES = 1 << 18
_BETWEEN_RECORDS = re.compile(rb"\}\s*,\s*\{")


@dataclass(frozen=True)
class Detections(Rows):
    """One detector's `D` boxes on one dataset."""

    image: Ints  # position in the dataset's images
    category: Ints  # position in the dataset's categories
    boxes: Floats  # (D, 4), xyxy pixels
    sides: Floats  # (D, 2) width and height as recorded, which xyxy would round differently
    score: Floats

    @classmethod
    def from_xywh(cls, image: Ints, category: Ints, xywh: Floats, score: Floats) -> "Detections":
        return cls(image, category, xywh_to_xyxy(xywh), xywh[:, 2:].copy(), score)

    @property
    def xywh(self) -> Floats:
        return np.hstack([self.boxes[:, :2], self.sides])

    @property
    def area(self) -> Floats:
        return self.sides[:, 0] * self.sides[:, 1]


class Record(msgspec.Struct, gc=False):
    image_id: ImageId
    category_id: CategoryId
    bbox: Box
    score: float


class Proposal(msgspec.Struct, gc=False):
    """A box of no class. Without scores, the order of the file ranks them."""

    image_id: ImageId
    bbox: Box
    score: float = 0
    category_id: ClassVar[int] = 0


def _pieces(path: Path, shape: Any) -> Iterator[list[Any]]:
    """The file's records a few thousand at a time, so that they are never all objects at once."""
    content, start = map_json(path), 0
    while cut := _BETWEEN_RECORDS.search(content, start + _PIECE_BYTES):
        piece = b"".join([b"[" if start else b"", content[start : cut.start() + 1], b"]"])
        try:
            yield msgspec.json.decode(piece, type=shape, strict=False)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            break  # a bad record, or a cut inside one
        start = cut.end() - 1
    expected = "a COCO results file (a list of image_id, category_id, bbox and score)"
    rest = memoryview(b"[" + content[start:]) if start else content
    try:
        yield decode_json(path, rest, shape, expected)
    except InputError:
        decode_json(path, content, shape, expected)  # to say where it is in the whole file
        raise


@np.errstate(over="ignore", invalid="ignore")  # absurd numbers are reported with their records
def read_detections(path: Path, truth: Dataset, *, agnostic: bool = False) -> Detections:
    """Read a COCO results file, refusing one that does not belong to `truth`.

    With `agnostic`, the file's categories are not read.
    """
    image_index, lenient = index_of(truth.image_ids), cache(lambda: spellings(truth))
    strangers: dict[ImageId, None] = {}
    columns = []
    for records in _pieces(path, list[Proposal] if agnostic else list[Record]):
        image = positions(records, "image_id", image_index)
        if (image < 0).any():
            image = positions(records, "image_id", lenient())
            strangers |= dict.fromkeys(records[row].image_id for row in np.flatnonzero(image < 0))
        ids, score = column(records, "category_id", np.int64), column(records, "score", np.float64)
        columns.append((image, ids, box_column(records), score))
    image, ids, xywh, score = map(np.concatenate, zip(*columns, strict=True))
    del columns
    category = np.searchsorted(truth.category_ids, ids).clip(max=len(truth.names) - 1)
    found = Detections.from_xywh(image, category, xywh, score)

    problems = Problems(path)
    problems.add(
        "unknown-image",
        f"Results name images that {truth.split.path} lacks (its ids are like "
        f"{truth.image_ids[0]!r}). They are probably for another split or dataset.",
        list(strangers),
        repr,
        severity="error",
    )
    if not agnostic and (truth.category_ids[category] != ids).any():
        used = np.unique(ids)
        message = f"Results name categories that {truth.split.path} lacks. "
        cause = _likely_numbering(used, truth.category_ids)
        unknown = np.setdiff1d(used, truth.category_ids)
        problems.add("unknown-category", message + cause, unknown, severity="error")

    def describe(row: int) -> str:
        return f"record {row}, bbox {xywh[row].tolist()}"

    scores = np.flatnonzero(~np.isfinite(found.score))
    problems.add("not-finite", "Scores are NaN or infinite.", scores, describe, severity="error")
    check_coordinates(found.boxes, truth.sizes[image], describe, problems)
    raise_fatal(problems)
    return found


def spellings(truth: Dataset) -> dict[ImageId, int]:
    """Image ids, and the other ways that tools write them, where these point at one image only."""
    index: dict[ImageId, int] = {}
    for at, (id_, file) in enumerate(zip(truth.image_ids, truth.files, strict=True)):
        name = base_name(file)
        number = int(id_) if isinstance(id_, str) and id_.isdecimal() else id_
        for spelling in (str(id_), number, name, name.rpartition(".")[0]):
            index[spelling] = at if index.get(spelling, at) == at else -1
    return index | index_of(truth.image_ids)


def _likely_numbering(used: Ints, ids: Ints) -> str:
    span = f"They run from {used[0]} to {used[-1]}, its ids from {ids.min()} to {ids.max()}"
    if used[0] >= 0 and used[-1] < len(ids):
        return f"{span}: they look like contiguous class indices from 0, not category ids."
    if used[0] >= 1 and used[-1] <= len(ids):
        return f"{span}: they look like contiguous class indices from 1, not category ids."
    return f"{span}: the detector was probably trained on other categories."


def write_detections(
    path: Path, found: Detections, image_ids: Sequence[ImageId], category_ids: Ints
) -> None:
    columns = (found.image, category_ids[found.category], found.xywh, found.score)
    records = [
        Record(image_ids[image], category, Box(*box), score)
        for image, category, box, score in zip(*(each.tolist() for each in columns), strict=True)
    ]
    write_json(path, records)
