"""PASCAL VOC: one XML file per image."""

import unicodedata
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gamblerlab.data.checks import MAX_PIXELS
from gamblerlab.data.dataset import Dataset, Split, plain_objects
from gamblerlab.data.paths import (
    LABEL_FOLDERS,
    ROLES,
    NameIndex,
    base_name,
    is_image,
    role_of,
    small_file,
    stem_of,
    walk,
)
from gamblerlab.data.problems import Problems
from gamblerlab.errors import InputError
from gamblerlab.files import read_text

Corners = tuple[float, float, float, float]
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class Record(NamedTuple):
    """What one XML file says."""

    filename: str = ""
    size: tuple[int, int] = (0, 0)
    objects: tuple[tuple[str, Corners, bool], ...] = ()  # name, box, difficult
    faults: tuple[str, ...] = ()


def read_voc(split: Split, siblings: Iterable[Split]) -> Dataset:
    """Classes are numbered from 1 in name order over all splits, so ids agree between them."""
    problems, xml_in = Problems(split.path), cache(_xml_files)
    images = _images(split)
    listed = _listed(split, xml_in(split.labels))
    unlabelled = {line: images.find_listed(line) for line, xml in listed.items() if xml is None}
    backgrounds = {line: key for line, key in unlabelled.items() if key and any(listed.values())}
    missing = [line for line in unlabelled if line not in backgrounds]
    problems.add("missing-labels", "Listed images have no XML file.", missing, severity="error")
    problems.add(
        "missing-labels",
        "Listed images have no XML file, and are background: any detection in them lowers AP.",
        list(backgrounds),
    )

    records = {
        stem_of(xml) if xml else backgrounds[line]: (
            _read(f"{split.labels}/{xml}") if xml else Record()
        )
        for line, xml in listed.items()
        if xml or line in backgrounds
    }
    others = {
        (sibling.labels, xml)
        for sibling in siblings
        if sibling != split
        for xml in _listed(sibling, xml_in(sibling.labels)).values()
        if xml and (stem_of(xml) not in records or sibling.labels != split.labels)
    }
    everything = [*records.values(), *(_read(f"{home}/{xml}") for home, xml in others)]
    names = sorted({each[0] for record in everything for each in record.objects})
    category = {name: position for position, name in enumerate(names)}
    rows = [
        (image, category[name], *corners, difficult)
        for image, record in enumerate(records.values())
        for name, corners, difficult in record.objects
    ]
    broken = [f"{id_}.xml: {fault}" for id_, record in records.items() for fault in record.faults]
    problems.add("bad-record", "XML records cannot be read.", broken, severity="error")

    files = [_image_of(id_, record, images) for id_, record in records.items()]
    if not split.members:
        problems.add(
            "no-xml",
            "Images have no XML file, so they are left out: they are not learned as background, "
            "and false alarms in them do not lower AP. To count one, give it an XML file with no "
            "objects, or list it in ImageSets/Main.",
            _without_xml(images, files, [xml for _, xml in others]),
            base_name,
        )
    return Dataset(
        split=split,
        image_ids=list(records),
        files=files,
        sizes=np.array([record.size for record in records.values()], np.int64).reshape(-1, 2),
        category_ids=np.arange(1, len(names) + 1),
        names=names,
        objects=plain_objects(rows),
        problems=tuple(problems),
    )


def _xml_files(folder: Path) -> NameIndex:
    names = [name for name in walk(folder) if name[-4:].lower() == ".xml"]
    if folder.name.lower() not in LABEL_FOLDERS and any("/" not in name for name in names):
        # TensorFlow's tutorial copies a folder's files into `train` and `test` inside it.
        names = [name for name in names if name.partition("/")[0].lower() not in ROLES]
    return NameIndex({stem_of(name): name for name in names})


def _listed(split: Split, xml: NameIndex) -> dict[str, str | None]:
    """The XML file, if there is one, for each line of the split's list; or else every file."""
    if not split.members:
        return dict(xml.files)
    lines = filter(None, map(str.strip, read_text(split.members[0]).splitlines()))
    return {line: xml.files.get(xml.find_listed(line) or "") for line in lines}


def _images(split: Split) -> NameIndex:
    home = split.labels
    folders = [home.parent / name for name in ("images", "JPEGImages")]
    if role_of(home.name):  # Annotations/train goes with JPEGImages/train
        folders[:0] = [home.parent.parent / name / home.name for name in ("images", "JPEGImages")]
    return NameIndex(
        {
            stem_of(name): f"{folder}/{name}"
            for folder in (*folders, home)  # the later wins
            for name in walk(folder)
            if is_image(name)
        }
    )


def _image_of(id_: str, record: Record, images: NameIndex) -> str:
    """`<filename>` is often stale, so an image with the XML file's own name comes first."""
    if key := images.find(id_):
        return images.files[key]
    folder, slash, _ = id_.rpartition("/")
    recorded = record.filename or f"{id_}.jpg"
    elsewhere = images.files.get(images.find_ending(id_) or "", "")
    if elsewhere and (slash or base_name(elsewhere) == base_name(recorded)):
        return elsewhere
    return f"{folder}/{base_name(recorded)}" if slash else recorded


def _without_xml(images: NameIndex, files: list[str], other_splits: list[str]) -> list[str]:
    """The images that lie among the labelled ones, but that no XML file speaks of."""
    used, folders = set(files), {file.rpartition("/")[0] for file in files}
    spare = [
        file
        for file in images.files.values()
        if file not in used and file.rpartition("/")[0] in folders
    ]
    if not spare:
        return []
    by_name = used.difference(images.files.values())
    named = {stem_of(base_name(name)) for name in (*by_name, *other_splits)}
    return [file for file in spare if stem_of(base_name(file)) not in named]


def _read(file: str) -> Record:
    try:
        return _parse(small_file(file))
    except SyntaxError as error:
        raise InputError(f"{file} is not valid XML: {error.msg}.") from error
    except LookupError as error:
        raise InputError(f"{file} is not VOC XML: {error}.") from error


@cache
def _parser() -> Any:
    from lxml import etree

    return etree.XMLParser(remove_blank_text=True, remove_comments=True, remove_pis=True)


@lru_cache(1 << 16)  # every split needs the class names of all the others
def _parse(content: bytes) -> Record:
    from lxml import etree

    root = etree.fromstring(content, _parser())
    if root.tag.lower() != "annotation":
        raise LookupError(f"it starts with <{root.tag}>, not <annotation>")
    filename, size, objects, faults = "", (0, 0), [], []
    # Direct children only: a person's head and hands are nested `part`s, not objects.
    for node in root:
        tag = node.tag
        try:
            if tag == "object":
                objects.append(_object(node))
            elif tag == "size" and size == (0, 0):
                sides = {side.tag: side.text for side in node}
                size = (_side(sides, "width"), _side(sides, "height"))
            elif tag == "filename":
                filename = filename or node.text or ""
        except ValueError as error:
            faults.append(str(error))
    return Record(filename, size, tuple(objects), tuple(faults))


def _object(node: Any) -> tuple[str, Corners, bool]:
    name, difficult, box = "", "", {}
    for child in reversed(node):  # of two children with one tag, the first counts
        tag = child.tag
        if tag == "bndbox":
            box = {corner.tag: corner.text for corner in child}
        elif tag == "name":
            name = child.text or ""
        elif tag == "difficult":
            difficult = child.text or ""
    # In one Unicode form, since a class is known by its name alone.
    if not (name := unicodedata.normalize("NFC", name.strip())):
        raise ValueError("an object has no <name>")
    corners = from_voc_pixels(*[_number(box.get(tag), "bndbox", tag) for tag in _CORNERS])
    return name, corners, difficult.strip().lower() in ("1", "true")


def _number(text: str | None, parent: str, tag: str) -> float:
    try:
        return float(text or "")
    except ValueError:
        raise ValueError(f"<{parent}/{tag}> is {(text or '').strip()!r}, not a number") from None


def _side(sides: dict[str, str | None], name: str) -> int:
    side = _number((sides.get(name) or "").strip() or "0", "size", name)
    if not 0 <= side <= MAX_PIXELS:
        raise ValueError(f"the image's {name} cannot be {side:g}")
    return round(side)


def from_voc_pixels(x0: float, y0: float, x1: float, y1: float) -> Corners:
    """VOC counts pixels from 1 and includes both ends. A click with no drag stays empty."""
    return x0 - (1 <= x0 < x1), y0 - (1 <= y0 < y1), x1, y1
