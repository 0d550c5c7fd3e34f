"""Writing an edited dataset. Records that the edit leaves alone are copied byte for byte."""

import gzip
import logging
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import chain, compress, islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw

import gamblerlab
from gamblerlab.data.builders.damage import as_objects, joined
from gamblerlab.data.builders.source import Source
from gamblerlab.data.coco import box_column, column, frequency_groups, images_per_class
from gamblerlab.data.dataset import Flags, Floats, Ints, Objects, xyxy_to_xywh
from gamblerlab.data.locate import check_images
from gamblerlab.files import replacing

log = logging.getLogger(__name__)

Patches = dict[int, dict[str, Any]]  # fields to set, by a record's position in its list
_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_RECORDS_PER_WRITE = 2048


@dataclass(frozen=True)
class Edit:
    """What a builder decided. The boxes of an image that goes, go with it."""

    step: dict[str, Any]  # the command and its options, for the record
    keep_images: Flags | None = None
    keep_objects: Flags | None = None
    keep_categories: Flags | None = None
    category: Ints | None = None  # every box's class afterwards
    patches: Patches = field(default_factory=dict)  # any other fields of annotations
    added: Objects | None = None  # with the ids of `new_objects`


def new_objects(source: Source, image: Ints, category: Ints, boxes: Floats) -> Objects:
    """Boxes to add, with ids above any that the file has or that mending it could give."""
    records = source.document.annotations or []
    top = max([0, *(record.id for record in records if isinstance(record.id, int))])
    mended = any("annotation-id" in problem.kind for problem in source.dataset.problems)
    first = top + 1 + (len(records) if mended else 0)
    ids = np.array(range(first, first + len(image)), object)
    return as_objects(image, category, boxes.round(2), ids)


def _added_records(source: Source, added: Objects) -> list[dict[str, Any]]:
    dataset = source.dataset
    columns = (
        added.id,
        added.image,
        dataset.category_ids[added.category],
        xyxy_to_xywh(added.boxes).round(2),
        added.area.round(4),
    )
    return [
        {
            "id": id_,
            "image_id": dataset.image_ids[image],
            "category_id": category,
            "bbox": box,
            "area": area,
        }
        | ({} if dataset.federation else {"iscrowd": 0})
        for id_, image, category, box, area in zip(
            *(each.tolist() for each in columns), strict=True
        )
    ]


def write_dataset(source: Source, edit: Edit, out: Path) -> None:
    dataset, objects = source.dataset, source.dataset.objects
    images = _or_all(edit.keep_images, len(dataset.files))
    kept = images[objects.image] & _or_all(edit.keep_objects, len(objects))
    category = objects.category if edit.category is None else edit.category
    after = replace(objects, category=category)

    annotations = _repairs(source)
    relabelled = np.flatnonzero(category != objects.category)
    ids = dataset.category_ids[category[relabelled]].tolist()
    for row, id_ in zip(relabelled.tolist(), ids, strict=True):
        annotations.setdefault(row, {})["category_id"] = id_
    for row, patch in edit.patches.items():
        annotations[row] = annotations[row] | patch if row in annotations else patch
    image_patches, category_patches = _image_repairs(source), {}
    if dataset.federation:
        after = joined(after[kept], edit.added) if edit.added else after[kept]
        _update_lists(source, after, images, image_patches)
        category_patches = _recount(source, after)

    sections: dict[str, Any] = {
        "info": None,
        "licenses": None,
        "annotations": None,
    } | source.sections
    sections |= {"info": _info(source, edit.step), "licenses": sections["licenses"] or []}
    lists = {
        "images": _patched(sections["images"], images, image_patches),
        "annotations": chain(
            _patched(sections["annotations"] or [], kept, annotations),
            _added_records(source, edit.added) if edit.added else (),
        ),
        "categories": _patched(
            sections["categories"],
            _or_all(edit.keep_categories, len(dataset.names))[_listed_classes(source)],
            category_patches,
        ),
    }
    with ExitStack() as stack:
        file: Any = stack.enter_context(replacing(out))
        if out.suffix.lower() == ".gz":
            file = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
        for at, (name, value) in enumerate(sections.items()):
            file.write((b",\n" if at else b"{") + msgspec.json.encode(name) + b":")
            file.writelines(_list(lists[name]) if name in lists else [msgspec.json.encode(value)])
        file.write(b"}\n")


def _or_all(keep: Flags | None, count: int) -> Flags:
    return np.ones(count, bool) if keep is None else keep


def _listed_classes(source: Source) -> Ints:
    """The class of each record in the file's list of categories, whose order is kept."""
    ids = column(source.document.categories, "id", np.int64)
    return np.searchsorted(source.dataset.category_ids, ids)


def _patched(records: list[Raw], keep: Flags, patches: Patches) -> Iterator[Any]:
    for row in compress(range(len(records)), keep.tolist()):
        yield _fields(records[row]) | patches[row] if row in patches else records[row]


def _list(records: Iterator[Any]) -> Iterator[bytes | memoryview]:
    """A JSON list in pieces, so that the output is never in memory at once."""
    yield b"["
    comma = b""
    while piece := list(islice(records, _RECORDS_PER_WRITE)):
        yield comma
        yield memoryview(msgspec.json.encode(piece))[1:-1]
        comma = b","
    yield b"]"


def _info(source: Source, step: dict[str, Any]) -> dict[str, Any]:
    info = source.sections.get("info") or {}
    steps = [*source.dataset.history, step | {"version": gamblerlab.__version__}]
    own = {"gamblerlab": {"origin": source.dataset.origin, "steps": steps}}
    return (info if isinstance(info, dict) else {"description": info}) | own


def _repairs(source: Source) -> Patches:
    """What pycocotools and detectron2 need: a box, area, iscrowd, and distinct ids above 0."""
    kinds = {problem.kind for problem in source.dataset.problems}
    records = source.document.annotations or []
    patches: Patches = {}
    if "missing-field" in kinds:
        for row, (record, area) in enumerate(
            zip(records, source.dataset.objects.area.tolist(), strict=True)
        ):
            if record.area is None:
                patches.setdefault(row, {})["area"] = area
            if record.iscrowd is None and not source.dataset.federation:
                patches.setdefault(row, {})["iscrowd"] = 0
    if "no-box" in kinds:
        area = source.dataset.objects.area
        for row in np.flatnonzero(np.isinf(box_column(records)).any(axis=1)).tolist():
            patches.setdefault(row, {}).update(bbox=[0, 0, 0, 0], area=float(area[row]))
    if any("annotation-id" in kind for kind in kinds):
        top = last = max([0, *(record.id for record in records if isinstance(record.id, int))])
        seen: set[int | str | None] = {0, None}
        for row, record in enumerate(records):
            if record.id in seen:
                last += 1
                patches.setdefault(row, {})["id"] = last
            seen.add(record.id)
        log.info("New ids for %d annotations whose id was 0, missing or taken.", last - top)
    return patches


def _image_repairs(source: Source) -> Patches:
    """Sizes that were not recorded, if the images are there to tell."""
    unsized = (source.dataset.sizes == 0).any(axis=1)
    files = check_images(source.dataset.select(unsized))[0] if unsized.any() else []
    if len(files) < unsized.sum():
        log.warning("%d images have no recorded size, and still lack one.", unsized.sum())
        return {}
    sizes = ({"width": file.size[0], "height": file.size[1]} for file in files)
    return dict(zip(np.flatnonzero(unsized).tolist(), sizes, strict=True))


def _update_lists(source: Source, after: Objects, images: Flags, patches: Patches) -> None:
    """A class that an image gained is not absent from it; one that it lost is not partly there."""
    dataset = source.dataset
    assert dataset.federation is not None
    classes = len(dataset.names)
    was, now = (each.image * classes + each.category for each in (dataset.objects, after))
    stale = {
        "neg_category_ids": np.intersect1d(dataset.federation.negative @ [classes, 1], now),
        "not_exhaustive_category_ids": np.setdiff1d(
            np.intersect1d(dataset.federation.not_exhaustive @ [classes, 1], was), now
        ),
    }
    for name, cells in stale.items():
        for image, category in zip(
            *(each.tolist() for each in np.divmod(cells, classes)), strict=True
        ):
            if images[image]:
                patch = patches.setdefault(image, {})
                listed = patch.get(name, getattr(source.document.images[image], name))
                patch[name] = [id_ for id_ in listed if id_ != dataset.category_ids[category]]


def _recount(source: Source, after: Objects) -> Patches:
    """Bring up to date the category fields that describe this file.

    In a validation file some describe the training set instead, `frequency` always, and APr
    depends on that. Such a field is recognised by not fitting the file, and is kept.
    """
    dataset = source.dataset
    classes, listed = len(dataset.names), _listed_classes(source)

    def counted(objects: Objects) -> dict[str, list[Any]]:
        images = images_per_class(objects, classes)[listed]
        return {
            "instance_count": np.bincount(objects.category, minlength=classes)[listed].tolist(),
            "image_count": images.tolist(),
            "frequency": frequency_groups(images),
        }

    stated = [msgspec.json.decode(record) for record in source.sections["categories"]]
    before, now = counted(dataset.objects), counted(after)
    patches: Patches = {row: {} for row in range(classes)}
    for name, values in now.items():
        own = dataset.split.role == "train" or [each.get(name) for each in stated] == before[name]
        for row, value in enumerate(values):
            if own and name in stated[row]:
                patches[row][name] = value
            elif name == "frequency" and stated[row].get(name) is None:
                patches[row][name] = before[name][row]  # lvis cannot score without it
    return patches
