"""Saving figures beside the tables that they were drawn from."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gamblerlab.tables import Table


def claim_folder(
    folder: Path, names: Iterable[str], overwrite: bool, suffixes: Iterable[str] = ("csv", "png")
) -> None:
    """Check that none of these figures and tables is in the way."""
    from gamblerlab.errors import InputError
    from gamblerlab.files import claim_file

    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    for name in names:
        for suffix in suffixes:
            claim_file(folder / f"{name}.{suffix}", overwrite=overwrite)


def save_drawings(folder: Path, drawings: "Mapping[str, tuple[Any, Table]]") -> None:
    """Each drawing is a function from a table to axes or to a figure, and its table."""
    from gamblerlab.plots.style import save_figure
    from gamblerlab.tables import write_csv

    for name, (draw, table) in drawings.items():
        write_csv(folder / f"{name}.csv", table)
        save_figure(draw(table), folder / f"{name}.png")
