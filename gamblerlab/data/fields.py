"""A user's ways to speak of images: their own fields, lists, patterns and tables."""

import csv
import fnmatch
import re
from collections.abc import Collection, Iterable, Mapping
from os.path import isfile
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gamblerlab.data.coco import decode_labels, index_of
from gamblerlab.data.dataset import Dataset, Flags, ImageId
from gamblerlab.data.paths import base_name, fold
from gamblerlab.errors import InputError
from gamblerlab.files import PathLike, read_text

Selection = PathLike | Iterable[ImageId]
_HEADERS = ("image", "images", "image_id", "id", "file", "file_name", "filename", "name", "path")


class _Images(msgspec.Struct):
    images: list[dict[str, Any]]


def image_fields(dataset: Dataset, names: Collection[str]) -> dict[str, list[Any]]:
    """Those of the fields that any image has, with `None` for the images that lack one."""
    if dataset.document is not None:
        listed = dataset.document["images"]
    elif dataset.split.format == "coco" and dataset.split.labels.is_file():
        listed = decode_labels(dataset.split.labels, _Images, "a COCO or LVIS file")[0].images
    else:
        return {}
    present = set(names) & set().union(*listed)
    records = {record.get("id"): record for record in listed} if present else {}
    return {name: [records.get(id_, {}).get(name) for id_ in dataset.image_ids] for name in present}


def spellings(dataset: Dataset) -> dict[ImageId, int]:
    """Image ids, and the other ways that tools write them; -1 where one fits several images."""
    index: dict[ImageId, int] = {}
    for at, (id_, file) in enumerate(zip(dataset.image_ids, dataset.files, strict=True)):
        name = base_name(file)
        number = int(id_) if isinstance(id_, str) and id_.isdecimal() else id_
        for spelling in (number, file, name, name.rpartition(".")[0]):
            index[spelling] = at if index.get(spelling, at) == at else -1
    return index | index_of(map(str, dataset.image_ids)) | index_of(dataset.image_ids)


def _positions(dataset: Dataset, keys: Iterable[Any]) -> list[int]:
    index = spellings(dataset)
    return [index.get(key, index.get(base_name(str(key)), -1)) for key in keys]


def _rows(path: Path) -> list[list[str]]:
    """The cells of a list or a table, less any empty rows and a header."""
    text = read_text(path)
    delimiter = max(",;\t", key=text.count)
    rows = [
        [cell.strip() for cell in row] for row in csv.reader(text.splitlines(), delimiter=delimiter)
    ]
    rows = [row for row in rows if any(row)]
    return rows[1:] if rows and fold(rows[0][0]).replace(" ", "_") in _HEADERS else rows


def select_images(dataset: Dataset, given: Selection) -> Flags:
    """By a list or a file of ids or names, a pattern for names, `FIELD=VALUE,...` or `FIELD`."""
    if isinstance(given, str) and not isfile(given):  # noqa: PTH113 (a long list is no path)
        chosen = _by_text(dataset, given)
        if not chosen.any():
            raise InputError(
                f"{given!r} is no file, list of images or field, and no file name is like it: "
                f"they are like {base_name(dataset.files[0])!r}."
            )
        return chosen
    keys = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else None
    if keys is None:
        keys = [row[0] for row in _rows(Path(str(given)))]
    at = _positions(dataset, keys)
    if unknown := [key for key, place in zip(keys, at, strict=True) if place < 0]:
        raise InputError(
            f"{len(unknown):,} of the listed images are not in {dataset.split.path}, such as "
            f"{unknown[0]!r}."
        )
    return np.isin(np.arange(len(dataset.files)), at)


def _by_text(dataset: Dataset, text: str) -> Flags:
    name, *wanted = (each.strip() for each in re.split("[=:]", text, maxsplit=1))
    if values := image_fields(dataset, [name]).get(name):
        if not wanted:
            if any(isinstance(each, str) or each not in (None, 0, 1) for each in values):
                raise InputError(f"Say which value of {name} is meant, as in {name}={values[0]}.")
            return np.array(list(map(bool, values)))
        accepted = {fold(each.strip()) for each in wanted[0].split(",")}
        return np.array([fold(str(each)) in accepted for each in values])
    keys = [each.strip() for each in text.split(",")]
    at = _positions(dataset, keys)
    if min(at) >= 0 or (len(keys) > 1 and max(at) >= 0):
        return select_images(dataset, keys)
    names = _names(dataset)
    globbed = [
        fnmatch.fnmatchcase(base_name(each), text) or fnmatch.fnmatchcase(each, text)
        for each in names
    ]
    if any(globbed) or text.startswith("*"):
        return np.array(globbed)
    return np.array([bool(found) for found in map(_compiled(text).search, names)])


def _names(dataset: Dataset) -> list[str]:
    """File names, less the folders that all of them share."""
    parts = [file.replace("\\", "/").split("/") for file in dataset.files]
    shared = 0
    while all(len(each) > shared + 1 and each[shared] == parts[0][shared] for each in parts):
        shared += 1
    return ["/".join(each[shared:]) for each in parts]


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise InputError(f"{pattern!r} is not a file, a field or a pattern: {error}.") from error


def group_images(dataset: Dataset, given: PathLike | Mapping[Any, Any]) -> list[str]:
    """Each image's group: by a mapping, a CSV of images and groups, a field or a pattern."""
    groups: list[Any]
    if isinstance(given, Mapping) or isfile(given):  # noqa: PTH113
        pairs: Any = given.items() if isinstance(given, Mapping) else _rows(Path(given))
        listed = {pair[0]: pair[1] for pair in pairs if len(pair) > 1 and pair[1] != ""}
        found = dict(zip(_positions(dataset, listed), listed.values(), strict=True))
        groups = [found.get(at) for at in range(len(dataset.files))]
    elif values := image_fields(dataset, [str(given)]).get(str(given)):
        groups = values
    else:
        matches = map(_compiled(str(given)).search, _names(dataset))
        groups = [(each.groups() or each[0]) if each else None for each in matches]
    if missing := [dataset.files[at] for at, group in enumerate(groups) if group is None]:
        raise InputError(
            f"--cluster-by gives no cluster for {len(missing):,} of {len(groups):,} images, such "
            f"as {base_name(missing[0])}. It takes auto, none, video, an image field, a regular "
            "expression for file names, or a CSV of images and clusters."
        )
    return list(map(str, groups))
