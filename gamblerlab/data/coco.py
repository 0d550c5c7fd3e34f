"""COCO and LVIS annotation files, Roboflow's included."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np

from gamblerlab.data.checks import MAX_PIXELS, limit_classes, repeated
from gamblerlab.data.dataset import (
    Dataset,
    Federation,
    Flags,
    Floats,
    ImageId,
    Ints,
    Objects,
    Origin,
    Split,
    xywh_to_xyxy,
)
from gamblerlab.data.problems import Problems
from gamblerlab.errors import InputError
from gamblerlab.files import decode_json, map_json

T = TypeVar("T")
_EXPECTED = "a COCO or LVIS annotation file"
GROUPS = ("r", "c", "f")
CategoryId = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
Side = Annotated[float, msgspec.Meta(ge=0, le=MAX_PIXELS)]
_PACKED_BOX = np.dtype([("mark", "u1"), ("sides", [("mark", "u1"), ("value", ">f8")], 4)])


class Box(msgspec.Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    x: float
    y: float
    width: float
    height: float


class TrueBox(Box):
    """`[]` reads as infinite, as the box of an empty polygon is. A box cut short holds NaN."""

    x: float = math.inf
    y: float = math.nan
    width: float = math.nan
    height: float = math.nan


_NO_BOX = TrueBox()
# What Python's and JavaScript's writers make of an empty polygon's box and area.
_INFINITE_BOX = re.compile(
    rb'"bbox"\s*:\s*\[(?:[^][]*(?:Infinity|\de\+?999)[^][]*|(?:\s*null\s*,?){4}\s*)\]'
)
_INFINITE_AREA = re.compile(rb'"area"\s*:\s*(?:-?Infinity|NaN)')


class Image(msgspec.Struct, gc=False):
    id: ImageId
    file_name: str | None = None
    coco_url: str | None = None
    width: Side | None = None
    height: Side | None = None
    neg_category_ids: list[int] | None = None
    not_exhaustive_category_ids: list[int] | None = None


class Annotation(msgspec.Struct, gc=False):
    image_id: ImageId
    category_id: CategoryId
    bbox: TrueBox | None = None
    id: int | str | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    difficult: bool | float | None = None
    ignore: Any = None


class Category(msgspec.Struct):
    id: CategoryId
    name: str | int | None = None
    frequency: Any = None


class Provenance(msgspec.Struct):
    origin: Origin | None = None
    steps: list[dict[str, Any]] = []


class Info(msgspec.Struct):
    gamblerlab: Provenance | None = None


class Document(msgspec.Struct):
    """The fields that gamblerlab reads. The decoder skips all others, masks included."""

    images: list[Image]
    categories: list[Category]
    annotations: list[Annotation] | None = None
    info: Info | list[Any] | str | None = None


def column(records: Sequence[Any], field: str, dtype: type) -> Any:
    """One field of every record. `None` becomes NaN among floats, and false among flags."""
    return np.fromiter(map(attrgetter(field), records), dtype, len(records))


def box_column(records: Sequence[Any]) -> Floats:
    """Every record's `bbox`, `(M, 4)`, as `xywh`."""
    # MessagePack lays boxes out at a fixed stride, so NumPy reads them with no loop in Python:
    # nearly four times as fast as `np.fromiter`. tests/test_tricks.py guards the layout.
    packed = msgspec.msgpack.encode([record.bbox or _NO_BOX for record in records])
    boxes = np.frombuffer(
        packed, _PACKED_BOX, offset=len(packed) - len(records) * _PACKED_BOX.itemsize
    )
    return boxes["sides"]["value"].astype(np.float64)


def positions(records: Sequence[Any], field: str, index: Mapping[Any, int]) -> Ints:
    """Where `index` puts every record's `field`, or -1."""
    found = map(index.get, map(attrgetter(field), records), repeat(-1))
    return np.fromiter(found, np.int64, len(records))


def index_of(ids: Iterable[Any]) -> dict[Any, int]:
    return {value: position for position, value in enumerate(ids)}


def read_document(split: Split, content: memoryview) -> Document:
    return decode_json(split.labels, content, Document, _EXPECTED)


def decode_labels(file: Path, shape: type[T], expected: str) -> tuple[T, memoryview]:
    """An annotation file as `shape`, and as strict JSON, in which an infinite box is `[]`."""
    content = map_json(file)
    try:
        return decode_json(file, content, shape, expected), content
    except InputError:
        mended, boxes = _INFINITE_BOX.subn(b'"bbox": []', content)
        if not boxes:
            raise
    content = memoryview(_INFINITE_AREA.sub(b'"area": null', mended))
    return decode_json(file, content, shape, expected), content


def open_document(split: Split) -> tuple[Document, memoryview]:
    return decode_labels(split.labels, Document, _EXPECTED)


def read_coco(split: Split) -> Dataset:
    return to_dataset(split, open_document(split)[0])


def to_dataset(split: Split, document: Document) -> Dataset:
    problems = Problems(split.labels)
    limit_classes(len(document.categories), split.labels)
    images, categories = document.images, sorted(document.categories, key=attrgetter("id"))
    image_ids = [image.id for image in images]
    category_index = index_of(category.id for category in categories)
    annotations, lvis = document.annotations or [], _is_lvis(document)
    objects = _objects(
        annotations, index_of(image_ids), category_index, problems, crowds_expected=not lvis
    )
    federation = _federation(images, categories, objects, problems) if lvis else None
    sizes = np.column_stack([column(images, side, np.float64) for side in ("width", "height")])
    provenance = document.info.gamblerlab if isinstance(document.info, Info) else None
    return Dataset(
        split=split,
        image_ids=image_ids,
        files=[_file_name(image, lvis=lvis) for image in images],
        sizes=np.nan_to_num(sizes).round().astype(np.int64),
        category_ids=column(categories, "id", np.int64),
        names=[str(each.id if each.name is None else each.name) for each in categories],
        objects=objects,
        federation=federation,
        origin=provenance.origin if provenance else None,
        history=tuple(provenance.steps) if provenance else (),
        problems=tuple(problems),
        orphans=len(annotations) - len(objects),
    )


def _is_lvis(document: Document) -> bool:
    return any(category.frequency in GROUPS for category in document.categories) or any(
        image.neg_category_ids is not None or image.not_exhaustive_category_ids is not None
        for image in document.images
    )


def _file_name(image: Image, *, lvis: bool) -> str:
    # LVIS v1 has no file names, and v0.5's are those of COCO 2014.
    if image.coco_url and (lvis or not image.file_name):
        return "/".join(image.coco_url.split("/")[-2:])
    return image.file_name or ""


def _objects(
    annotations: list[Annotation],
    image_index: dict[ImageId, int],
    category_index: dict[int, int],
    problems: Problems,
    *,
    crowds_expected: bool,
) -> Objects:
    image = positions(annotations, "image_id", image_index)
    category = positions(annotations, "category_id", category_index)
    for what, found in (("image", image), ("category", category)):
        problems.add(
            f"unknown-{what}",
            f"Annotations name a {what}_id that the file does not list.",
            [getattr(annotations[row], f"{what}_id") for row in np.flatnonzero(found < 0)],
            repr,
            severity="error",
        )
    ids: list[Any] = list(map(attrgetter("id"), annotations))
    scored = "gamblerlab scores by row, but pycocotools and lvis"
    problems.add(
        "annotation-id-zero",
        f"An annotation has id 0. {scored} take id 0 for 'no match'.",
        ["id 0"] * ids.count(0),
        severity="note",
    )
    problems.add(
        "duplicate-annotation-id",
        f"Annotation ids are missing or used twice. {scored} keep one box for each id.",
        repeated(ids),
        severity="note",
    )

    xywh = box_column(annotations)
    area = column(annotations, "area", np.float64)
    if np.isinf(xywh).any():
        boxless = np.isinf(xywh).any(axis=1)
        xywh[boxless] = 0
        area[boxless & np.isinf(area)] = 0
        problems.add(
            "no-box",
            "Annotations have a `bbox` that is missing, `[]` or infinite"
            + (", and none has any other." if boxless.all() else "; each is an empty box."),
            np.flatnonzero(boxless),
            lambda row: f"annotation {ids[row]}",
            severity="error" if boxless.all() else "note",
        )
    box_area = xywh[:, 2] * xywh[:, 3]
    problems.add(
        "zero-area",
        "Annotations have a box but an area of 0 or less, which misplaces them in APs, APm, APl.",
        np.flatnonzero((area <= 0) & (box_area > 0)),
        lambda row: f"annotation {ids[row]}",
    )
    difficult: Flags = column(annotations, "difficult", np.bool_)
    flag = column(annotations, "iscrowd", np.float64)
    crowd = flag > 0
    problems.add(
        "missing-field",
        "Annotations lack `area` or `iscrowd`; the box's area and 0 stand in.",
        np.flatnonzero(np.isnan(area) | (np.isnan(flag) & crowds_expected)),
        lambda row: f"annotation {ids[row]}",
        severity="note",
    )
    if any(map(attrgetter("ignore"), annotations)):
        marked = np.array([each.ignore in (1, "1", "true") for each in annotations])
        problems.add(
            "ignore-flag",
            "Annotations have `ignore: 1`, which is disregarded, as pycocotools does: they are "
            "learned and scored, and missing one lowers AP. `iscrowd: 1` exempts a box.",
            np.flatnonzero(marked & ~crowd),
            lambda row: f"annotation {ids[row]}",
        )
    # In a COCO file only `iscrowd` exempts a box from scoring; `difficult` gives the reason.
    objects = Objects(
        image,
        category,
        xywh_to_xyxy(xywh),
        box_area,
        np.where(np.isnan(area), box_area, area),
        crowd & ~difficult,
        crowd & difficult,
        np.fromiter(ids, object, len(ids)),
    )
    known = (image >= 0) & (category >= 0)
    return objects if known.all() else objects[known]


def _federation(
    images: list[Image], categories: list[Category], objects: Objects, problems: Problems
) -> Federation:
    negative = [image.neg_category_ids for image in images]
    partial = [image.not_exhaustive_category_ids for image in images]
    stated = [category.frequency for category in categories]
    category_index = index_of(category.id for category in categories)

    def pairs(lists: list[list[int] | None]) -> Ints:
        found = [
            (image, category_index[category])
            for image, ids in enumerate(lists)
            for category in ids or ()
            if category in category_index
        ]
        return np.array(found, np.int64).reshape(-1, 2)

    unlisted = np.array([None in lists for lists in zip(negative, partial, strict=True)], bool)
    problems.add(
        "lvis-lists",
        "LVIS images lack neg_category_ids or not_exhaustive_category_ids, which LVIS AP needs.",
        np.flatnonzero(unlisted),
        lambda row: f"image {images[row].id}",
    )
    if not all(group in GROUPS for group in stated):
        counted = frequency_groups(images_per_class(objects, len(stated)))
        stated = [f if f in GROUPS else own for f, own in zip(stated, counted, strict=True)]
    return Federation(pairs(negative), pairs(partial), stated, unlisted)


def images_per_class(objects: Objects, classes: int) -> Ints:
    return np.bincount(
        np.unique(objects.image * classes + objects.category) % classes, minlength=classes
    )


def frequency_groups(image_counts: Ints) -> list[str]:
    """LVIS's groups: rare in up to 10 images, common in up to 100, frequent beyond."""
    return [GROUPS[group] for group in np.searchsorted([10, 100], image_counts)]
