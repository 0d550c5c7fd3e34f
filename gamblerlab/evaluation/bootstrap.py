"""The one bootstrap: any methods, any metrics. Each result is matched once, and re-weighted."""

import hashlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import TypedDict, Unpack

import numpy as np

from gamblerlab.cores import usable_cores
from gamblerlab.data.dataset import Dataset, Flags, Floats, Ints
from gamblerlab.data.fields import Selection, select_images
from gamblerlab.data.results.bind import TOLERATED_LOSS, at_chance, lost_images
from gamblerlab.data.results.silence import Coverage
from gamblerlab.errors import InputError, unknown_name
from gamblerlab.evaluation import own_runs
from gamblerlab.evaluation.clusters import ClusterBy, Clusters, find_clusters
from gamblerlab.evaluation.influence import influence
from gamblerlab.evaluation.inputs import Benchmark, Result, runs_among
from gamblerlab.evaluation.matching import MatchTable, match
from gamblerlab.evaluation.metrics import Counts, Figure, Metric, Statistic, defined_mean
from gamblerlab.evaluation.scores import cap_notes, label_notes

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
    clusters: Clusters
    results: Mapping[str, list[Result]] = field(default_factory=dict)
    notes: Mapping[str, list[str]] = field(default_factory=dict)  # by method
    at_chance: frozenset[str] = frozenset()  # the methods most of whose runs have learned nothing
    lost: Mapping[str, float] = field(default_factory=dict)  # the share of images, by method
    paired: bool | None = None  # as the user says; `None` leaves it to the runs
    slices: Mapping[str, "Draws"] = field(default_factory=dict)

    def partners(self, baseline: str, method: str) -> list[int] | None:
        """For each run of the baseline, the method's that shares its luck; `None` if unpaired.

        This rests on what the runs are, and never on how they scored.
        """
        counts = [len(self.values[name]) for name in (baseline, method)]
        if self.paired and counts[0] != counts[1]:
            raise InputError(
                f"--paired needs as many runs on each side, not {counts[0]} of {baseline} and "
                f"{counts[1]} of {method}."
            )
        if self.paired is False or counts[0] != counts[1] or counts[0] == 1:
            return None
        ours, theirs = (runs_among(self.results.get(name, ())) for name in (baseline, method))
        found = [
            at
            for run in ours
            for at, other in enumerate(theirs)
            if own_runs.share_luck(run, other)
            or (self.paired and run.settings.seed == other.settings.seed)
        ]
        if len(ours) == counts[0] and sorted(found) == list(range(counts[0])):
            return found
        return list(range(counts[0])) if self.paired else None

    @property
    def resamples(self) -> int:
        return next(iter(self.values.values())).shape[2] - 1

    def rows(self, *kinds: str) -> Ints:
        return np.flatnonzero([figure.kind in kinds for figure in self.figures])

    def row(self, name: str) -> int:
        """The summary figure of that name, in any case."""
        named = {self.figures[row].name: int(row) for row in self.rows("summary", "recall")}
        found = named.get(name, {key.lower(): row for key, row in named.items()}.get(name.lower()))
        if found is None:
            raise unknown_name("metric", name, named)
        return found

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


def draw_counts(units: int, resamples: int, random: np.random.Generator) -> Sequence[Counts]:
    """How often each unit is drawn, in blocks `(units, LANES)`, after a first column of ones."""
    counts = np.ones((1 + resamples, units), np.int32)
    for row in counts[1:]:
        row[:] = np.bincount(random.integers(units, size=units), minlength=units)
    return [np.ascontiguousarray(counts[at : at + LANES].T) for at in range(0, len(counts), LANES)]


def resample(statistic: Statistic, counts: Sequence[Counts]) -> Floats:
    if len(counts) == 1:
        return statistic(counts[0])
    with ThreadPoolExecutor(min(MAX_THREADS, usable_cores())) as pool:
        return np.hstack(list(pool.map(statistic, counts)))


class Resampling(TypedDict, total=False):
    """The options that every analysis with intervals takes."""

    resamples: int  # 1,000 by default
    seed: int
    cluster_by: ClusterBy  # "auto", "none", "video", a field, a pattern, a CSV or a mapping
    paired: bool | None  # whether runs are paired, in order; by default, if they share their luck


@dataclass(frozen=True)
class Prepared:
    """All that resampling needs of one result. Its detections are no longer held."""

    label: str
    digest: bytes | None  # of its detections, if it has any
    statistics: list[Statistic]
    influence: Floats  # (2, N)
    sure_hits: tuple[Ints, Ints]  # the image and class of the better-scored half of its hits
    coverage: Coverage | None = None
    lost: float = 0.0
    learned: bool = True
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, label: str, table: MatchTable, metrics: Sequence[Metric]) -> "Prepared":
        if not table.counted.any():
            raise InputError(f"{table.truth.split.path} has no boxes to score.")
        hits = np.flatnonzero(table.hit[:, 0] & 1)
        digest = hashlib.sha256(table.score[hits].tobytes() + table.hit.tobytes()).digest()
        sure = hits[table.score[hits] >= np.median(table.score[hits])] if len(hits) else hits
        return cls(
            label,
            digest if len(hits) else None,
            [metric(table) for metric in metrics],
            influence(table),
            (table.image[sure], table.category[sure]),
            notes=cap_notes(table) if len(table.detections) else ["It is empty, so it scores 0."],
        )


def check_resamples(truth: Dataset, resamples: int) -> None:
    if not MIN_RESAMPLES <= resamples <= MAX_RESAMPLES:
        raise InputError(f"--resamples must be from {MIN_RESAMPLES} to {MAX_RESAMPLES:,}.")
    if len(truth.image_ids) < 2:
        raise InputError(f"{truth.split.path} has one image, which leaves nothing to resample.")


def _prepare(benchmark: Benchmark, result: Result, metrics: Sequence[Metric]) -> Prepared:
    bound = benchmark.read(result)
    if result.run is None and not benchmark.as_is and bound.at_chance:
        raise at_chance(result.label, benchmark.truth)
    table = match(benchmark.truth, bound.detections, benchmark.protocol)
    prepared = Prepared.of(result.label, table, metrics)
    notes = [*bound.notes, *prepared.notes]
    return replace(
        prepared,
        coverage=bound.coverage,
        lost=bound.lost,
        learned=bound.sample.has_learned,
        notes=notes,
    )


def bootstrap(
    benchmark: Benchmark,
    metrics: Sequence[Metric],
    slices: Mapping[str, Selection] | None = None,
    **options: Unpack[Resampling],
) -> Draws:
    """Results are read one at a time, and one that several methods share is scored once."""
    truth = benchmark.truth
    check_resamples(truth, options.get("resamples", 1000))
    whole, scored = benchmark.whole or (truth, np.ones(len(truth.files), bool))
    masks = {name: select_images(whole, given)[scored] for name, given in (slices or {}).items()}
    for name, own in benchmark.methods.items():
        own_runs.check_seeds(name, runs_among(own))
    prepared: dict[str, Prepared] = {}
    for result in benchmark.results:
        if result.label not in prepared:
            prepared[result.label] = _prepare(benchmark, result, metrics)
    sides = {
        name: [prepared[each.label] for each in own] for name, own in benchmark.methods.items()
    }
    _check(truth, sides)
    draws = draw(truth, sides, masks, **options)
    notes = {
        name: [*benchmark.notes, *own, *label_notes(truth)] for name, own in draws.notes.items()
    }
    return replace(draws, results=benchmark.methods, notes=notes)


def _check(truth: Dataset, sides: Mapping[str, list[Prepared]]) -> None:
    """What shows only when results stand beside one another."""
    for side in sides.values():
        for one, other in combinations(side, 2):
            if one is other or (one.digest and one.digest == other.digest):
                raise InputError(
                    f"{one.label} and {other.label} hold the same detections. Counting one run as "
                    "two seeds would make the interval too narrow."
                )
    everyone = [each for side in sides.values() for each in side]
    for each in everyone:
        others = [other for other in everyone if other is not each]
        if others and each.coverage and not each.lost:
            other = max(others, key=lambda other: len(other.sure_hits[0]))
            silent, lost = each.coverage.unexplained(*other.sure_hits)
            if lost >= TOLERATED_LOSS:
                raise lost_images(
                    each.label, truth, silent, f"hold objects which {other.label} is sure of"
                )


def draw(
    truth: Dataset,
    sides: Mapping[str, list[Prepared]],
    slices: Mapping[str, Flags] | None = None,
    **options: Unpack[Resampling],
) -> Draws:
    """Settle what is resampled together, and score every result on every resample."""
    means = np.array(
        [np.mean([each.influence for each in side], axis=0) for side in sides.values()]
    )
    distinct = {each.label: each for side in sides.values() for each in side}
    for each in distinct.values():
        if each.lost and each.coverage:
            means[..., each.coverage.silent] = 0  # a lost stretch would look like a scene
    errors = [means.mean(axis=0, keepdims=True), means - means.mean(axis=0)][: len(sides)]
    series = [each[:, kind] for each in errors for kind in range(means.shape[1])]
    clusters = find_clusters(truth, options.get("cluster_by", "auto"), series)
    random = np.random.default_rng(options.get("seed", 0))
    drawn = draw_counts(clusters.count, options.get("resamples", 1000), random)
    counts = [block[clusters.member] for block in drawn]
    figures = [
        figure for each in next(iter(distinct.values())).statistics for figure in each.figures
    ]

    def values(counts: Sequence[Counts]) -> dict[str, Floats]:
        scored = {
            label: np.vstack([resample(statistic, counts) for statistic in each.statistics])
            for label, each in distinct.items()
        }
        return {
            name: np.array([scored[each.label] for each in side]) for name, side in sides.items()
        }

    def within(mask: Flags) -> Draws:
        inside = mask[truth.objects.image]
        own = [replace(each, boxes=each.boxes[inside[each.boxes]]) for each in figures]
        return Draws(truth, own, values([block * mask[:, None] for block in counts]), clusters)

    return Draws(
        truth,
        figures,
        values(counts),
        clusters,
        notes={
            name: [f"{each.label}: {note}" for each in side for note in each.notes]
            for name, side in sides.items()
        },
        at_chance=frozenset(
            name for name, side in sides.items() if np.mean([each.learned for each in side]) < 0.5
        ),
        lost={name: float(np.mean([each.lost for each in side])) for name, side in sides.items()},
        paired=options.get("paired"),
        slices={name: within(mask) for name, mask in (slices or {}).items()},
    )
