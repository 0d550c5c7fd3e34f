"""What a result saves: tables, the figures drawn from them, and texts."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gamblerlab.errors import InputError
from gamblerlab.files import PathLike, claim_file, write_bytes
from gamblerlab.tables import Table, write_csv


@dataclass(frozen=True)
class Output:
    """A `table` as NAME.csv, with what `draw` makes of it as NAME.png; or a `text` as NAME."""

    name: str
    table: "Table | None" = None
    draw: Callable[[Any], Any] | None = None  # from the table to a figure, or to axes
    text: str = ""

    @property
    def files(self) -> list[str]:
        if self.table is None:
            return [self.name]
        return [f"{self.name}.csv", f"{self.name}.png"] if self.draw else [f"{self.name}.csv"]

    def figure(self) -> Any:
        assert self.draw is not None
        return self.draw(self.table).get_figure(root=True)

    def write(self, folder: Path) -> None:
        if self.table is None:
            write_bytes(folder / self.name, self.text.encode())
            return
        write_csv(folder / self.files[0], self.table)
        if self.draw:
            from gamblerlab.plots.style import save_figure

            save_figure(self.figure(), folder / self.files[1])


def claim_folder(folder: Path, files: Iterable[str], *, overwrite: bool) -> None:
    """Check that none of these files is in the way."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    for name in files:
        claim_file(folder / name, overwrite=overwrite)


class Saveable:
    """A result with tables and figures."""

    def outputs(self) -> list[Output]:
        raise NotImplementedError

    def figures(self) -> dict[str, Any]:
        """Each matplotlib figure that `save` writes, by name."""
        return {each.name: each.figure() for each in self.outputs() if each.draw}

    def save(self, folder: PathLike, *, overwrite: bool = False) -> list[Path]:
        """Write its tables and figures into `folder`, as the command's `--out` does."""
        folder, outputs = Path(folder), self.outputs()
        files = [name for each in outputs for name in each.files]
        claim_folder(folder, files, overwrite=overwrite)
        for each in outputs:
            each.write(folder)
        return [folder / name for name in files]
