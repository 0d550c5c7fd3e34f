"""The one way in for labelled data."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gamblerlab.data.checks import check_dataset
from gamblerlab.data.coco import Document, read_coco, to_dataset
from gamblerlab.data.dataset import Dataset, Role, Split
from gamblerlab.data.layouts import choose_split, find_splits
from gamblerlab.data.problems import raise_fatal
from gamblerlab.data.voc import read_voc
from gamblerlab.data.yolo import read_yolo
from gamblerlab.errors import InputError
from gamblerlab.files import PathLike, convert

Data = PathLike | Dataset | Mapping[str, Any]  # a path, a loaded dataset or a COCO dict
IN_MEMORY = Split("in memory", None, "coco", Path("The COCO dict"))


def load_dataset(
    data: Data, split: str | None = None, *, default: Role = "train", images: PathLike | None = None
) -> Dataset:
    """Read a COCO or LVIS file, or one split of a COCO, LVIS, Roboflow, VOC or YOLO folder.

    Raises `InputError` for a fault that would make results wrong. Lesser ones are in `problems`.
    """
    if isinstance(data, Dataset | Mapping) and split is not None:
        raise InputError("`split` chooses a part of a folder, but this dataset is in memory.")
    if isinstance(data, Dataset):
        return data
    if isinstance(data, Mapping):
        document = convert("The dataset", data, Document, "a COCO or LVIS dict")
        return require_sound(checked(replace(to_dataset(IN_MEMORY, document), document=data)))
    splits = find_splits(Path(data))
    chosen = choose_split(splits, split, default)
    if images is not None:
        chosen = replace(chosen, images=Path(images))
    return require_sound(read_split(chosen, splits))


@np.errstate(over="ignore", invalid="ignore")  # absurd numbers are reported with their records
def read_split(split: Split, siblings: list[Split]) -> Dataset:
    """Read one split and note its problems, fatal or not."""
    if split.format == "voc":
        return checked(read_voc(split, siblings))
    return checked(read_yolo(split) if split.format == "yolo" else read_coco(split))


def checked(dataset: Dataset) -> Dataset:
    return replace(dataset, problems=(*dataset.problems, *check_dataset(dataset)))


def require_sound(dataset: Dataset) -> Dataset:
    raise_fatal(dataset.problems)
    if not dataset.image_ids:
        raise InputError(f"{dataset.split.path} has no images.")
    if not dataset.names:
        raise InputError(f"{dataset.split.path} has no categories.")
    return dataset
