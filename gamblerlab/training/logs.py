"""A run's logs: `metrics.jsonl`, `validation.jsonl` and the TensorBoard curves of both."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from gamblerlab.files import write_bytes
from gamblerlab.runs.folder import RunFolder
from gamblerlab.training.curves import Curves

Line = dict[str, Any]


class RunLog:
    """Opens where a checkpoint left off: later lines are dropped, as they will be written again.

    Without a `run` it writes nothing, as on every process but the main one.
    """

    def __init__(self, run: RunFolder | None, updates: int, last_validation: int) -> None:
        self._files: dict[str, BinaryIO] = {}
        if run is None:
            return
        self._curves = Curves(run.curves)
        self._files["metrics"] = self._reopen(run.metrics, lambda line: line["update"] <= updates)
        self._files["validations"] = self._reopen(
            run.validations, lambda line: line["step"] <= last_validation
        )

    def _reopen(self, path: Path, keep: Callable[[Line], bool]) -> BinaryIO:
        kept = [(text, line) for text, line in _whole_lines(path) if keep(line)]
        write_bytes(path, b"".join(text + b"\n" for text, _ in kept))
        for _, line in kept:
            self._draw(line)
        return path.open("ab")

    def _draw(self, line: Line) -> None:
        group = line.get("phase", "validation")
        scalars = {
            f"{group}/{name}": each for name, each in line.items() if isinstance(each, float)
        }
        self._curves.add(line["step"], scalars)

    def _append(self, name: str, line: Line) -> None:
        if file := self._files.get(name):
            file.write(msgspec.json.encode(line) + b"\n")
            file.flush()
            self._draw(line)
            self._curves.flush()

    def log_update(self, line: Line) -> None:
        self._append("metrics", line)

    def log_validation(self, line: Line) -> None:
        self._append("validations", line)

    def sync(self) -> None:
        """Put the lines on disk, so that no checkpoint is ever ahead of them."""
        for file in self._files.values():
            os.fsync(file.fileno())

    def close(self) -> None:
        if self._files:
            self._curves.close()
        for file in self._files.values():
            file.close()


def _whole_lines(path: Path) -> Iterator[tuple[bytes, Line]]:
    """A kill cuts the last line short, and a machine that fails may leave zeros in any."""
    for text in path.read_bytes().split(b"\n")[:-1] if path.exists() else ():
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            yield text, msgspec.json.decode(text, type=Line)
