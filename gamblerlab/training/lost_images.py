"""Going on without the few images that broke, or were removed, after a run had started."""

import hashlib
import logging
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from gamblerlab.data.dataset import Dataset, Flags
from gamblerlab.data.images import ImageFile
from gamblerlab.data.paths import base_name, fold
from gamblerlab.data.problems import EXAMPLES
from gamblerlab.errors import InputError
from gamblerlab.files import read_json
from gamblerlab.runs.folder import Record, RunFolder

log = logging.getLogger(__name__)


def most_lost(images: int) -> int:
    """2% of them, but from 2 to 100. More is a disk that has gone, or another dataset."""
    return min(max(2, images // 50), 100, images - 1)


def refuse_many(lost: Collection[str], images: int, part: str) -> None:
    if len(lost) > most_lost(images):
        raise InputError(
            f"{len(lost):,} of the {images:,} {part} images are gone or cannot be decoded, and a "
            f"run goes on without at most {most_lost(images)}: "
            f"{'; '.join(sorted(lost)[:EXAMPLES])}. Restore them, and continue with --resume."
        )


def without_unreadable(dataset: Dataset, files: list[ImageFile]) -> Dataset:
    """`files` are those of its images that could be opened, in order."""
    keep, at = np.zeros(len(dataset.files), bool), 0
    for row, name in enumerate(dataset.files):
        if at < len(files) and fold(base_name(name)) == fold(files[at].path.name):
            keep[row], at = True, at + 1
    return dataset.select(keep) if (~keep).sum() <= most_lost(len(keep)) else dataset


def note_lost(record: Record, lost: Collection[str]) -> Record:
    """Say, and keep in the record, which images the run has gone without."""
    if new := sorted(set(lost) - set(record.lost)):
        log.warning(
            "Going on without images that are gone or cannot be decoded, which run.json lists: %s.",
            "; ".join(new[:EXAMPLES]) + ("; ..." if len(new) > EXAMPLES else ""),
        )
    return replace(record, lost=(*record.lost, *new))


@dataclass(frozen=True)
class ImageList:
    """The content of `images.json`: the names of the images that a run started on, by digest."""

    train: dict[str, str]
    val: dict[str, str]

    @classmethod
    def of(cls, train: Dataset, val: Dataset) -> "ImageList":
        return cls(*(dict(zip(_digests(each), each.files, strict=True)) for each in (train, val)))


def compare_images(run: RunFolder, train: Dataset, val: Dataset) -> tuple[Flags, Flags, list[str]]:
    """Which images of each set the run may keep, and which of its own are gone.

    Taking an image from a set that is partly held out moves another across the line. That one
    is kept on neither side.
    """
    refusal = InputError(f"Cannot resume {run.path}: it was started on other images or labels.")
    if not run.images.is_file():
        raise refusal
    started = read_json(run.images, ImageList, "a list of a run's images")
    now = _digests(train), _digests(val)
    present, known = {*now[0], *now[1]}, started.train | started.val
    if not present < known.keys():
        raise refusal
    keep, gone = [], []
    parts: Mapping[str, dict[str, str]] = {"training": started.train, "validation": started.val}
    for (part, own), digests in zip(parts.items(), now, strict=True):
        keep.append(np.array([digest in own for digest in digests]))
        missing = [own[digest] for digest in own.keys() - set(digests)]
        refuse_many(missing, len(own), part)
        gone += missing
    return keep[0], keep[1], gone


def _digests(dataset: Dataset) -> list[str]:
    """Each changes with its image's name, size or labels, or with the classes."""
    objects = dataset.objects[np.argsort(dataset.objects.image, kind="stable")]
    labels = np.column_stack([objects.category, objects.boxes, objects.crowd, objects.difficult])
    owned = np.split(labels, np.searchsorted(objects.image, np.arange(1, len(dataset.files))))
    classes = hashlib.sha256(msgspec.json.encode([dataset.category_ids.tolist(), dataset.names]))
    salt = classes.digest()
    return [
        hashlib.sha256(
            salt + os.fsencode(base_name(file)) + size.tobytes() + own.tobytes()
        ).hexdigest()[:16]
        for file, size, own in zip(dataset.files, dataset.sizes, owned, strict=True)
    ]
