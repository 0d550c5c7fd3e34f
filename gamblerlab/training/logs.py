"""A run's logs: `metrics.jsonl`, `validation.jsonl` and the TensorBoard curves of both."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
from tensorboard.summary import Writer

from gamblerlab.files import write_bytes
from gamblerlab.runs.folder import RunFolder

Line = dict[str, Any]


class RunLog:
    """Opens where a checkpoint left off: later lines are dropped, as they will be written again.

    Without a `run` it writes nothing, as on every process but the main one.
    """

    def __init__(self, run: RunFolder | None, updates: int, last_validation: int) -> None:
        self._files: dict[str, BinaryIO] = {}
        if run is None:
            return
        for file in run.curves.glob("events.out.tfevents.*"):
            file.unlink()
        self._curves = Writer(str(run.curves))
        self._files["metrics"] = self._reopen(run.metrics, lambda line: line["update"] <= updates)
        self._files["validations"] = self._reopen(
            run.validations, lambda line: line["step"] <= last_validation
        )

    def _reopen(self, path: Path, keep: Callable[[Line], bool]) -> BinaryIO:
        # What follows the last newline is a line that a kill cut short.
        texts = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        kept = [(text, line) for text in texts if keep(line := msgspec.json.decode(text))]
        write_bytes(path, b"".join(text + b"\n" for text, _ in kept))
        for _, line in kept:
            self._draw(line)
        return path.open("ab")

    def _draw(self, line: Line) -> None:
        for name, value in line.items():
            if isinstance(value, float):
                self._curves.add_scalar(
                    f"{line.get('phase', 'validation')}/{name}", value, line["step"]
                )

    def _append(self, name: str, line: Line) -> None:
        if file := self._files.get(name):
            file.write(msgspec.json.encode(line) + b"\n")
            file.flush()
            self._draw(line)

    def log_update(self, line: Line) -> None:
        self._append("metrics", line)

    def log_validation(self, line: Line) -> None:
        self._append("validations", line)

    def sync(self) -> None:
        """Put the lines on disk, so that no checkpoint is ever ahead of them."""
        for file in self._files.values():
            os.fsync(file.fileno())
        self._curves.flush()

    def close(self) -> None:
        for each in (self._curves, *self._files.values()) if self._files else ():
            each.close()
