"""`fix-labels`: a copy of a dataset with accepted findings applied."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gamblerlab.analysis.label_errors.keys import KINDS, labels_key
from gamblerlab.columns import SIDES
from gamblerlab.data.builders.source import Source, beside, open_source
from gamblerlab.data.builders.writer import Edit, new_objects, write_dataset
from gamblerlab.data.dataset import Dataset, Floats, Ints, xywh_to_xyxy
from gamblerlab.data.layouts import find_splits
from gamblerlab.data.load import load_dataset
from gamblerlab.errors import InputError
from gamblerlab.files import PathLike, claim_file, map_json
from gamblerlab.reporting.outputs import Output, Saveable
from gamblerlab.tables import write_csv

_YES = ("yes", "y", "true", "1", "x", "accept", "accepted", "ok")
_NO = ("no", "n", "false", "0", "reject", "rejected")
_NEEDED = (
    "accept",
    "kind",
    "probability",
    "image",
    "row",
    "new_category_id",
    "new_name",
    "split",
    "labels",
)


@dataclass(frozen=True, repr=False)
class Fixes(Saveable):
    """`changes` are the findings that were applied."""

    changes: pd.DataFrame
    findings: int

    @property
    def sentences(self) -> list[str]:
        counts = ", ".join(
            f"{count:,} {kind}" for kind, count in self.changes["kind"].value_counts().items()
        )
        return [f"Applied {len(self.changes):,} of {self.findings:,} findings: {counts}."]

    def outputs(self) -> list[Output]:
        return [Output("changes", self.changes)]


def fix_labels(
    data: PathLike,
    findings: PathLike,
    out: PathLike,
    *,
    min_probability: float | None = None,
    images: PathLike | None = None,
    overwrite: bool = False,
) -> Fixes:
    """Write `data` to `out` with the findings whose `accept` is yes, and a log of them beside it.

    With `min_probability`, undecided findings that are at least so likely are applied too.
    """
    path, log = Path(findings), beside(out, "changes.csv")
    if not 0 <= (min_probability or 0) <= 1:
        raise InputError(f"--min-probability must be from 0 to 1, not {min_probability:g}.")
    table = _read(path)
    chosen = _chosen(path, table, min_probability)
    splits = [each.name for each in find_splits(Path(data))]
    split = chosen["split"].iloc[0] if len(splits) > 1 else None
    if (split and split not in splits) or set(chosen["labels"]) != {
        labels_key(load_dataset(data, split, images=images))
    }:
        raise InputError(
            f"{path} was made for other labels than those of {data}, or they have changed since. "
            "Run find-label-errors on these."
        )
    claim_file(log, overwrite=overwrite, inputs=[path])
    source = open_source(data, split, [Path(out), log], overwrite, images)
    write_dataset(source, _edit(path, source, chosen), Path(out))
    changes = chosen.drop(columns=["accept", "labels", "split"])
    write_csv(log, changes)
    return Fixes(changes, len(table))


def _read(path: Path) -> pd.DataFrame:
    """Only numbers and our own words are needed, so the encoding of names does not matter."""
    content = bytes(map_json(path))
    delimiter = max(",;\t", key=lambda each: content.partition(b"\n")[0].count(each.encode()))
    try:
        table = pd.read_csv(
            io.BytesIO(content),
            sep=delimiter,
            dtype=str,
            keep_default_na=False,
            encoding_errors="replace",
        )
    except ValueError as error:
        raise InputError(f"{path} is not a CSV table: {str(error).strip()}.") from error
    table = table.rename(columns=lambda name: name.strip().lower()).map(str.strip)
    if lacking := [
        name for name in (*_NEEDED, *(f"new_{side}" for side in SIDES)) if name not in table
    ]:
        raise InputError(f"{path} is not a table of findings: it has no column {lacking[0]}.")
    return table[(table != "").any(axis=1)]


def _numbers(path: Path, cells: "pd.Series[str]", end: float = np.inf) -> Floats:
    """A spreadsheet may have written decimal commas."""
    values = pd.to_numeric(cells.str.replace(",", "."), errors="coerce")
    if len(bad := cells[~(values.abs() < end)]):
        raise InputError(
            f"{path}, line {bad.index[0] + 2}: {cells.name} cannot be {bad.iloc[0]!r}."
        )
    return values.to_numpy(np.float64)


def _chosen(path: Path, table: pd.DataFrame, least: float | None) -> pd.DataFrame:
    said = table["accept"].str.lower()
    for column, words, allowed in (
        ("accept", said, (*_YES, *_NO, "")),
        ("kind", table["kind"], KINDS),
    ):
        if len(odd := words[~words.isin(allowed)]):
            raise InputError(
                f"{path}, line {odd.index[0] + 2}: {column} cannot be {odd.iloc[0]!r}."
            )
    take = said.isin(_YES)
    if least is not None:
        take |= (said == "") & (_numbers(path, table["probability"], 1.001) >= least)
    if not take.any():
        raise InputError(
            f"No finding in {path} is accepted. Write yes in its accept column, save the review "
            "page's decisions, or pass a --min-probability that some reach."
        )
    return table[take].drop_duplicates()


def _classes(path: Path, dataset: Dataset, rows: pd.DataFrame) -> Ints:
    """A reviewer may have changed the suggested name, or its id, but they must not disagree."""
    ids = _numbers(path, rows["new_category_id"]).astype(np.int64)
    at = np.searchsorted(dataset.category_ids, ids).clip(max=len(dataset.names) - 1)
    for line, name, id_, own in zip(rows.index, rows["new_name"], ids, at, strict=True):
        if dataset.category_ids[own] != id_ or (
            name in dataset.names and name != dataset.names[own]
        ):
            raise InputError(
                f"{path}, line {line + 2}: the dataset has no class {name!r} with id {id_}."
            )
    return at


def _edit(path: Path, source: Source, chosen: pd.DataFrame) -> Edit:
    dataset, objects = source.dataset, source.dataset.objects

    def of(*kinds: str) -> pd.DataFrame:
        return chosen[chosen["kind"].isin(kinds)]

    def rows(table: pd.DataFrame) -> Ints:
        return _numbers(path, table["row"], len(objects)).astype(np.int64)

    def boxes(table: pd.DataFrame) -> Floats:
        return np.column_stack([_numbers(path, table[f"new_{side}"]) for side in SIDES])

    keep, category = np.ones(len(objects), bool), objects.category.copy()
    keep[rows(of("spurious", "repeated"))] = False
    category[rows(of("mislabelled"))] = _classes(path, dataset, of("mislabelled"))
    patches: dict[int, dict[str, Any]] = {}
    for row, box in zip(rows(of("loose")).tolist(), boxes(of("loose")).tolist(), strict=True):
        follows = np.isclose(objects.area[row], objects.box_area[row], rtol=1e-3)  # unlike a mask's
        patches[row] = {"bbox": box} | ({"area": round(box[2] * box[3], 4)} if follows else {})
    missing = of("missing")
    image = _numbers(path, missing["image"], len(dataset.files)).astype(np.int64)
    added = new_objects(
        source, image, _classes(path, dataset, missing), xywh_to_xyxy(boxes(missing))
    )
    found_by = chosen["found_by"].iloc[0] if "found_by" in chosen else "a detector"
    step = {"command": "fix-labels", "fixes": len(chosen), "found_by": found_by}
    return Edit(step, keep_objects=keep, category=category, patches=patches, added=added)
