"""What a run was validated on, in enough detail to tell corrected labels from changed images."""

import hashlib
from dataclasses import dataclass

import numpy as np

from gamblerlab.data.dataset import Dataset
from gamblerlab.data.images import ImageFile


@dataclass(frozen=True)
class Validated:
    """Digests that do not depend on the order in which a file lists things."""

    labels: str
    sizes: str | None  # as the labels record them, if they record them all
    files: str  # each image's size in pixels, and a sample of its bytes


def describe(val: Dataset, files: list[ImageFile]) -> Validated:
    return Validated(labels_digest(val), sizes_digest(val), files_digest(val, files))


def _order(val: Dataset) -> list[int]:
    return sorted(range(len(val.image_ids)), key=lambda at: str(val.image_ids[at]))


def labels_digest(val: Dataset) -> str:
    objects = val.objects
    image = np.argsort(_order(val))[objects.image]
    table = np.column_stack(
        [image, objects.category, objects.boxes, objects.crowd, objects.difficult]
    )
    return hashlib.sha256(table[np.lexsort(table.T)].tobytes()).hexdigest()


def sizes_digest(val: Dataset) -> str | None:
    return hashlib.sha256(val.sizes[_order(val)].tobytes()).hexdigest() if val.sizes.all() else None


def files_digest(val: Dataset, files: list[ImageFile]) -> str:
    """Only each file's last kilobytes are read: compression carries nearly any change into them."""
    digest = hashlib.sha256()
    for file in (files[at] for at in _order(val)):
        with file.path.open("rb") as stream:
            length = stream.seek(0, 2)
            stream.seek(max(0, length - 4096))
            digest.update(f"{file.size} {length}".encode() + stream.read())
    return digest.hexdigest()
