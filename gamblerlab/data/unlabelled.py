"""Images to look at, whether or not they come with labels."""

from pathlib import Path

import numpy as np

from gamblerlab.data.dataset import Dataset, Split, plain_objects
from gamblerlab.data.layouts import NoDatasetError
from gamblerlab.data.load import load_dataset
from gamblerlab.data.paths import IMAGE_SUFFIXES, image_files
from gamblerlab.errors import InputError
from gamblerlab.files import PathLike


def load_images(
    source: Path,
    split: str | None,
    ids: list[int],
    names: list[str],
    images: PathLike | None = None,
) -> Dataset:
    """A dataset, or else an image or a folder of them as one with these categories and no boxes."""
    source = source.expanduser().absolute()
    if source.suffix.lower() in IMAGE_SUFFIXES and not source.is_dir():
        folder, files = source.parent, [source]
    else:
        try:
            return load_dataset(source, split, default="val", images=images)
        except NoDatasetError:
            folder, files = source, image_files(source, recursive=True)
    if not files:
        raise InputError(f"{source} holds neither images nor a dataset.")
    return Dataset(
        split=Split(source.name, None, "images", source),
        image_ids=[file.relative_to(folder).as_posix() for file in files],
        files=[str(file) for file in files],
        sizes=np.zeros((len(files), 2), np.int64),
        category_ids=np.array(ids, np.int64),
        names=names,
        objects=plain_objects([]),
    )
