"""Results as text files: YOLO's, one for each image, and VOC's, one for each class."""

import re
from pathlib import Path

import numpy as np

from gamblerlab.data.dataset import xyxy_to_xywh
from gamblerlab.data.paths import listing
from gamblerlab.data.results.detections import RawDetections, interned
from gamblerlab.data.voc import from_voc_pixels
from gamblerlab.errors import InputError
from gamblerlab.files import map_json

_DEVKIT_PREFIX = re.compile(r"^(comp\d+_([0-9a-f-]{36}_)?)?det_[a-z]+\d*_")
_NOT_RESULTS = ("classes", "labels", "readme")
Rows = dict[Path, list[tuple[int, list[str]]]]  # each file's lines with their numbers, as words


def _stem(file: Path) -> str:
    return file.name.removesuffix(".gz")[: -len(".txt")]


def is_text(file: Path) -> bool:
    return file.name.lower().removesuffix(".gz").endswith(".txt")


def text_files(folder: Path) -> list[Path]:
    texts = filter(is_text, listing(folder))
    return [file for file in texts if _stem(file).lower() not in _NOT_RESULTS]


def _text(file: Path) -> str:
    try:
        return str(map_json(file), "utf-8") if file.stat().st_size else ""
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 text (byte {error.start}). Save it so.") from error


def read_texts(origin: Path, files: list[Path]) -> RawDetections:
    rows: Rows = {
        file: [
            (number, words)
            for number, line in enumerate(_text(file).splitlines(), 1)
            if (words := line.split())
        ]
        for file in files
    }
    devkit = any(_DEVKIT_PREFIX.match(file.name) for file in files)
    try:
        # Both have six columns, but only VOC's hold pixels.
        devkit |= any(
            len(words) == 6 and 0 <= float(words[1]) <= 1 and float(words[4]) > 2
            for own in rows.values()
            for _, words in own[:5]
        )
    except ValueError:
        devkit = False
    return _voc(origin, rows) if devkit else _yolo(origin, rows)


def _numbers(file: Path, line: int, words: list[str]) -> list[float]:
    try:
        return list(map(float, words))
    except ValueError as error:
        raise InputError(f"{file}, line {line}: {error}.") from error


def _voc(origin: Path, rows: Rows) -> RawDetections:
    """Lines are an image, a score and two corners, counted from 1."""
    keys, classes, table = [], [], []
    for at, (file, own) in enumerate(rows.items()):
        for line, words in own:
            if len(words) < 6:
                raise InputError(f"{file}, line {line}: expected an image, a score and 4 corners.")
            score, *corners = _numbers(file, line, words[-5:])
            keys.append(" ".join(words[:-5]))
            classes.append(at)
            table.append((*from_voc_pixels(*corners), score))
    names: list[int | str] = [_DEVKIT_PREFIX.sub("", _stem(file)) for file in rows]
    if len(set(names)) < len(names):
        raise InputError(f"{origin} holds more than one file for a class. Keep one set of them.")
    images, image = interned(keys)
    values = np.array(table).reshape(-1, 5)
    return RawDetections(
        str(origin),
        list(images),
        names,
        image,
        np.array(classes, np.int64),
        xyxy_to_xywh(values[:, :4]),
        values[:, 4].copy(),
    )


def _yolo(origin: Path, rows: Rows) -> RawDetections:
    """Lines are a class, a box or a polygon in fractions of the image, and a confidence."""
    table = []
    for at, (file, own) in enumerate(rows.items()):
        for line, words in own:
            kind, *values = _numbers(file, line, words)
            if len(values) % 2 == 0:
                raise InputError(
                    f"{file}, line {line} has no confidence. AP ranks detections by it, so it "
                    "cannot be had from these files. Run Ultralytics again with save_conf=True, "
                    "or with save_json=True, which is also the way for keypoints and tracks."
                )
            *shape, score = values
            if len(shape) < 4 or not kind.is_integer() or max(shape) > 2 or score > 1:
                raise InputError(
                    f"{file}, line {line}: expected a class number, a box or a polygon in "
                    "fractions of the image, and a confidence up to 1."
                )
            if len(shape) == 4:
                x, y, width, height = shape
                box = x - width / 2, y - height / 2, width, height
            else:
                xs, ys = shape[::2], shape[1::2]
                box = min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)
            table.append((at, kind, *box, score))
    columns = np.array(table).reshape(-1, 7)
    categories, category = interned(columns[:, 1].astype(np.int64).tolist())
    stems = list(map(_stem, rows))
    return RawDetections(
        str(origin),
        list(stems),
        list(categories),
        columns[:, 0].astype(np.int64),
        category,
        columns[:, 2:6].copy(),
        columns[:, 6].copy(),
        files={stem: f"{stem}.txt" for stem in stems},
        numbering="indices",
        normalised=True,
    )
