"""What a result saves: tables, the figures drawn from them, and texts."""

import html
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gamblerlab.errors import InputError, unknown_name
from gamblerlab.files import PathLike, claim_file, write_bytes
from gamblerlab.tables import Table, as_frame, write_csv

if TYPE_CHECKING:
    import pandas as pd

SHOWN_ROWS = 30
FORMATS = ("png", "pdf", "svg")


@dataclass(frozen=True)
class Output:
    """A `table` as NAME.csv, with what `draw` makes of it beside it; or a `text` as NAME."""

    name: str
    table: "Table | None" = None
    draw: Callable[[Any], Any] | None = None  # from the table to a figure, or to axes
    text: str = ""

    def files(self, format: str = "png") -> list[str]:
        if self.table is None:
            return [self.name]
        return [f"{self.name}.csv", f"{self.name}.{format}"] if self.draw else [f"{self.name}.csv"]

    def figure(self) -> Any:
        assert self.draw is not None
        return self.draw(self.table).get_figure(root=True)

    def write(self, folder: Path, format: str = "png") -> None:
        if self.table is None:
            write_bytes(folder / self.name, self.text.encode())
            return
        write_csv(folder / self.files()[0], self.table)
        if self.draw:
            from gamblerlab.plots.style import save_figure

            save_figure(self.figure(), folder / self.files(format)[1])


def check_format(format: str) -> None:
    if format not in FORMATS:
        raise unknown_name("format", format, FORMATS)


def claim_folder(folder: Path, files: Iterable[str], *, overwrite: bool) -> None:
    """Check that none of these files is in the way."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    for name in files:
        claim_file(folder / name, overwrite=overwrite)


class Saveable:
    """A result with sentences, tables and figures. As a dataclass it needs `repr=False`."""

    @property
    def sentences(self) -> list[str]:
        """What it found, the main thing first."""
        return []

    def outputs(self) -> list[Output]:
        raise NotImplementedError

    def drawings(self) -> list[Output]:
        return [each for each in self.outputs() if each.draw]

    def tables(self) -> "dict[str, pd.DataFrame]":
        """Each of its tables, by name."""
        return {
            each.name: as_frame(each.table) for each in self.outputs() if each.table is not None
        }

    def figures(self) -> dict[str, Any]:
        """Each of its matplotlib figures, by name."""
        return {each.name: each.figure() for each in self.drawings()}

    def plot(self, name: str | None = None) -> Any:
        """Its first figure, or the one of that name."""
        drawings = {each.name: each for each in self.drawings()}
        if name is not None and name not in drawings:
            raise unknown_name("figure", name, drawings)
        return drawings[name or next(iter(drawings))].figure()

    def __repr__(self) -> str:
        return f"<{': '.join([type(self).__name__, *self.sentences[:1]])}>"

    def _repr_html_(self) -> str:
        said = [f"<p>{html.escape(each)}</p>" for each in self.sentences]
        tables = []
        for at, (name, table) in enumerate(self.tables().items()):
            body = table.round(2).to_html(index=False, max_rows=SHOWN_ROWS, na_rep="-")
            start = "<details open>" if at == 0 else "<details>"
            tables.append(f"{start}<summary>{html.escape(name)}</summary>{body}</details>")
        # Jupyter would read dollar signs in users' names as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(said + tables)}</div>'

    def save(self, folder: PathLike, *, overwrite: bool = False, format: str = "png") -> list[Path]:
        """Write its tables and figures into `folder`, as the command's `--out` does."""
        check_format(format)
        folder, outputs = Path(folder), self.outputs()
        files = [name for each in outputs for name in each.files(format)]
        claim_folder(folder, files, overwrite=overwrite)
        for each in outputs:
            each.write(folder, format)
        return [folder / name for name in files]
