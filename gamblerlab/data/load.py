"""The one way in for labelled data."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from gamblerlab.data.checks import check_dataset
from gamblerlab.data.coco import read_coco
from gamblerlab.data.dataset import Dataset, Role, Split
from gamblerlab.data.layouts import choose_split, find_splits
from gamblerlab.data.problems import raise_fatal
from gamblerlab.data.voc import read_voc
from gamblerlab.data.yolo import read_yolo
from gamblerlab.errors import InputError
from gamblerlab.files import PathLike


def load_dataset(data: PathLike, split: str | None = None, *, default: Role = "train") -> Dataset:
    """Read a COCO or LVIS file, or one split of a COCO, LVIS, Roboflow, VOC or YOLO folder.

    Raises `InputError` for a fault that would make results wrong. Lesser ones are in `problems`.
    """
    splits = find_splits(Path(data))
    return require_sound(read_split(choose_split(splits, split, default), splits))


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
