"""A labelled dataset as flat arrays: `N` images, `K` classes and `M` true boxes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from gamblerlab.data.problems import Problem

if TYPE_CHECKING:
    from gamblerlab.data.masks import Masks

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
ImageId = int | str
Role = Literal["train", "val", "test"]


@dataclass(frozen=True)
class Split:
    """Where one part of a dataset lies on disk.

    `labels` is the JSON file, the folder of XML files, or YOLO's class list. `members` say which
    images belong: VOC's split list, or YOLO's image folders and list files.
    """

    name: str
    role: Role | None
    format: Literal["coco", "voc", "yolo", "images"]
    labels: Path
    members: tuple[Path, ...] = ()
    images: Path | None = None  # where the user says that the images lie

    @property
    def path(self) -> Path:
        """The path that messages name."""
        return self.members[0] if self.members else self.labels


@dataclass(frozen=True)
class Rows:
    """Arrays of one length that are indexed together."""

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def __getitem__(self, rows: Any) -> Self:
        columns = (getattr(self, each.name) for each in fields(self))
        return type(self)(*(None if column is None else column[rows] for column in columns))


@dataclass(frozen=True)
class Objects(Rows):
    """The true boxes, in file order."""

    image: Ints  # position in the dataset's images
    category: Ints  # position in the dataset's categories
    boxes: Floats  # (M, 4), xyxy pixels
    box_area: Floats  # width times height as recorded, which xyxy would round differently
    area: Floats  # decides small, medium or large; the mask's area where there is one
    crowd: Flags  # a region of many objects: neither learned nor scored
    difficult: Flags  # VOC's flag: learned, but not scored
    id: NDArray[np.object_]  # the annotation's own, or its number from 1 where the format has none


@dataclass(frozen=True)
class Federation:
    """LVIS's record of what was checked. Pairs are `(P, 2)` positions of image and category."""

    negative: Ints
    not_exhaustive: Ints
    frequency: list[str]  # per category: "r", "c" or "f"
    unlisted: Flags  # per image: it lacks one of the two lists


@dataclass(frozen=True)
class Origin:
    """The dataset that a file written by gamblerlab descends from."""

    data: str
    split: str
    image_folders: tuple[str, ...] = ()


@dataclass(frozen=True)
class Dataset:
    split: Split
    image_ids: list[ImageId]
    files: list[str]  # as recorded; `find_images` turns them into paths
    sizes: Ints  # (N, 2) width and height, 0 where unrecorded
    category_ids: Ints  # ascending
    names: list[str]
    objects: Objects
    federation: Federation | None = None
    origin: Origin | None = None
    history: tuple[dict[str, Any], ...] = ()  # the builders that led here from the origin
    problems: tuple[Problem, ...] = ()
    orphans: int = 0  # annotations left out for naming no listed image or category
    # The COCO dict that it was made from, if any. A file is read again for its masks.
    document: Mapping[str, Any] | None = field(default=None, repr=False, compare=False)

    @cached_property
    def masks(self) -> "Masks":
        """A mask for each true box, read when first asked for."""
        from gamblerlab.data.masks import read_true_masks

        return read_true_masks(self)

    @cached_property
    def instances(self) -> Ints:
        """Boxes per class, crowds aside."""
        return np.bincount(self.objects.category[~self.objects.crowd], minlength=len(self.names))

    @cached_property
    def cells(self) -> tuple[Ints, Ints, Ints]:
        """Image, category and count of boxes, crowds aside, for each pair that has any."""
        objects, classes = self.objects, len(self.names)
        pairs = (objects.image * classes + objects.category)[~objects.crowd]
        cell, count = np.unique(pairs, return_counts=True)
        return cell // classes, cell % classes, count

    def describe(self, row: int) -> str:
        """Name one box well enough to find it in the file."""
        x0, y0, x1, y1 = self.objects.boxes[row]
        box = ", ".join(f"{value:g}" for value in (x0, y0, x1 - x0, y1 - y0))
        name = self.names[self.objects.category[row]]
        return f"{name} [{box}] in image {self.image_ids[self.objects.image[row]]}"

    def select(self, keep: Flags) -> "Dataset":
        """The same dataset with only the images marked in `keep`."""
        position = np.cumsum(keep) - 1
        kept = np.flatnonzero(keep).tolist()
        objects = self.objects[keep[self.objects.image]]

        def pairs(old: Ints) -> Ints:
            old = old[keep[old[:, 0]]]
            return np.column_stack([position[old[:, 0]], old[:, 1]])

        federation = self.federation and Federation(
            pairs(self.federation.negative),
            pairs(self.federation.not_exhaustive),
            self.federation.frequency,
            self.federation.unlisted[keep],
        )
        return replace(
            self,
            image_ids=[self.image_ids[index] for index in kept],
            files=[self.files[index] for index in kept],
            sizes=self.sizes[keep],
            objects=replace(objects, image=position[objects.image]),
            federation=federation,
        )


def plain_objects(rows: list[tuple[int, int, float, float, float, float, bool]]) -> Objects:
    """Objects without masks, from rows of image, category, x0, y0, x1, y1 and difficult."""
    table = np.array(rows, dtype=np.float64).reshape(-1, 7)
    image, category = table[:, :2].T.astype(np.int64, order="C")
    boxes = np.ascontiguousarray(table[:, 2:6])
    area = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    crowd, ids = np.zeros(len(table), bool), np.arange(1, len(table) + 1).astype(object)
    return Objects(image, category, boxes, area, area, crowd, table[:, 6] > 0, ids)


def xywh_to_xyxy(boxes: Floats) -> Floats:
    corners = boxes.copy()
    corners[:, 2:] += corners[:, :2]
    return corners


def xyxy_to_xywh(boxes: Floats) -> Floats:
    sides = boxes.copy()
    sides[:, 2:] -= sides[:, :2]
    return sides
