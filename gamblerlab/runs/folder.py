"""A run folder: what is in it, and the data that it was made from."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tomli_w

from gamblerlab.data.dataset import Dataset, ImageId
from gamblerlab.errors import InputError
from gamblerlab.files import convert, read_json, write_bytes, write_json
from gamblerlab.runs import formats
from gamblerlab.runs.forgiving import remaining_validation
from gamblerlab.runs.resolve import build, read_toml
from gamblerlab.runs.settings import Settings
from gamblerlab.runs.sources import Sources, identity
from gamblerlab.runs.validated import Validated


@dataclass(frozen=True)
class Record:
    """The content of `run.json`."""

    sources: Sources
    fingerprint: str  # of the training and validation labels
    scored_on: str  # the identity of the images and categories that `results.json` speaks of
    history: tuple[dict[str, Any], ...]  # the builders that made the training set
    init: str | None  # the run whose weights this one started from
    own_parts: dict[str, str]  # the names of the user's own weighting, criterion and so on
    versions: dict[str, str]
    validated: Validated | None  # unknown for the oldest runs, as is the next
    kept: int | None  # detections in an image
    lost: tuple[str, ...] = ()  # images that it went without, from some update on
    left_out: tuple[ImageId, ...] = ()  # of the validation set's images, in `results.json`


class _Timed(msgspec.Struct):
    seconds: float


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.toml"
        self.record_file = path / "run.json"
        self.images = path / "images.json"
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
    def _stored(self) -> formats.Stored:
        record = read_json(self.record_file, dict[str, Any], "a gamblerlab run record")
        settings = read_toml(self.config) if self.config.exists() else {}
        stored = {"record": record, "settings": settings}
        return formats.RUN.upgrade(self.record_file, record.get("format_version"), stored)

    @cached_property
    def settings(self) -> Settings:
        if not self._stored["settings"]:
            raise InputError(f"{self.config} is missing or empty.")
        return build(self._stored["settings"])

    @cached_property
    def record(self) -> Record:
        return convert(self.record_file, self._stored["record"], Record, "a gamblerlab run record")

    def sources(self, data: Path | None = None) -> Sources:
        """Where its data lies now: in `data` if that is given, or else where it was."""
        sources = self.record.sources.moved_to(data) if data else self.record.sources
        # A study keeps the datasets that it built beside its runs, and they move together.
        recorded = Path(self.record.sources.train.data)
        built = self.path.resolve().parent.parent / "datasets" / recorded.name
        if recorded.parent.name == "datasets" and built.is_file():
            return replace(sources, train=replace(self.record.sources.train, data=str(built)))
        return sources

    def validation_set(self) -> Dataset:
        sources = self.sources()
        if not Path(sources.val.data).exists():
            raise InputError(
                f"{self.path} was validated on {sources.val.data}, which is no longer there. "
                "Say where it lies now with --data."
            )
        return self._scored_part(sources)

    def _scored_part(self, sources: Sources) -> Dataset:
        val = remaining_validation(sources) if self.record.lost else sources.load_validation()
        left_out = self.record.left_out
        return (
            val.select(np.array([id_ not in left_out for id_ in val.image_ids]))
            if left_out
            else val
        )

    def find_validation_set(self, data: Path) -> Dataset | None:
        """Its validation set, if `data` holds it."""
        sources = self.record.sources
        try:
            val = sources.val.found_in(data, renamed=True)
            found = val and self._scored_part(replace(sources, val=val))
        except InputError:
            return None
        return found if found and identity(found) == self.record.scored_on else None

    @cached_property
    def minutes(self) -> float:
        """The wall time of its updates, loading included."""
        lines = msgspec.json.Decoder(_Timed).decode_lines(self.metrics.read_bytes())
        return sum(line.seconds for line in lines) / 60

    def start(self, settings: Settings, record: Record) -> None:
        content = {"format_version": formats.RUN.version} | msgspec.to_builtins(record)
        write_json(self.record_file, content, indent=2)
        write_bytes(self.config, tomli_w.dumps(msgspec.to_builtins(settings)).encode())

    def reopen(self) -> None:
        """Make a finished run unfinished. Its results stay, under the name of their step."""
        for file in (self.evaluation, self.results):
            if file.exists():
                file.replace(file.with_stem(f"{file.stem}-step-{self.settings.schedule.steps:06}"))

    def checkpoint(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step:06}.safetensors"

    def _saved(self) -> dict[int, Path]:
        """Files by any other name than `checkpoint` gives are the user's."""
        files = self.checkpoint(0).parent.glob("step-*.safetensors")
        numbers = (file.stem.removeprefix("step-") for file in files)
        steps = {int(number) for number in numbers if number.isdecimal()}
        return {step: self.checkpoint(step) for step in steps if self.checkpoint(step).is_file()}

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
