"""The two sides of a comparison: their runs, resampled on one validation set."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np

from gamblerlab.data.dataset import Dataset, Flags
from gamblerlab.data.layouts import find_splits
from gamblerlab.data.load import load_dataset
from gamblerlab.errors import InputError
from gamblerlab.evaluation.inputs import load_matches, load_truth, runs_among, settle_protocol
from gamblerlab.evaluation.matching import MatchTable
from gamblerlab.evaluation.precision import Counts
from gamblerlab.evaluation.protocol import Protocol
from gamblerlab.evaluation.resampling import Resampled, draw_counts, resample
from gamblerlab.evaluation.scores import cap_notes
from gamblerlab.files import PathLike

log = logging.getLogger(__name__)

MIN_RESAMPLES, MAX_RESAMPLES = 20, 100_000


@dataclass(frozen=True)
class Arms:
    truth: Dataset
    counted: Flags  # (M, 4), as in `MatchTable`
    baseline: list[Resampled]
    method: list[Resampled]
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Scored:
    path: Path
    digest: bytes | None  # of its detections, if it has any
    counted: Flags
    resampled: Resampled
    notes: list[str]


Known = dict[tuple[Path, Protocol], Scored]


def load_arms(
    data: PathLike | None,
    baseline: list[Path],
    method: list[Path],
    *,
    split: str | None,
    protocol: str,
    max_detections: int | None,
    resamples: int,
    seed: int,
    known: Known | None = None,
) -> Arms:
    """Runs are read one at a time, so that memory does not grow with their number.

    Calls with the same data, resamples and seed may share `known`, and then score each run once.
    """
    if not baseline or not method:
        raise InputError("Give at least one --baseline and one --method.")
    if not MIN_RESAMPLES <= resamples <= MAX_RESAMPLES:
        raise InputError(f"--resamples must be from {MIN_RESAMPLES} to {MAX_RESAMPLES:,}.")
    truth = load_truth(data, split, baseline + method)
    if len(truth.image_ids) < 2:
        raise InputError(f"{truth.split.path} has one image, which leaves nothing to resample.")
    rules = settle_protocol(truth, baseline + method, protocol, max_detections)
    counts = draw_counts(len(truth.image_ids), resamples, np.random.default_rng(seed))
    known = {} if known is None else known
    for path in baseline + method:
        if (path, rules) not in known:
            known[path, rules] = _score(load_matches(truth, path, rules)[1], path, counts)
    sides = [[known[path, rules] for path in paths] for paths in (baseline, method)]
    for side in sides:
        for one, other in combinations(side, 2):
            if one.path == other.path or (one.digest and one.digest == other.digest):
                raise InputError(
                    f"{one.path} and {other.path} hold the same detections. Counting one run as "
                    "two seeds would make the interval too narrow."
                )
    counted = sides[0][0].counted
    if not counted.any():
        raise InputError(f"{truth.split.path} has no boxes to score.")
    notes = dict.fromkeys(note for side in sides for each in side for note in each.notes)
    first, second = ([each.resampled for each in side] for side in sides)
    return Arms(truth, counted, first, second, tuple(notes))


def _score(table: MatchTable, path: Path, counts: Sequence[Counts]) -> Scored:
    digest = hashlib.sha256(table.score.tobytes() + table.hit.tobytes()).digest()
    notes = [f"{path}: {note}" for note in cap_notes(table)]
    return Scored(
        path, digest if len(table.score) else None, table.counted, resample(table, counts), notes
    )


def training_set(
    train: PathLike | None, data: PathLike | None, results: list[Path]
) -> Dataset | None:
    """The set that the detectors learned from: as named, as the runs record, or `data`'s own."""
    if train is not None:
        return load_dataset(train)
    sources = [run.record.sources for run in runs_among(results)]
    if len({each.train for each in sources}) > 1:
        log.info("The runs differ in their training sets; class properties follow the first.")
    if sources and Path(sources[0].train.data).exists():
        whole = sources[0].train.load()
        return (
            sources[0].training_part(whole, sources[0].load_validation(whole))
            if sources[0].held_out
            else whole
        )
    if data is not None and Path(data).is_dir():
        names = [each.name for each in find_splits(Path(data)) if each.role == "train"]
        if len(names) == 1 or "train" in names:
            return load_dataset(data, "train")
    return None
