"""YOLO: one text file per image, in fractions of the image's size."""

import math
import os
from functools import cache
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import yaml

from gamblerlab.data.checks import repeated
from gamblerlab.data.coco import CategoryId
from gamblerlab.data.dataset import Dataset, ImageId, Split, plain_objects
from gamblerlab.data.images import read_headers
from gamblerlab.data.paths import fold, image_files, listing, relocate
from gamblerlab.data.problems import Problems
from gamblerlab.errors import InputError
from gamblerlab.files import read_text

YAML_SUFFIXES = (".yaml", ".yml")


class Description(msgspec.Struct):
    """What gamblerlab reads of a `data.yaml`."""

    names: list[str] | dict[CategoryId, str] | str = []
    nc: Annotated[int, msgspec.Meta(ge=1, le=10**6)] | None = None
    path: str = ""
    train: str | list[str] = []
    val: str | list[str] = []
    valid: str | list[str] = []
    validation: str | list[str] = []
    test: str | list[str] = []
    kpt_shape: list[str] | str = []


def read_description(path: Path) -> Description:
    try:
        # This loader builds only strings, so a class called `no` or `1.10` keeps its name.
        content = yaml.load(read_text(path), Loader=yaml.BaseLoader)
        description = msgspec.convert(content, Description, strict=False)
        msgspec.json.encode(description)  # YAML can spell half a character, which no output can
        return description
    except (yaml.YAMLError, msgspec.ValidationError, RecursionError, UnicodeError) as error:
        raise InputError(f"{path} is not a YOLO dataset description: {error}") from error


def _class_names(path: Path) -> dict[int, str]:
    if path.suffix.lower() not in YAML_SUFFIXES:
        return dict(enumerate(name.strip() for name in read_text(path).strip().splitlines()))
    description = read_description(path)
    count = description.nc
    names = description.names or [f"class_{at}" for at in range(count or 0)]
    if isinstance(names, str) or not names:
        raise InputError(f"{path} must list the classes under `names`.")
    if count not in (None, len(names)):  # after a lost comma, say, every later name is misplaced
        raise InputError(f"{path} has nc: {count}, but lists {len(names)} names.")
    return dict(sorted(names.items()) if isinstance(names, dict) else enumerate(names))


def read_yolo(split: Split) -> Dataset:
    """Category ids are YOLO's class numbers, and image ids the file names without extension."""
    problems = Problems(split.path)
    names = _class_names(split.labels)
    category = {number: position for position, number in enumerate(names)}
    # In a pose dataset, what follows a row's box is keypoints and not a polygon.
    described = split.labels.suffix.lower() in YAML_SUFFIXES
    used = 5 if described and read_description(split.labels).kpt_shape else None
    images = _images(split)
    headers = read_headers(images, problems)
    sizes = np.array([header.shown if header else (0, 0) for header in headers], np.int64)
    labels = _label_files(images, split, problems)

    rows, broken = [], []
    for image, (label, (width, height)) in enumerate(zip(labels, sizes.tolist(), strict=True)):
        for number, line in enumerate(read_text(label).splitlines() if label else (), 1):
            if not (words := line.partition("#")[0].split()):
                continue
            try:
                kind, x0, y0, x1, y1 = _parse_row(words[:used])
                if kind not in category:
                    raise ValueError(f"class {kind:g} is not in {split.labels.name}")
            except ValueError as error:
                broken.append(f"{label and label.name} line {number}: {error}")
                continue
            box = (x0 * width, y0 * height, x1 * width, y1 * height)
            rows.append((image, category[int(kind)], *box, False))
    problems.add("bad-record", "Label rows cannot be read.", broken, severity="error")

    ids: list[ImageId] = [image.stem for image in images]
    if repeated(ids):
        shared = os.path.commonpath(images)
        ids = [image.relative_to(shared).as_posix() for image in images]
    return Dataset(
        split=split,
        image_ids=ids,
        files=[str(image) for image in images],
        sizes=sizes.reshape(-1, 2),
        category_ids=np.array(list(names), np.int64),
        names=list(names.values()),
        objects=plain_objects(rows),
        problems=tuple(problems),
    )


def _images(split: Split) -> list[Path]:
    images = []
    for member in split.members:
        if member.is_dir():
            images += image_files(member, recursive=True)
        elif member.is_file():
            lines = filter(None, map(str.strip, read_text(member).splitlines()))
            roots = [member.parent, split.labels.parent]
            images += [relocate(line, roots) for line in lines]
        else:
            raise InputError(f"{split.labels} puts {split.name} at {member}, which is not there.")
    return list(dict.fromkeys(images))


def _label_files(images: list[Path], split: Split, problems: Problems) -> list[Path | None]:
    """Each image's labels: under `labels` where its path last says `images`, or else beside it."""

    @cache
    def labels_for(folder: Path) -> dict[str, Path]:
        places, parts = [folder], folder.parts
        for at in [at for at, part in enumerate(parts) if part.lower() == "images"][-1:]:
            places += [Path(*parts[:at], name, *parts[at + 1 :]) for name in ("Labels", "labels")]
        files = [path for place in places for path in listing(place)]
        texts = [path for path in files if path.suffix.lower() == ".txt"]
        return {fold(path.stem): path for path in texts} | {path.stem: path for path in texts}

    labels = []
    for image in images:
        index = labels_for(image.parent)
        labels.append(index.get(image.stem) or index.get(fold(image.stem)))
    problems.add(
        "missing-labels",
        "Images have no label file, which YOLO takes to mean that they hold no objects.",
        [image.name for image, label in zip(images, labels, strict=True) if label is None],
    )
    if all(member.is_dir() for member in split.members):
        folders = dict.fromkeys(image.parent for image in images)
        present = {
            label
            for folder in folders
            for label in labels_for(folder).values()
            if label.parent != folder and label.name.lower() not in ("classes.txt", "labels.txt")
        }
        orphans = sorted(label.name for label in present.difference(labels))
        problems.add("missing-image", "Label files have no image.", orphans, severity="error")
    return labels


def _parse_row(words: list[str]) -> tuple[float, float, float, float, float]:
    """Class and corners, from a box (centre and size) or from a polygon's points."""
    kind, *values = map(float, words)
    if not all(map(math.isfinite, values)):
        raise ValueError("a number is NaN or infinite")
    if values and max(values) > 2:
        raise ValueError("coordinates look like pixels, but must be fractions of the image")
    if len(values) == 4:
        x, y, width, height = values
        return kind, x - width / 2, y - height / 2, x + width / 2, y + height / 2
    if len(values) < 6 or len(values) % 2:
        raise ValueError(f"{len(values)} coordinates make neither a box nor a polygon")
    xs, ys = values[::2], values[1::2]
    return kind, min(xs), min(ys), max(xs), max(ys)
