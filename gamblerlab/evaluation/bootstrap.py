"""The one bootstrap: any methods, any metrics. Each result is matched once, and re-weighted."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from gamblerlab.data.dataset import Dataset, Floats, Ints
from gamblerlab.errors import InputError
from gamblerlab.evaluation.inputs import Benchmark, Result
from gamblerlab.evaluation.metrics import Counts, Figure, Metric, Statistic, defined_mean
from gamblerlab.evaluation.scores import cap_notes

LANES = 128  # resamples scored in one pass over a table
MAX_THREADS = 8
MIN_RESAMPLES, MAX_RESAMPLES = 20, 100_000


@dataclass(frozen=True)
class Draws:
    """Each method's `values` are `(runs, F, 1 + B)`: on the dataset itself, then on each resample.

    Every resample holds the same images for all runs.
    """

    truth: Dataset
    figures: Sequence[Figure]
    values: dict[str, Floats]
    notes: dict[str, list[str]]  # by method

    @property
    def resamples(self) -> int:
        return next(iter(self.values.values())).shape[2] - 1

    def rows(self, *kinds: str) -> Ints:
        return np.flatnonzero([figure.kind in kinds for figure in self.figures])

    def of(self, *methods: str) -> "Draws":
        return replace(self, values={name: self.values[name] for name in methods})

    def with_mean(self, name: str, kind: str, rows: Ints) -> "Draws":
        """One more figure: the mean of others, over those that are defined."""
        boxes = np.concatenate([self.figures[row].boxes for row in rows])
        figure = replace(self.figures[rows[0]], name=name, kind=kind, boxes=boxes)
        values = {
            method: np.hstack([own, defined_mean(own[:, rows].swapaxes(0, 1))[:, None]])
            for method, own in self.values.items()
        }
        return replace(self, figures=[*self.figures, figure], values=values)


def draw_counts(images: int, resamples: int, random: np.random.Generator) -> Sequence[Counts]:
    """How often each image is drawn, in blocks `(N, LANES)`, after a first column of ones."""
    counts = np.ones((1 + resamples, images), np.int32)
    for row in counts[1:]:
        row[:] = np.bincount(random.integers(images, size=images), minlength=images)
    return [np.ascontiguousarray(counts[at : at + LANES].T) for at in range(0, len(counts), LANES)]


def resample(statistic: Statistic, counts: Sequence[Counts]) -> Floats:
    with ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1)) as pool:
        return np.hstack(list(pool.map(statistic, counts)))


@dataclass(frozen=True)
class _Scored:
    label: str
    digest: bytes | None  # of its detections, if it has any
    figures: list[Figure]
    values: Floats
    notes: list[str]


def bootstrap(
    benchmark: Benchmark, metrics: Sequence[Metric], *, resamples: int = 1000, seed: int = 0
) -> Draws:
    """Results are read one at a time, and one that several methods share is scored once."""
    truth = benchmark.truth
    if not MIN_RESAMPLES <= resamples <= MAX_RESAMPLES:
        raise InputError(f"--resamples must be from {MIN_RESAMPLES} to {MAX_RESAMPLES:,}.")
    if len(truth.image_ids) < 2:
        raise InputError(f"{truth.split.path} has one image, which leaves nothing to resample.")
    counts = draw_counts(len(truth.image_ids), resamples, np.random.default_rng(seed))
    scored: dict[str, _Scored] = {}
    for result in benchmark.results:
        if result.label not in scored:
            scored[result.label] = _score(benchmark, result, metrics, counts)
    sides = {name: [scored[each.label] for each in own] for name, own in benchmark.methods.items()}
    for side in sides.values():
        for one, other in combinations(side, 2):
            if one is other or (one.digest and one.digest == other.digest):
                raise InputError(
                    f"{one.label} and {other.label} hold the same detections. Counting one run as "
                    "two seeds would make the interval too narrow."
                )
    return Draws(
        truth,
        next(iter(scored.values())).figures,
        {name: np.array([each.values for each in side]) for name, side in sides.items()},
        {name: [note for each in side for note in each.notes] for name, side in sides.items()},
    )


def _score(
    benchmark: Benchmark, result: Result, metrics: Sequence[Metric], counts: Sequence[Counts]
) -> _Scored:
    table = benchmark.match(result)
    if not table.counted.any():
        raise InputError(f"{table.truth.split.path} has no boxes to score.")
    digest = hashlib.sha256(table.score.tobytes() + table.hit.tobytes()).digest()
    statistics = [metric(table) for metric in metrics]
    return _Scored(
        result.label,
        digest if len(table.score) else None,
        [figure for each in statistics for figure in each.figures],
        np.vstack([resample(each, counts) for each in statistics]),
        [f"{result.label}: {note}" for note in cap_notes(table)],
    )
