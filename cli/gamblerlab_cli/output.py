"""What commands print: results on stdout, and everything else on stderr."""

import logging
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import typer

import gamblerlab
from gamblerlab.errors import Interrupted

Cell = str | int | float | None
AGAIN = "Stopped. Run the same command again to continue."


def _harmless(text: str) -> str:
    """Names come from users' files, and must not steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def say(text: str = "") -> None:
    print(_harmless(text))


def complain(text: str) -> None:
    print(_harmless(text), file=sys.stderr)


@contextmanager
def explaining_stops(advice: str = "") -> Iterator[None]:
    """Turn a stop by signal into one line, and the exit code that shells expect."""
    try:
        yield
    except Interrupted as stop:
        complain(advice or str(stop))
        raise typer.Exit(128 + stop.signal) from None


@contextmanager
def withholding(json: bool) -> Iterator[None]:
    """Say that the verdict is withheld, and why, in the form that was asked for."""
    try:
        yield
    except gamblerlab.WithheldError as error:
        if json:
            print_json({"verdict": "withheld", "outcome": "withheld", "reason": str(error)})
        complain(f"The verdict is withheld. {error}")
        raise typer.Exit(1) from None


class StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        complain(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def print_json(value: Any) -> None:
    import msgspec

    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n")


def _show(cell: Cell) -> str:
    if isinstance(cell, str):
        return _harmless(cell).replace("\n", " ")
    if cell is None or cell != cell:
        return "-"
    return f"{cell:.2f}" if isinstance(cell, float) else f"{cell:,}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[Cell]], left: int = 1) -> None:
    """Aligned columns, the first `left` of them to the left. Nothing is cut to fit a window."""
    from rich.cells import cell_len

    lines = [[_show(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = [cell + gaps[at] if at < left else gaps[at] + cell for at, cell in enumerate(line)]
        print("  ".join(cells).rstrip())
    print()
