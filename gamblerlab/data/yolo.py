"""YOLO: one text file per image, in fractions of the image's size."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import yaml

from gamblerlab.data.checks import limit_classes, repeated
from gamblerlab.data.coco import CategoryId
from gamblerlab.data.dataset import Dataset, ImageId, Split, plain_objects
from gamblerlab.data.images import read_headers
from gamblerlab.data.paths import base_name, stem_of
from gamblerlab.data.problems import Problems
from gamblerlab.data.yolo_files import pair_files
from gamblerlab.data.yolo_rows import read_rows
from gamblerlab.errors import InputError
from gamblerlab.files import read_text

YAML_SUFFIXES = (".yaml", ".yml")


class Description(msgspec.Struct):
    """What gamblerlab reads of a `data.yaml`."""

    names: list[str] | dict[CategoryId, str] | str = []
    nc: Annotated[int, msgspec.Meta(ge=1)] | None = None
    path: str = ""
    train: str | list[str] = []
    val: str | list[str] = []
    valid: str | list[str] = []
    validation: str | list[str] = []
    test: str | list[str] = []
    kpt_shape: list[str] | str = []
    task: str | list[str] = ""


def read_description(path: Path) -> Description:
    return _parse_description(path, read_text(path))


@lru_cache(4)  # with thousands of names, YAML takes seconds
def _parse_description(path: Path, text: str) -> Description:
    # A line or a comma for each name: enough of them tell without parsing.
    limit_classes(max(text.count("\n"), text.count(",")), path, about=True)
    try:
        # This loader builds only strings, so a class called `no` or `1.10` keeps its name.
        content = yaml.load(text, Loader=yaml.BaseLoader)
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
    limit_classes(count or 0, path)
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
    images, labels = pair_files(split, problems)
    headers = read_headers(images, problems)
    sizes = np.array([header.shown if header else (0, 0) for header in headers], np.int64)
    sizes = sizes.reshape(-1, 2)
    rows = read_rows(labels, list(names), split.labels.name, _shape(split.labels), problems)
    category_ids = np.array(list(names), np.int64)
    category = np.searchsorted(category_ids, rows.number)
    boxes = rows.corners * np.tile(sizes[rows.file], 2)
    table = np.column_stack([rows.file, category, boxes, np.zeros(len(boxes))])

    ids: list[ImageId] = [stem_of(name) or name for name in map(base_name, images)]
    if repeated(ids):
        shared = os.path.commonpath(images)
        ids = [Path(image).relative_to(shared).as_posix() for image in images]
    return Dataset(
        split=split,
        image_ids=ids,
        files=images,
        sizes=sizes,
        category_ids=category_ids,
        names=list(names.values()),
        objects=plain_objects(table),  # type: ignore[arg-type]
        problems=tuple(problems),
    )


def _shape(class_list: Path) -> str | None:
    """What the description says that rows of more than a box hold."""
    if class_list.suffix.lower() not in YAML_SUFFIXES:
        return None
    description = read_description(class_list)
    if description.kpt_shape or description.task == "pose":
        return "pose"
    return "polygon" if description.task in ("segment", "obb") else None
