"""The bootstrap over images: one match table, re-weighted."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from gamblerlab.data.dataset import Floats
from gamblerlab.evaluation.matching import MatchTable
from gamblerlab.evaluation.precision import Counts, average_precision, summarize

LANES = 128  # resamples scored in one pass over a table
MAX_THREADS = 8


@dataclass(frozen=True)
class Resampled:
    """One run's AP on the dataset itself (column 0) and on each of `B` resamples."""

    summary: dict[str, Floats]  # each (1 + B,)
    classes: Floats  # (K, 1 + B), NaN where a class has no true box


def draw_counts(images: int, resamples: int, random: np.random.Generator) -> Sequence[Counts]:
    """How often each image is drawn, in blocks `(N, LANES)`, after a first column of ones."""
    counts = np.ones((1 + resamples, images), np.int32)
    for row in counts[1:]:
        row[:] = np.bincount(random.integers(images, size=images), minlength=images)
    return [np.ascontiguousarray(counts[at : at + LANES].T) for at in range(0, len(counts), LANES)]


def resample(table: MatchTable, counts: Sequence[Counts]) -> Resampled:
    """Runs that share `counts` are paired: each resample holds the same images for all of them."""

    def score(block: Counts) -> tuple[dict[str, Floats], Floats]:
        precision = average_precision(table, block)
        return summarize(precision, table), precision[:, 0].mean(axis=1)

    with ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1)) as pool:
        summaries, classes = zip(*pool.map(score, counts), strict=True)
    return Resampled(
        {name: np.concatenate([each[name] for each in summaries]) for name in summaries[0]},
        np.concatenate(classes, axis=1),
    )
