"""A run folder: what is in it, and the data that it was made from."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from gamblerlab.errors import InputError
from gamblerlab.files import T, read_json, write_bytes, write_json
from gamblerlab.runs.resolve import build, read_toml
from gamblerlab.runs.settings import Settings
from gamblerlab.runs.sources import Sources

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Record:
    """The content of `run.json`."""

    format_version: int
    sources: Sources
    fingerprint: str  # of the training and validation labels
    scored_on: str  # the identity of the images and categories that `results.json` speaks of
    history: tuple[dict[str, Any], ...]  # the builders that made the training set
    init: str | None  # the run whose weights this one started from
    weighting: str | None  # the class of a weighting that stood in for the Gambler
    versions: dict[str, str]


class _Versioned(msgspec.Struct):
    format_version: int


class _Timed(msgspec.Struct):
    seconds: float


def check_version(path: Path, version: int) -> None:
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, but this gamblerlab reads {FORMAT_VERSION}. "
            "Upgrade gamblerlab."
        )


def read_versioned(path: Path, shape: type[T], expected: str) -> T:
    check_version(path, read_json(path, _Versioned, expected).format_version)
    return read_json(path, shape, expected)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.toml"
        self.record_file = path / "run.json"
        self.metrics = path / "metrics.jsonl"
        self.validations = path / "validation.jsonl"
        self.curves = path / "tensorboard"
        self.detectron2 = path / "detectron2"
        self.results = path / "results.json"
        self.evaluation = path / "evaluation.json"

    @property
    def started(self) -> bool:
        return self.record_file.is_file()

    @property
    def finished(self) -> bool:
        return self.evaluation.exists()

    @cached_property
    def settings(self) -> Settings:
        return build(read_toml(self.config))

    @cached_property
    def record(self) -> Record:
        return read_versioned(self.record_file, Record, "a gamblerlab run record")

    @cached_property
    def minutes(self) -> float:
        """The wall time of its updates, loading included."""
        lines = msgspec.json.Decoder(_Timed).decode_lines(self.metrics.read_bytes())
        return sum(line.seconds for line in lines) / 60

    def start(self, settings: Settings, record: Record) -> None:
        write_json(self.record_file, record, indent=2)
        write_bytes(self.config, tomli_w.dumps(msgspec.to_builtins(settings)).encode())

    def checkpoint(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step:06}.safetensors"

    def _saved(self) -> dict[int, Path]:
        files = self.checkpoint(0).parent.glob("step-*.safetensors")
        return {int(found[0]): file for file in files if (found := re.search(r"\d+", file.name))}

    def checkpoints(self) -> list[Path]:
        """Oldest first."""
        return [file for _, file in sorted(self._saved().items())]

    @property
    def saved_step(self) -> int:
        return max(self._saved(), default=0)


def find_checkpoint(run: Path) -> Path:
    """A run folder's latest checkpoint, or `run` itself if it is a file."""
    if run.is_file():
        return run
    if checkpoints := RunFolder(run).checkpoints():
        return checkpoints[-1]
    raise InputError(f"{run} is neither a checkpoint nor a run folder that holds one.")
