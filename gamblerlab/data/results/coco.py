"""COCO results, as pycocotools, detectron2, mmdetection, SAHI and Ultralytics write them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np

from gamblerlab.data.coco import Box, CategoryId, box_column, column
from gamblerlab.data.dataset import Floats, ImageId, Ints
from gamblerlab.data.results.detections import Detections, RawDetections
from gamblerlab.errors import InputError
from gamblerlab.files import convert, decode_json, map_json, write_json

_EXPECTED = "a COCO results file (a list of image_id, category_id, bbox and score)"
_PIECE_BYTES = 1 << 18
_BETWEEN_RECORDS = re.compile(rb"\}\s*,\s*\{")
_OBJECT = re.compile(rb"\s*\{")
_MASK = re.compile(rb'"segmentation"\s*:\s*(\{|\[\s*\[)')


class Record(msgspec.Struct, gc=False, omit_defaults=True):
    image_id: ImageId
    category_id: CategoryId
    bbox: Box
    score: float
    file_name: str | None = None
    category_name: str | None = None


class MaskRecord(msgspec.Struct, gc=False):
    image_id: ImageId
    category_id: CategoryId
    segmentation: dict[str, Any] | list[Any]
    score: float
    bbox: Annotated[list[float], msgspec.Meta(max_length=4)] | None = None
    file_name: str | None = None
    category_name: str | None = None


class Proposal(msgspec.Struct, gc=False):
    """A box of no class. Without scores, the order of the file ranks them."""

    image_id: ImageId
    bbox: Box
    score: float = 0
    category_id: ClassVar[int] = 0
    file_name: ClassVar[None] = None
    category_name: ClassVar[None] = None


class _Image(msgspec.Struct):
    id: ImageId
    file_name: str | None = None


class _Category(msgspec.Struct):
    id: CategoryId
    name: str | None = None


class _Document(msgspec.Struct):
    """A COCO file whose annotations carry scores."""

    annotations: list[dict[str, Any]]
    images: list[_Image] = []
    categories: list[_Category] = []


def holds_only_masks(path: Path) -> bool:
    start = bytes(map_json(path)[:_PIECE_BYTES])
    return bool(_MASK.search(start)) and not re.search(rb'"bbox"\s*:\s*\[\s*[^\]\s]', start)


def read_results(path: Path, *, masks: bool = False) -> RawDetections:
    content = map_json(path)
    if _OBJECT.match(content):
        document = decode_json(path, content, dict[str, Any], _EXPECTED)
        return read_document(str(path), document, masks=masks)
    has_masks = bool(_MASK.search(content[:_PIECE_BYTES]))
    if masks and not has_masks and b"{" in bytes(content[:1000]):
        raise InputError(f"{path} holds no masks. Score its boxes with --iou-type bbox.")
    pieces = _pieces(path, content, list[MaskRecord] if masks else list[Record])
    return replace(_columns(str(path), pieces, masks=masks), has_masks=has_masks)


def read_proposals(path: Path) -> RawDetections:
    """The file's boxes, whatever their categories."""
    pieces = _pieces(path, map_json(path), list[Proposal])
    return replace(_columns(str(path), pieces, masks=False), categories=None)


def read_records(origin: str, records: Sequence[Any], *, masks: bool = False) -> RawDetections:
    shape: Any = list[MaskRecord] if masks else list[Record]
    checked = convert(origin, records, shape, "a list of COCO results")
    has_masks = bool(records) and bool(records[0].get("segmentation"))
    return replace(_columns(origin, [checked], masks=masks), has_masks=has_masks)


def read_document(origin: str, content: Any, *, masks: bool = False) -> RawDetections:
    document = convert(origin, content, _Document, _EXPECTED)
    if document.annotations and not any("score" in each for each in document.annotations):
        raise InputError(
            f"{origin} has no scores, so it holds labels and not results. AP ranks detections "
            "by their scores. Are DATA and RESULTS the wrong way round?"
        )
    raw = read_records(origin, document.annotations, masks=masks)
    files = {each.id: each.file_name for each in document.images if each.file_name}
    names = {each.id: each.name for each in document.categories if each.name is not None}
    return replace(raw, files=files | raw.files, names=raw.names | names)  # type: ignore[operator]


def _pieces(path: Path, content: memoryview, shape: Any) -> Iterator[list[Any]]:
    """The file's records a few thousand at a time, so that they are never all objects at once."""
    start = 0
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
        if re.search(rb'"image_id"\s*:\s*null', content[:_PIECE_BYTES]):
            raise InputError(
                f"{path} does not say which image each detection is in: its image_id is null. "
                "With SAHI, pass --dataset_json_path."
            ) from None
        decode_json(path, content, shape, _EXPECTED)  # to say where it is in the whole file
        raise


def _columns(origin: str, pieces: Iterable[list[Any]], *, masks: bool) -> RawDetections:
    images: dict[ImageId, int] = defaultdict(count().__next__)
    categories: dict[int | str, int] = defaultdict(count().__next__)
    files: dict[ImageId, str] = {}
    names: dict[int | str, str] = {}
    columns, shapes = [], []

    for records in pieces:
        if records and records[0].file_name:
            _collect(origin, files, records, "image_id", "file_name")
        if records and records[0].category_name:
            _collect(origin, names, records, "category_id", "category_name")
        shapes += [record.segmentation for record in records] if masks else []
        columns.append(
            (
                np.fromiter([images[each.image_id] for each in records], np.int64, len(records)),
                np.fromiter(
                    [categories[each.category_id] for each in records], np.int64, len(records)
                ),
                _boxes_if_any(records) if masks else box_column(records),
                column(records, "score", np.float64),
            )
        )
    image, category, xywh, score = map(np.concatenate, zip(*columns, strict=True))
    kept = np.fromiter(shapes, object, len(shapes)) if masks else None
    return RawDetections(
        origin, list(images), list(categories), image, category, xywh, score, kept, files, names
    )


def _collect(origin: str, known: dict[Any, str], records: list[Any], key: str, field: str) -> None:
    for id_, name in dict.fromkeys(map(attrgetter(key, field), records)):
        if name is not None and known.setdefault(id_, name) != name:
            raise InputError(f"{origin} gives the {key} {id_!r} to {known[id_]!r} and to {name!r}.")


def _boxes_if_any(records: list[Any]) -> Floats:
    if all(len(record.bbox or ()) == 4 for record in records):
        return np.array([record.bbox for record in records], np.float64).reshape(-1, 4)
    return np.full((len(records), 4), np.nan)


def write_detections(
    path: Path, found: Detections, image_ids: Sequence[ImageId], category_ids: Ints
) -> None:
    columns = (found.image, category_ids[found.category], found.xywh, found.score)
    records = [
        Record(image_ids[image], category, Box(*box), score)
        for image, category, box, score in zip(*(each.tolist() for each in columns), strict=True)
    ]
    write_json(path, records)
