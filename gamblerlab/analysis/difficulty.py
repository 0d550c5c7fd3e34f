"""`difficulty`: how hard it is to localize each class of a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from gamblerlab.analysis.properties import class_measures, measure_clutter, with_sizes
from gamblerlab.columns import MEASURES
from gamblerlab.data.builders.classes import write_classes
from gamblerlab.data.dataset import Dataset
from gamblerlab.data.load import Data, load_dataset
from gamblerlab.data.locate import check_images
from gamblerlab.data.proposals import search_method
from gamblerlab.errors import InputError, unknown_name
from gamblerlab.evaluation.inputs import as_place
from gamblerlab.files import PathLike, Paths, as_paths, short_names
from gamblerlab.reporting.outputs import Output, Saveable


@dataclass(frozen=True)
class Difficulty:
    """One dataset's measures. `classes` has a row for each class that has boxes."""

    name: str
    data: Path
    split: str
    images: int
    classes: pd.DataFrame = field(repr=False)
    proposals: str | None  # the method behind clutter; values from different ones do not compare
    notes: tuple[str, ...]

    @property
    def mean(self) -> dict[str, float]:
        """Each measure's mean over the classes that have it, and the standard error of CPL's."""
        errors = self.classes["cpl_se"].dropna()
        error = float(np.sqrt((errors**2).sum()) / len(errors)) if len(errors) else np.nan
        return {name: float(self.classes[name].mean()) for name in MEASURES} | {"cpl_se": error}

    def write_subset(self, out: PathLike, *, overwrite: bool = False) -> None:
        """Write these classes, and the images that have them, as a COCO or LVIS file."""
        write_classes(self.data, self.split, self.classes["id"].tolist(), Path(out), overwrite)

    def to_json(self) -> dict[str, Any]:
        facts = {
            name: getattr(self, name) for name in ("name", "split", "images", "proposals", "notes")
        }
        return facts | {"mean": self.mean, "classes": self.classes.to_dict("records")}


class Difficulties(Saveable, list[Difficulty]):
    """One for each dataset."""

    @property
    def means(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"dataset": each.name, "classes": len(each.classes), **each.mean}
            | {"proposals": each.proposals}
            for each in self
        )

    @property
    def sentences(self) -> list[str]:
        said = []
        for each in self:
            method = [f"Clutter is by {each.proposals}."] if each.proposals else []
            said.append(
                " ".join(
                    [f"{each.name}: {each.images:,} images of {each.split}.", *method, *each.notes]
                )
            )
        if self.means["proposals"].nunique() > 1:
            said.append("Clutter from different proposal methods does not compare.")
        return said

    def outputs(self) -> list[Output]:
        from gamblerlab.plots.difficulty import distributions

        parts = [each.classes.assign(dataset=each.name) for each in self]
        classes = pd.concat(parts, ignore_index=True)
        return [Output("means", self.means), Output("distributions", classes, distributions)]


def difficulty(
    data: Data | Sequence[Data],
    *,
    split: str | None = None,
    proposals: Paths = (),
    clutter: bool = True,
    top: int | None = None,
    by: Literal["clutter", "cpl"] = "clutter",
    images: PathLike | None = None,
    seed: int = 0,
) -> Difficulties:
    """Measure one or more datasets; of a folder, the validation split unless `split` says.

    Clutter ranks the boxes in `proposals` (a COCO results file per dataset), or else boxes found
    in the images. `top` keeps that many classes: those of highest clutter, or of lowest CPL.
    """
    listed: Any = data if isinstance(data, list | tuple) else [data]
    paths = [as_place(each) or Path(f"dataset {at}") for at, each in enumerate(listed, 1)]
    files = as_paths(proposals)
    if files and len(files) != len(paths):
        raise InputError(f"Give one --proposals for each DATA, not {len(files)} for {len(paths)}.")
    if by not in ("clutter", "cpl"):
        raise unknown_name("measure", by, ("clutter", "cpl"))
    if top is not None and top < 1:
        raise InputError(f"--top must be at least 1, not {top}.")
    folder = None if images is None else Path(images)
    datasets = [
        with_sizes(load_dataset(each, split, default="val", images=images), folder)
        for each in listed
    ]
    results = Difficulties()
    for at, (path, name, dataset) in enumerate(
        zip(paths, short_names(paths), datasets, strict=True)
    ):
        if not dataset.instances.any():
            raise InputError(f"{dataset.split.path} has no boxes to measure.")
        table = class_measures(dataset, seed).assign(clutter=np.nan)
        table.insert(0, "name", dataset.names)
        table.insert(0, "id", dataset.category_ids)
        method, obstacle = None, None
        if clutter and not (obstacle := None if files else _obstacle(dataset, folder)):
            table["clutter"], method = measure_clutter(
                dataset, files[at] if files else None, folder
            )
        table = table[table["instances"] > 0]
        if top and table[by].isna().all():
            raise InputError(f"Cannot rank the classes of {path} by {by}. {obstacle or ''}".strip())
        if top:
            table = table.dropna(subset=by).sort_values(by, ascending=by == "cpl", kind="stable")[
                :top
            ]
        notes = (f"Clutter is left out. {obstacle}",) if obstacle else ()
        facts = name, path, dataset.split.name, len(dataset.files)
        results.append(Difficulty(*facts, table.reset_index(drop=True), method, notes))
    return results


def _obstacle(dataset: Dataset, folder: Path | None) -> str | None:
    """Why proposals cannot be computed, if they cannot."""
    sample = np.arange(len(dataset.files)) % max(1, len(dataset.files) // 50) == 0
    if folder is None and not check_images(dataset.select(sample))[0]:
        return "It needs the images (--images) or a proposals file (--proposals)."
    try:
        search_method()
    except InputError as error:
        return str(error)
    return None
