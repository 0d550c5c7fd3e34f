"""`make-noisy-dataset`: wrong labels, or loose, missing or surplus boxes, at a chosen rate."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from gamblerlab.data.builders.damage import moved_sides, placed_anywhere
from gamblerlab.data.builders.source import Source, beside, open_source
from gamblerlab.data.builders.writer import Edit, new_objects, write_dataset
from gamblerlab.data.coco import box_column
from gamblerlab.data.dataset import Dataset, Flags, Ints, xyxy_to_xywh
from gamblerlab.errors import InputError, unknown_name
from gamblerlab.files import PathLike
from gamblerlab.tables import as_frame, write_csv

if TYPE_CHECKING:
    import pandas as pd

Kind = Literal["frequency", "uniform", "jitter", "drop", "spurious", "repeated"]
Columns = dict[str, Any]
REPEAT_SHIFT = 0.05  # the most that a repeated box's sides move, as a share of it


@dataclass(frozen=True)
class Noise:
    rate: float  # asked for, in points
    eligible: int  # boxes other than crowds
    drawn: int  # boxes picked for noise; a picked label may draw itself
    changed: int
    table: Columns = field(repr=False)

    @property
    def share(self) -> float:
        """The share of eligible boxes that really changed, in points."""
        return 100 * self.changed / self.eligible

    @property
    def changes(self) -> "pd.DataFrame":
        """A row per changed box. `row` is its position among the input's annotations."""
        return as_frame(self.table)


def make_noisy_dataset(
    data: PathLike,
    out: PathLike,
    *,
    rate: float,
    kind: Kind = "frequency",
    jitter: float = 0.2,
    seed: int = 0,
    split: str | None = None,
    images: PathLike | None = None,
    overwrite: bool = False,
) -> Noise:
    """Pick each box with probability `rate`, and write the result and a table of the changes.

    A picked box has its label redrawn from the class frequencies (the thesis's noise) or
    uniformly, has each side moved by up to `jitter` times its size, is dropped, gets a spurious
    twin anywhere in its image, or is repeated nearly in place. With one seed, the changes
    at a lower rate are among those at a higher one.
    """
    if kind not in get_args(Kind):
        raise unknown_name("kind of noise", kind, get_args(Kind))
    if not 0 <= rate <= 1:
        raise InputError(f"--rate is a probability from 0 to 1, such as 0.2, not {rate:g}.")
    if not 0 < jitter < 0.5:
        raise InputError(f"--jitter must be above 0 and below 0.5, not {jitter:g}.")
    table_file = beside(out, "changes.csv")
    source = open_source(data, split, [Path(out), table_file], overwrite, images)
    dataset, eligible = source.dataset, ~source.dataset.objects.crowd
    if not eligible.any():
        raise InputError(f"{dataset.split.path} has no boxes to change.")

    # Every box draws its lot and its fate whatever the rate, which is what nests the changes. The
    # depth keeps a second round with the same seed from picking the same boxes.
    random = np.random.default_rng([seed, len(dataset.history)])
    drawn = (random.random(len(eligible)) < rate) & eligible
    edit = Edit({"command": "make-noisy-dataset", "kind": kind, "rate": rate, "seed": seed})
    if kind == "drop":
        rows = np.flatnonzero(drawn)
        edit, details = replace(edit, keep_objects=~drawn), _box_columns(source, rows)
    elif kind == "jitter":
        edit, rows, details = _jitter(source, edit, drawn, jitter, random)
    elif kind in ("spurious", "repeated"):
        edit, rows, details = _add(source, edit, drawn, kind, random)
    else:
        edit, rows, details = _relabel(dataset, edit, drawn, kind, random)

    records = source.document.annotations or []
    picked = [records[row] for row in rows.tolist()]
    table = {
        "row": rows,
        "annotation_id": [record.id for record in picked],
        "image_id": [record.image_id for record in picked],
        **_class_columns(dataset, dataset.objects.category[rows], ""),
        **details,
    }
    write_dataset(source, edit, Path(out))
    write_csv(table_file, table)
    return Noise(100 * rate, int(eligible.sum()), int(drawn.sum()), len(rows), table)


def _class_columns(dataset: Dataset, category: Ints, prefix: str) -> Columns:
    return {
        f"{prefix}category_id": dataset.category_ids[category],
        f"{prefix}name": np.array(dataset.names, object)[category],
    }


def _box_columns(source: Source, rows: Ints) -> Columns:
    records = source.document.annotations or []
    boxes = box_column([records[row] for row in rows.tolist()])
    boxes[np.isinf(boxes).any(axis=1)] = 0
    return dict(zip(("x", "y", "width", "height"), boxes.T, strict=True))


def _relabel(
    dataset: Dataset, edit: Edit, drawn: Flags, kind: Kind, random: np.random.Generator
) -> tuple[Edit, Ints, Columns]:
    old = dataset.objects.category
    # A class with no box, such as Roboflow's parent category, is not a label that anyone gave.
    pool = old[~dataset.objects.crowd] if kind == "frequency" else np.flatnonzero(dataset.instances)
    new = np.where(drawn, random.choice(pool, len(old)), old)
    rows = np.flatnonzero(new != old)
    return replace(edit, category=new), rows, _class_columns(dataset, new[rows], "new_")


def _add(
    source: Source, edit: Edit, drawn: Flags, kind: Kind, random: np.random.Generator
) -> tuple[Edit, Ints, Columns]:
    dataset, fate = source.dataset, random.random((len(drawn), 4))
    rows = np.flatnonzero(drawn & (dataset.objects.box_area > 0))
    if kind == "spurious":
        boxes = placed_anywhere(dataset, rows, fate[rows, :2])
    else:
        boxes = moved_sides(dataset, rows, REPEAT_SHIFT * (2 * fate[rows] - 1))
    added = new_objects(source, dataset.objects.image[rows], dataset.objects.category[rows], boxes)
    sides = zip(("x", "y", "width", "height"), xyxy_to_xywh(added.boxes).round(2).T, strict=True)
    details = {"new_annotation_id": added.id} | {f"new_{side}": values for side, values in sides}
    return replace(edit, added=added), rows, details


def _jitter(
    source: Source, edit: Edit, drawn: Flags, amount: float, random: np.random.Generator
) -> tuple[Edit, Ints, Columns]:
    dataset, rows = source.dataset, np.flatnonzero(drawn)
    shifts = random.uniform(-amount, amount, (len(drawn), 4))[rows]
    old = dataset.objects[rows]
    new = xyxy_to_xywh(moved_sides(dataset, rows, shifts).round(2)).round(2)
    changed = (new[:, 2:] > 0).all(axis=1) & (abs(new - xyxy_to_xywh(old.boxes)) > 1e-6).any(axis=1)
    rows, old, new = rows[changed], old[changed], new[changed]

    # An area that is the box's follows the box. A mask's stays with the mask.
    follows = np.isclose(old.area, old.box_area, rtol=1e-3).tolist()
    areas = (new[:, 2] * new[:, 3]).round(4).tolist()
    patches = {
        row: {"bbox": box, "area": area} if own else {"bbox": box}
        for row, box, area, own in zip(rows.tolist(), new.tolist(), areas, follows, strict=True)
    }
    details = _box_columns(source, rows)
    details |= {f"new_{side}": values for side, values in zip(details, new.T, strict=True)}
    return replace(edit, step=edit.step | {"jitter": amount}, patches=patches), rows, details
