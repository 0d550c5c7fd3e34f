"""PASCAL VOC: one XML file per image."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from gamblerlab.data.checks import MAX_PIXELS
from gamblerlab.data.dataset import Dataset, Split, plain_objects
from gamblerlab.data.paths import base_name, fold, image_files, listing
from gamblerlab.data.problems import Problems
from gamblerlab.errors import InputError
from gamblerlab.files import read_bytes, read_text


def read_voc(split: Split, siblings: Iterable[Split]) -> Dataset:
    """Classes are numbered from 1 in name order over all splits, so ids agree between them."""
    problems = Problems(split.path)
    files, missing = _xml_files(split)
    problems.add("missing-labels", "Listed images have no XML file.", missing, severity="error")
    roots = [_parse(file) for file in files]
    others = {file for sibling in siblings for file in _xml_files(sibling)[0]} - set(files)
    everything = roots + [_parse(file) for file in sorted(others)]
    names = sorted({_name(node) for root in everything for node in root.findall("object")} - {""})
    category = {name: position for position, name in enumerate(names)}

    rows, sizes, broken = [], [], []
    for image, (file, root) in enumerate(zip(files, roots, strict=True)):
        try:
            sizes.append([_side(root, "width"), _side(root, "height")])
        except ValueError as error:
            sizes.append([0, 0])
            broken.append(f"{file.name}: {error}")
        # Direct children only: a person's head and parts are nested `part`s, not objects.
        for node in root.findall("object"):
            try:
                if not _name(node):
                    raise ValueError("an object has no <name>")
                difficult = (node.findtext("difficult") or "").strip().lower() in ("1", "true")
                rows.append((image, category[_name(node)], *_corners(node), difficult))
            except ValueError as error:
                broken.append(f"{file.name}: {error}")
    problems.add("bad-record", "XML records cannot be read.", broken, severity="error")

    # `<filename>` is often stale, so an image with the XML file's own name comes first.
    folders = [split.labels, *(split.labels.parent / name for name in ("JPEGImages", "images"))]
    beside = {fold(path.stem): path for folder in folders[::-1] for path in image_files(folder)}
    return Dataset(
        split=split,
        image_ids=[file.stem for file in files],
        files=[
            str(beside.get(fold(file.stem)) or root.findtext("filename") or f"{file.stem}.jpg")
            for file, root in zip(files, roots, strict=True)
        ],
        sizes=np.array(sizes, np.int64).reshape(-1, 2),
        category_ids=np.arange(1, len(names) + 1),
        names=names,
        objects=plain_objects(rows),
        problems=tuple(problems),
    )


def _xml_files(split: Split) -> tuple[list[Path], list[str]]:
    """The split's XML files, and the listed names that have none."""
    files = [path for path in listing(split.labels) if path.suffix.lower() == ".xml"]
    if not split.members:
        return files, []
    index = {fold(path.stem): path for path in files} | {path.stem: path for path in files}
    found: dict[Path, None] = {}
    missing = []
    for line in filter(None, map(str.strip, read_text(split.members[0]).splitlines())):
        name = base_name(line)
        keys = (name, fold(name), fold(Path(name).stem), fold(name.partition(" ")[0]))
        if file := next((index[key] for key in keys if key in index), None):
            found[file] = None
        else:
            missing.append(line)
    return list(found), missing


def _parse(file: Path) -> ElementTree.Element:
    try:
        root = ElementTree.fromstring(read_bytes(file))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{file} is not valid XML: {error}.") from error
    if root.tag.lower() != "annotation":
        raise InputError(f"{file} is not VOC XML: it starts with <{root.tag}>, not <annotation>.")
    return root


def _name(node: ElementTree.Element) -> str:
    """In one Unicode form, since a class is known by its name alone."""
    return unicodedata.normalize("NFC", (node.findtext("name") or "").strip())


def _number(node: ElementTree.Element, tag: str, default: float | None = None) -> float:
    text = (node.findtext(tag) or "").strip()
    if not text and default is not None:
        return default
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"<{tag}> is {text!r}, not a number") from None


def _side(root: ElementTree.Element, name: str) -> int:
    side = _number(root, f"size/{name}", 0)
    if not 0 <= side <= MAX_PIXELS:
        raise ValueError(f"the image's {name} cannot be {side:g}")
    return round(side)


def _corners(node: ElementTree.Element) -> tuple[float, float, float, float]:
    return from_voc_pixels(
        *(_number(node, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax"))
    )


def from_voc_pixels(
    x0: float, y0: float, x1: float, y1: float
) -> tuple[float, float, float, float]:
    """VOC counts pixels from 1 and includes both ends. A click with no drag stays empty."""
    return x0 - (1 <= x0 < x1), y0 - (1 <= y0 < y1), x1, y1
