"""COCO results: a list of records, in a file or in memory."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from operator import attrgetter
from pathlib import Path
from typing import Any, ClassVar

import msgspec
import numpy as np

from gamblerlab.data.coco import Box, CategoryId, box_column, column
from gamblerlab.data.dataset import ImageId, Ints
from gamblerlab.data.results.detections import Detections, RawDetections
from gamblerlab.errors import InputError
from gamblerlab.files import convert, decode_json, map_json, write_json

_EXPECTED = "a COCO results file (a list of image_id, category_id, bbox and score)"
_PIECE_BYTES = 1 << 18
_BETWEEN_RECORDS = re.compile(rb"\}\s*,\s*\{")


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
    rest = memoryview(b"[" + content[start:]) if start else content
    try:
        yield decode_json(path, rest, shape, _EXPECTED)
    except InputError:
        decode_json(path, content, shape, _EXPECTED)  # to say where it is in the whole file
        raise


def read_results(path: Path) -> RawDetections:
    return _columns(str(path), _pieces(path, list[Record]))


def read_proposals(path: Path) -> RawDetections:
    """The file's boxes, whatever their categories."""
    return replace(_columns(str(path), _pieces(path, list[Proposal])), categories=None)


def read_records(origin: str, records: Sequence[Any]) -> RawDetections:
    return _columns(origin, [convert(origin, records, list[Record], "a list of COCO results")])


def _columns(origin: str, pieces: Iterable[list[Any]]) -> RawDetections:
    images: dict[ImageId, int] = defaultdict(count().__next__)
    categories: dict[int, int] = defaultdict(count().__next__)

    def numbered(records: list[Any], field: str, index: dict[Any, int]) -> Ints:
        found = map(index.__getitem__, map(attrgetter(field), records))
        return np.fromiter(found, np.int64, len(records))

    columns = [
        (
            numbered(records, "image_id", images),
            numbered(records, "category_id", categories),
            box_column(records),
            column(records, "score", np.float64),
        )
        for records in pieces
    ]
    image, category, xywh, score = map(np.concatenate, zip(*columns, strict=True))
    return RawDetections(origin, list(images), list(categories), image, category, xywh, score)


def write_detections(
    path: Path, found: Detections, image_ids: Sequence[ImageId], category_ids: Ints
) -> None:
    columns = (found.image, category_ids[found.category], found.xywh, found.score)
    records = [
        Record(image_ids[image], category, Box(*box), score)
        for image, category, box, score in zip(*(each.tolist() for each in columns), strict=True)
    ]
    write_json(path, records)
