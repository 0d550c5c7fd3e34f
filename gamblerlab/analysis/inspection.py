"""`inspect`: what a dataset holds, and what is wrong with it."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gamblerlab.data.categories import compare_categories
from gamblerlab.data.dataset import Dataset
from gamblerlab.data.layouts import choose_split, find_splits
from gamblerlab.data.leaks import check_leaks
from gamblerlab.data.load import Data, load_dataset, read_split
from gamblerlab.data.locate import check_images
from gamblerlab.data.pictures import Pictures
from gamblerlab.data.problems import Problem, Problems
from gamblerlab.errors import InputError
from gamblerlab.evaluation.protocol import detections_per_image
from gamblerlab.files import PathLike
from gamblerlab.reporting.outputs import Output, Saveable
from gamblerlab.tables import as_frame

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Part:
    """One split's counts, as in its files."""

    name: str
    format: str
    images: int
    annotations: int
    categories: int


@dataclass(frozen=True, repr=False)
class Inspection(Saveable):
    splits: list[Part]
    problems: list[Problem]
    class_table: dict[str, Any] = field(repr=False)
    variety_table: dict[str, Any] = field(repr=False)

    @property
    def sentences(self) -> list[str]:
        counts = {
            "images": sum(part.images for part in self.splits),
            "boxes": sum(part.annotations for part in self.splits),
            "classes": len(self.class_table["id"]),
            "errors": len(self.errors),
            "warnings": sum(problem.severity == "warning" for problem in self.problems),
        }
        return [
            ", ".join(f"{name}: {count:,}" for name, count in counts.items()).capitalize() + "."
        ]

    @property
    def errors(self) -> list[Problem]:
        """The problems that stop other commands."""
        return [problem for problem in self.problems if problem.severity == "error"]

    @property
    def classes(self) -> "pd.DataFrame":
        """A row per class: `id`, `name`, `instances` and `images`, crowds aside."""
        return as_frame(self.class_table)

    @property
    def categories_per_image(self) -> "pd.DataFrame":
        """How many `images` show each number of `categories`."""
        return as_frame(self.variety_table)

    def outputs(self) -> list[Output]:
        from gamblerlab.plots import counts

        return [
            Output("instances-per-class", self.class_table, counts.instances_per_class),
            Output("categories-per-image", self.variety_table, counts.categories_per_image),
        ]

    def to_json(self) -> dict[str, Any]:
        def rows(table: dict[str, Any]) -> list[dict[str, Any]]:
            return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]

        return {
            "images": sum(part.images for part in self.splits),
            "annotations": sum(part.annotations for part in self.splits),
            "categories": len(self.class_table["id"]),
            "splits": self.splits,
            "problems": self.problems,
            "classes": rows(self.class_table),
            "categories_per_image": rows(self.variety_table),
        }


def inspect(data: Data, *, split: str | None = None, images: PathLike | None = None) -> Inspection:
    """Count a dataset's images, boxes and classes, and list its problems, over all splits."""
    folder = None if images is None else Path(images)
    datasets, problems = _read(data, split, folder)
    lone_file = not isinstance(data, Dataset | Mapping) and Path(data).is_file()
    pictures: list[Pictures | None] = []
    for dataset in datasets:
        files, found = check_images(dataset, folder)
        if not folder and not files and (lone_file or dataset.document is not None):
            found = _labels_only(dataset, found)
        whole = len(datasets) > 1 and len(files) == len(dataset.files)
        pictures.append(Pictures(dataset, files) if whole else None)
        problems += [*dataset.problems, *found, *_oddities(dataset)]
    for (one, ours), (other, theirs) in combinations(zip(datasets, pictures, strict=True), 2):
        if one.split.role == "train" != other.split.role:
            problems += compare_categories(one.category_ids.tolist(), one.names, other)[1]
            if ours and theirs:
                problems += check_leaks(ours, theirs, other.split.path)

    variety = np.bincount(
        np.concatenate(
            [np.bincount(each.cells[0], minlength=len(each.image_ids)) for each in datasets]
        )
    )
    return Inspection(
        [_part(dataset) for dataset in datasets],
        list(dict.fromkeys(problems)),
        _class_table(datasets),
        {"categories": list(range(len(variety))), "images": variety.tolist()},
    )


def _read(
    data: Data, split: str | None, folder: Path | None
) -> tuple[list[Dataset], list[Problem]]:
    """The splits that can be read, and why the others cannot."""
    if isinstance(data, Dataset | Mapping):
        return [load_dataset(data, split)], []
    splits = find_splits(Path(data))
    chosen = [choose_split(splits, split, "train")] if split else splits
    if {"train", "trainval"} <= {each.name for each in chosen}:
        chosen = [each for each in chosen if each.name != "trainval"]  # VOC's union of two others
    datasets, problems = [], []
    for each in sorted(chosen, key=lambda each: ("train", "val", "test", None).index(each.role)):
        try:
            datasets.append(read_split(replace(each, images=folder), splits))
        except InputError as error:
            problems.append(Problem("unreadable", str(each.path), 1, str(error), (), "error"))
    if not datasets:
        raise InputError("\n".join(problem.message for problem in problems))
    return datasets, problems


def _labels_only(dataset: Dataset, found: Problems) -> Problems:
    """An annotation file with none of its images is sound for scoring, which needs none."""
    if dataset.split.format == "coco" and [each.kind for each in found] == ["missing-image"]:
        message = f"{found[0].message} Scoring needs none, but training does."
        found[0] = replace(found[0], message=message, severity="warning")
    return found


def _part(dataset: Dataset) -> Part:
    kind = "lvis" if dataset.federation else dataset.split.format
    boxes = len(dataset.objects) + dataset.orphans
    return Part(dataset.split.name, kind, len(dataset.image_ids), boxes, len(dataset.names))


def _class_table(datasets: list[Dataset]) -> dict[str, Any]:
    """Splits may number their classes differently, so they are joined by name."""
    rows: dict[tuple[str, int], list[Any]] = {}
    for dataset in datasets:
        spread = np.bincount(dataset.cells[1], minlength=len(dataset.names))
        namesakes: Counter[str] = Counter()
        for at, name in enumerate(dataset.names):
            namesakes[name] += 1
            row = rows.setdefault(
                (name, namesakes[name]), [int(dataset.category_ids[at]), name, 0, 0]
            )
            row[2] += int(dataset.instances[at])
            row[3] += int(spread[at])
    names = ("id", "name", "instances", "images")
    return {name: [row[at] for row in rows.values()] for at, name in enumerate(names)}


@np.errstate(over="ignore", invalid="ignore")  # the boxes may be unsound
def _oddities(dataset: Dataset) -> Problems:
    """What no other command needs to stop for, but a user may want to know."""
    problems = Problems(dataset.split.path)
    objects, ids = dataset.objects, dataset.image_ids
    for what, count in (("images", len(ids)), ("categories", len(dataset.names))):
        if not count:
            message = f"{dataset.split.path} has no {what}."
            problems.append(Problem(f"no-{what}", str(dataset.split.path), 1, message, (), "error"))
    counts = np.bincount(objects.image, minlength=len(ids))
    cap = detections_per_image(federated=dataset.federation is not None)
    problems.add(
        "crowded-image",
        f"Images hold more objects than the default cap of {cap} detections.",
        np.flatnonzero(counts > cap),
        lambda at: f"image {ids[at]} ({counts[at]})",
    )
    if any(problem.kind == "bad-record" for problem in dataset.problems):
        return problems  # boxes are missing, so the counts would mislead
    notes = {
        "empty-image": (
            "Images have no boxes, and train as background.",
            [f"image {ids[at]}" for at in np.flatnonzero(counts == 0)],
        ),
        "unused-category": (
            "Categories have no boxes, and are left out of mean AP.",
            [dataset.names[at] for at in np.flatnonzero(dataset.instances == 0)],
        ),
        "difficult": (
            "Objects are marked difficult: they are learned, but not scored.",
            [dataset.describe(row) for row in np.flatnonzero(objects.difficult).tolist()],
        ),
        "foreign-path": (
            "File names are absolute or use backslashes; they are matched by their endings.",
            [
                name
                for name in dataset.files
                if dataset.split.format == "coco" and re.search(r"^/|\\", name)
            ],
        ),
    }
    for kind, (message, cases) in notes.items():
        problems.add(kind, message, cases, severity="note")
    return problems
