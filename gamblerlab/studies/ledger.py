"""`study.json`: which runs make up a study."""

from dataclasses import dataclass
from pathlib import Path

from gamblerlab.files import write_json
from gamblerlab.runs.folder import read_versioned
from gamblerlab.runs.sources import Sources
from gamblerlab.studies.design import Design
from gamblerlab.studies.planning import Cell

NAME = "study.json"


@dataclass(frozen=True)
class Ledger:
    format_version: int
    design: Design  # with the command line's settings and seeds in it
    sources: Sources
    cells: list[Cell]
    failures: dict[str, str]  # by run

    def save(self, folder: Path) -> None:
        write_json(folder / NAME, self, indent=2)


def read_ledger(folder: Path) -> Ledger:
    return read_versioned(folder / NAME, Ledger, "a gamblerlab study")
