"""`guesses`: ILSVRC's accuracies, as a function of how many guesses are allowed."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gamblerlab.analysis.properties import class_measures, with_sizes
from gamblerlab.columns import UPPER_BOUND
from gamblerlab.data.dataset import Dataset, Flags, Floats, Ints
from gamblerlab.data.load import Data
from gamblerlab.data.results.detections import Detections
from gamblerlab.data.results.ilsvrc import file_order, read_submission
from gamblerlab.errors import InputError
from gamblerlab.evaluation.inputs import Benchmark, Result, Results, load_benchmark
from gamblerlab.evaluation.overlap import NEVER, first_hits
from gamblerlab.files import PathLike, read_text, short_names
from gamblerlab.reporting.outputs import Output, Saveable

MAX_GUESSES = 1000


@dataclass(frozen=True, repr=False)
class Guesses(Saveable):
    """Accuracies in points, over the `pairs` of an image and a class that it shows.

    `curves` has `classification` and `localization` for each `method` and number of `guesses`.
    `classes` has each method's localization `accuracy` per class, with all guesses, and its
    `cumulative` mean over the classes of that `cpl` or less. `crossings` has each point at which
    the lead in that mean changes parts.
    """

    pairs: int
    curves: pd.DataFrame
    classes: pd.DataFrame
    crossings: pd.DataFrame
    split: str
    images: int

    @property
    def sentences(self) -> list[str]:
        said = [f"Accuracy is over {self.pairs:,} pairs of an image and a class that it shows."]
        said += [
            f"{row['before']} leads over the {row['classes']:,} classes of lowest CPL; "
            f"{row['after']} leads from CPL {row['cpl']:.2f}."
            for row in self.crossings.to_dict("records")
        ]
        if self.crossings.empty and self.classes["method"].nunique() > 1:
            said.append("The curves of cumulative accuracy against CPL do not cross.")
        return [*said, f"Scored on {self.split}: {self.images:,} images."]

    def outputs(self) -> list[Output]:
        from gamblerlab.plots import difficulty as plots

        outputs = [Output("guesses", self.curves, plots.guess_curves)]
        if len(self.classes):
            draw = partial(plots.cumulative_accuracy, crossings=self.crossings)
            outputs.append(Output("cumulative", self.classes, draw))
        return outputs

    def to_json(self) -> dict[str, Any]:
        tables = ("curves", "classes", "crossings")
        return {"pairs": self.pairs, "split": self.split, "images": self.images} | {
            name: getattr(self, name).to_dict("records") for name in tables
        }


def guesses(
    data: Data | None,
    results: Results,
    *,
    max_guesses: int = 5,
    split: str | None = None,
    labels: PathLike | None = None,
    exclude: PathLike | None = None,
    seed: int = 0,
    as_is: bool = False,
) -> Guesses:
    """Score detectors as ILSVRC does. A detector's guesses are its best detections in the image.

    `results` are as for `evaluate`, or ILSVRC submissions (`.txt`). For those, `labels` maps
    numbers to class names. `exclude` lists line numbers to leave out, as ILSVRC's blacklist does.
    """
    if not 1 <= max_guesses <= MAX_GUESSES:
        raise InputError(f"--max-guesses must be from 1 to {MAX_GUESSES:,}.")
    benchmark = load_benchmark(
        data, {"results": results}, split=split, protocol="coco", as_is=as_is
    )
    benchmark = replace(benchmark, truth=with_sizes(benchmark.truth))
    truth, names = benchmark.truth, short_names([Path(each.label) for each in benchmark.results])
    included = _included(truth, exclude)
    image, category, _ = truth.cells
    scored = included[image]
    if not scored.any():
        raise InputError(f"{truth.split.path} has no boxes to score.")
    ranks = {
        name: _first_right(truth, _read(result, benchmark, labels))[:, scored]
        for name, result in zip(names, benchmark.results, strict=True)
    }

    def curve(name: str, first: Floats, share: int) -> list[tuple[Any, ...]]:
        right = np.where(
            np.isnan(first), np.nan, first <= np.arange(1, max_guesses + 1)[:, None, None]
        )
        return [(name, share * k, *row) for k, row in enumerate(100 * right.mean(axis=2), 1)]

    rows = [row for name, first in ranks.items() for row in curve(name, first, 1)]
    if len(ranks) > 1:
        rows += curve(UPPER_BOUND, np.fmin.reduce(list(ranks.values())), len(ranks))
    located = {
        name: first[1] <= max_guesses for name, first in ranks.items() if not np.isnan(first[1, 0])
    }
    classes = _by_chance(truth.select(included), category[scored], located, seed)
    curves = pd.DataFrame(rows, columns=["method", "guesses", "classification", "localization"])
    return Guesses(
        int(scored.sum()),
        curves,
        classes,
        _crossings(classes),
        truth.split.name,
        int(included.sum()),
    )


def _included(truth: Dataset, exclude: PathLike | None) -> Flags:
    included = np.ones(len(truth.files), bool)
    order = file_order(truth) if exclude else []
    for word in read_text(Path(exclude)).split() if exclude else ():
        if not (word.isdecimal() and 1 <= int(word) <= len(order)):
            raise InputError(f"{exclude}: {word!r} is not a line number from 1 to {len(order):,}.")
        included[order[int(word) - 1]] = False
    return included


def _read(result: Result, benchmark: Benchmark, labels: PathLike | None) -> Detections:
    if isinstance(result.source, Path) and result.source.suffix.lower() == ".txt":
        return read_submission(result.source, benchmark.truth, Path(labels) if labels else None)
    return benchmark.match(result).detections


def _first_right(truth: Dataset, found: Detections) -> Floats:
    """`(2, pairs)`: the first guess to name the class, and the first to locate it as well."""
    found = found[np.lexsort((-found.score, found.image))]
    rank = 1 + np.arange(len(found)) - np.searchsorted(found.image, found.image)
    classes = len(truth.names)
    cell = np.where(found.category < 0, -1, found.image * classes + found.category)
    objects = truth.objects[~truth.objects.crowd]
    true_cell = objects.image * classes + objects.category
    pairs, pair = np.unique(true_cell, return_inverse=True)

    first = np.full((2, len(pairs)), float(NEVER))
    named = np.isin(cell, pairs)
    np.minimum.at(first[0], np.searchsorted(pairs, cell[named]), rank[named])
    if np.isnan(found.boxes).any():
        first[1] = np.nan
    else:
        np.minimum.at(first[1], pair, first_hits(true_cell, objects.boxes, cell, found.boxes, rank))
    return first


def _by_chance(
    truth: Dataset, category: Ints, located: dict[str, Flags], seed: int
) -> pd.DataFrame:
    base = pd.DataFrame(
        {"id": truth.category_ids, "name": truth.names, "cpl": class_measures(truth, seed)["cpl"]}
    )
    base = base.dropna().sort_values("cpl", kind="stable")
    tables = []
    for method, right in located.items():
        own = base.assign(method=method, accuracy=100 * pd.Series(right).groupby(category).mean())
        # Classes of equal CPL enter the mean together.
        running = own["accuracy"].expanding().mean()
        tables.append(own.assign(cumulative=running.groupby(own["cpl"]).transform("last")))
    columns = ["method", "id", "name", "cpl", "accuracy", "cumulative"]
    return (
        pd.concat(tables, ignore_index=True)[columns] if tables else pd.DataFrame(columns=columns)
    )


def _crossings(classes: pd.DataFrame) -> pd.DataFrame:
    """`before` leads over the `classes` of lowest CPL, and `after` from `cpl` on."""
    rows = []
    for (one, ours), (other, theirs) in combinations(classes.groupby("method", sort=False), 2):
        lead = np.sign((ours["cumulative"].to_numpy() - theirs["cumulative"].to_numpy()).round(9))
        clear = np.flatnonzero(lead)
        for at in clear[1:][np.diff(lead[clear]) != 0]:
            before, after = (other, one) if lead[at] > 0 else (one, other)
            rows.append((before, after, ours["cpl"].iloc[at], int(at)))
    return pd.DataFrame(rows, columns=["before", "after", "cpl", "classes"])
