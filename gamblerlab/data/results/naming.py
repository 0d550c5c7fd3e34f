"""Which of a dataset's images and classes a source's ids and names stand for."""

from collections.abc import Callable, Iterable

import numpy as np

from gamblerlab.data.coco import index_of
from gamblerlab.data.dataset import Dataset, ImageId, Ints
from gamblerlab.data.fields import spellings
from gamblerlab.data.paths import base_name, fold, split_path
from gamblerlab.data.results.detections import RawDetections


def _stem(file: str) -> str:
    name = base_name(file)
    return fold(name.rpartition(".")[0] or name)


def _unique(keys: Iterable[ImageId]) -> dict[ImageId, int]:
    index: dict[ImageId, int] = {}
    for at, key in enumerate(keys):
        index[key] = -1 if key in index else at
    return index


def images_by_file(files: list[str], truth: Dataset) -> Ints:
    """By the file's stem, or where several images share one, by its folder too."""

    def with_folder(file: str) -> str:
        return "/".join([*split_path(file)[-2:-1], _stem(file)])

    ways: tuple[Callable[[str], str], ...] = (_stem, with_folder)
    found = np.full(len(files), -1)
    for way in ways:
        index = _unique(map(way, truth.files))
        found = np.where(found < 0, [index.get(way(file), -1) for file in files], found)
    return found.astype(np.int64)


def images_by_number(keys: list[ImageId], truth: Dataset) -> Ints:
    """As Ultralytics has it: a file whose stem is a number has that number for its id."""
    stems = map(_stem, truth.files)
    index = _unique(int(stem) if stem.isdecimal() else stem for stem in stems)
    return np.array([index.get(key, -1) for key in keys], np.int64)


def place_images(raw: RawDetections, truth: Dataset) -> tuple[Ints, str | None]:
    """Each of the source's images' position, or -1; and a note, unless their ids said it."""
    index = index_of(truth.image_ids)
    by_id = np.array([index.get(key, -1) for key in raw.images], np.int64)
    if raw.files and all(key in raw.files for key in raw.images):
        by_file = images_by_file([raw.files[key] for key in raw.images], truth)
        if (by_file >= 0).any() and not np.array_equal(by_file, by_id):
            twins = [
                at >= 0 and _stem(truth.files[at]) == _stem(raw.files[key])
                for key, at in zip(raw.images, by_id.tolist(), strict=True)
            ]
            return np.where(twins, by_id, by_file), "Images are matched by their file names."
    if (by_id >= 0).all():
        return by_id, None
    index = spellings(truth)
    spelt = np.array([index.get(key, -1) for key in raw.images], np.int64)
    readings = [spelt, images_by_file([f"{key}" for key in raw.images], truth)]
    # Numbers that are only partly ids might as well be another split's.
    if raw.numbering == "ultralytics" or raw.origin.endswith("predictions.json") or by_id.max() < 0:
        readings.append(images_by_number(raw.images, truth))
    best = max(readings, key=lambda each: (each >= 0).all())
    return best, None if best is spelt else "Images are matched by their file names."


def classes_by_name(names: list[str], truth: Dataset) -> Ints:
    """Of namesakes, such as Roboflow's parent and child, the one with boxes is meant."""
    order = np.argsort(truth.instances, kind="stable").tolist()

    def loose(name: str) -> str:
        return " ".join(fold(name).replace("_", " ").replace("-", " ").split())

    exact = {truth.names[at]: at for at in order}
    alike = {loose(truth.names[at]): at for at in order}
    return np.array([exact.get(name, alike.get(loose(name), -1)) for name in names], np.int64)
