"""A dataset opened for editing: arrays to decide with, and its records as raw bytes to copy."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw

from gamblerlab.data.coco import Document, open_document, read_document, to_dataset
from gamblerlab.data.dataset import Dataset, Origin
from gamblerlab.data.export import image_root, to_coco
from gamblerlab.data.layouts import choose_split, find_splits
from gamblerlab.data.load import checked, read_split, require_sound
from gamblerlab.data.locate import image_folders
from gamblerlab.data.paths import as_named
from gamblerlab.errors import InputError
from gamblerlab.files import PathLike, claim_file, decode_json

Sections = dict[str, list[Raw] | dict[str, Raw] | str | int | float | bool | None]


@dataclass(frozen=True)
class Source:
    dataset: Dataset
    document: Document
    sections: dict[str, Any]  # the file's top level, each record of a list still unparsed


def beside(out: PathLike, ending: str) -> Path:
    """`noisy.json` with the ending `changes.csv` is `noisy.changes.csv`."""
    out = Path(out)
    return out.with_name(f"{out.name.removesuffix('.gz').removesuffix('.json')}.{ending}")


def open_source(
    data: PathLike,
    split: str | None,
    outputs: list[Path],
    overwrite: bool,
    images: PathLike | None = None,
) -> Source:
    """Read `data`, having first made sure that writing `outputs` would destroy nothing."""
    data = as_named(Path(data))
    splits = find_splits(data)
    folder = Path(images).resolve() if images else None
    chosen = replace(choose_split(splits, split, "train"), images=folder)
    inputs = [path for each in splits for path in (each.labels, *each.members)]
    for path in outputs:
        claim_file(path, overwrite=overwrite, inputs=inputs)
    if not outputs[0].name.lower().endswith((".json", ".json.gz")):
        raise InputError(f"--out must name a .json or .json.gz file, not {outputs[0]}.")

    if chosen.format == "coco":
        document, content = open_document(chosen)
        dataset = require_sound(checked(to_dataset(chosen, document)))
        folders = image_folders(dataset)
    else:
        native = require_sound(read_split(chosen, splits))
        content = memoryview(msgspec.json.encode(to_coco(native)))
        document = read_document(chosen, content)
        folders = [image_root(native)]
        dataset = to_dataset(chosen, document)
    if folder and chosen.format != "yolo":  # whose images have been found already
        folders = [folder]
    origin = dataset.origin or Origin(str(data), chosen.name)
    origin = replace(origin, image_folders=tuple(map(str, folders)))
    sections = decode_json(chosen.labels, content, Sections, "a COCO or LVIS annotation file")
    return Source(replace(dataset, origin=origin), document, sections)
