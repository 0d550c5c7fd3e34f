"""`study.json`: which runs make up a study."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from gamblerlab.files import convert, read_json, write_json
from gamblerlab.runs import formats
from gamblerlab.runs.resolve import Flat
from gamblerlab.runs.sources import Sources
from gamblerlab.studies.design import Design, Value

NAME = "study.json"


@dataclass(frozen=True)
class Cell:
    """One arm at one value of the sweep with one seed. Cells that are alike share a run."""

    arm: str
    value: Value | None
    seed: int
    run: str  # a folder's name under `runs`
    steps: int | None = None  # as planned; the run may have been lengthened since


@dataclass(frozen=True)
class Manifest:
    design: Design  # with the command line's settings and seeds in it
    presets: dict[str, Flat]  # as they were when the study first used them
    sources: Sources
    cells: list[Cell]
    failures: dict[str, str]  # by run

    def save(self, folder: Path) -> None:
        content = {"format_version": formats.STUDY.version} | msgspec.to_builtins(self)
        write_json(folder / NAME, content, indent=2)


def is_study(folder: Path) -> bool:
    return (folder / NAME).is_file()


def read_manifest(folder: Path) -> Manifest:
    path, expected = folder / NAME, "a gamblerlab study"
    stored = read_json(path, dict[str, Any], expected)
    stored = formats.STUDY.upgrade(path, stored.get("format_version"), stored)
    return convert(path, stored, Manifest, expected)
