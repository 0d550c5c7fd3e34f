"""The two sides of a comparison: their runs, resampled on one validation set."""

import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gamblerlab.data.dataset import Dataset, Flags
from gamblerlab.data.layouts import find_splits
from gamblerlab.data.load import load_dataset
from gamblerlab.errors import InputError
from gamblerlab.evaluation.inputs import load_matches, load_truth, runs_among, settle_protocol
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
) -> Arms:
    """Runs are read one at a time, so that memory does not grow with their number."""
    if not baseline or not method:
        raise InputError("Give at least one --baseline and one --method.")
    if not MIN_RESAMPLES <= resamples <= MAX_RESAMPLES:
        raise InputError(f"--resamples must be from {MIN_RESAMPLES} to {MAX_RESAMPLES:,}.")
    truth = load_truth(data, split, baseline + method)
    if len(truth.image_ids) < 2:
        raise InputError(f"{truth.split.path} has one image, which leaves nothing to resample.")
    rules = settle_protocol(truth, baseline + method, protocol, max_detections)
    counts = draw_counts(len(truth.image_ids), resamples, np.random.default_rng(seed))
    sides: list[list[Resampled]] = []
    notes: list[str] = []
    for paths in (baseline, method):
        sides.append([])
        seen: dict[bytes, Path] = {}
        for path in paths:
            table = load_matches(truth, path, rules)[1]
            digest = hashlib.sha256(table.score.tobytes() + table.hit.tobytes()).digest()
            if digest in seen and (len(table.score) or seen[digest] == path):
                raise InputError(
                    f"{seen[digest]} and {path} hold the same detections. Counting one run as "
                    "two seeds would make the interval too narrow."
                )
            seen[digest] = path
            sides[-1].append(resample(table, counts))
            notes += [f"{path}: {note}" for note in cap_notes(table)]
    if not table.counted.any():
        raise InputError(f"{truth.split.path} has no boxes to score.")
    return Arms(truth, table.counted, sides[0], sides[1], tuple(dict.fromkeys(notes)))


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
            sources[0].training_part(whole, sources[0].load_validation())
            if sources[0].held_out
            else whole
        )
    if data is not None and Path(data).is_dir():
        names = [each.name for each in find_splits(Path(data)) if each.role == "train"]
        if len(names) == 1 or "train" in names:
            return load_dataset(data, "train")
    return None
