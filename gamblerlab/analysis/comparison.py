"""`compare`: is the difference between two detectors real, and on which classes?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gamblerlab.analysis.contrast import contrast
from gamblerlab.data.dataset import Dataset, Flags
from gamblerlab.data.load import Data, load_dataset
from gamblerlab.errors import InputError, unknown_name
from gamblerlab.evaluation.bootstrap import Draws, bootstrap
from gamblerlab.evaluation.inputs import Result, Results, load_benchmark, runs_among
from gamblerlab.evaluation.metrics import Metric
from gamblerlab.evaluation.precision import AveragePrecision
from gamblerlab.evaluation.protocol import ProtocolName
from gamblerlab.reporting import verdicts
from gamblerlab.reporting.outputs import Output, Saveable

Groups = Mapping[str, Sequence[str | int]]  # classes by name or id


@dataclass(frozen=True)
class Comparison(Saveable):
    """Differences are method minus baseline, in points, with 95% intervals from `low` to `high`.

    `summary` has a row per figure and named group, and `classes` a row per class. A row's
    `verdict` is "better", "worse", "unclear" or "too few"; for classes it follows `q`.
    """

    summary: pd.DataFrame
    classes: pd.DataFrame
    runs: tuple[int, int]  # baseline, method
    images: int
    resamples: int
    detectable: float  # the smallest difference in AP that would be found four times in five
    notes: tuple[str, ...]

    @property
    def verdict(self) -> str:
        return verdicts.verdict(self)

    @property
    def scope(self) -> str:
        """What the intervals cover, and what they do not."""
        return verdicts.scope(self)

    @property
    def remarks(self) -> list[str]:
        """The sentences that go under the verdict."""
        return verdicts.remarks(self)

    def outputs(self) -> list[Output]:
        from gamblerlab.reporting import tables

        return [
            Output("summary", self.summary),
            Output("classes", self.classes),
            Output("comparison.md", text=tables.to_markdown(self)),
            Output("comparison.tex", text=tables.to_latex(self)),
        ]

    def to_json(self) -> dict[str, Any]:
        named = self.summary["group"]
        figures = self.summary.drop(columns="group")
        return {
            "verdict": self.verdict,
            "scope": self.scope,
            **figures[~named].set_index("name").to_dict("index"),  # type: ignore[dict-item]
            "detectable": self.detectable,
            "runs": dict(zip(("baseline", "method"), self.runs, strict=True)),
            "images": self.images,
            "resamples": self.resamples,
            "notes": self.notes,
            "groups": figures[named].to_dict("records"),
            "classes": self.classes.to_dict("records"),
        }


def compare(
    data: Data | None,
    baseline: Results,
    method: Results,
    *,
    groups: Groups | None = None,
    train: Data | None = None,
    split: str | None = None,
    protocol: ProtocolName = "auto",
    max_detections: int | None = None,
    resamples: int = 1000,
    seed: int = 0,
    metrics: Sequence[Metric] = (),
) -> Comparison:
    """Compare two detectors, each given as one result or as one per training seed.

    Results are COCO results files, run folders (which need no `data`) or detectron2 output
    folders. `groups` names sets of classes that get a row each; so do the rare classes of a
    long-tailed training set, from the runs or from `train`. `metrics` add their figures to the
    summary; see `gamblerlab.evaluation.metrics`.
    """
    benchmark = load_benchmark(
        data,
        {"baseline": baseline, "method": method},
        split=split,
        protocol=protocol,
        max_detections=max_detections,
    )
    draws = bootstrap(benchmark, [AveragePrecision, *metrics], resamples=resamples, seed=seed)
    rare = rare_group(train, benchmark.methods["baseline"], benchmark.truth)
    return compare_draws(draws, groups=rare | dict(groups or {}))


def rare_group(
    train: Data | None, results: list[Result], truth: Dataset
) -> dict[str, Sequence[str | int]]:
    if train is None:
        history = next((run.record.history for run in runs_among(results)), ())
    else:
        history = load_dataset(train).history
    rare = [name for step in history for name in step.get("rare", ()) if name in truth.names]
    return {"long tail": rare} if rare else {}


def compare_draws(
    draws: Draws, baseline: str = "baseline", method: str = "method", groups: Groups | None = None
) -> Comparison:
    truth, draws = draws.truth, draws.of(baseline, method)
    for name, listed in (groups or {}).items():
        draws = draws.with_mean(name, "group", draws.rows("class")[_members(truth, name, listed)])
    rows = draws.rows("summary", "group")
    summary = contrast(draws, baseline, method, rows)
    detectable = summary.pop("detectable")
    summary["group"] = [draws.figures[row].kind == "group" for row in rows]
    classes = contrast(draws, baseline, method, draws.rows("class"), family=True)
    classes.insert(0, "id", truth.category_ids)
    return Comparison(
        summary,
        classes.drop(columns="detectable"),
        (len(draws.values[baseline]), len(draws.values[method])),
        len(truth.image_ids),
        draws.resamples,
        float(detectable[0]),
        tuple(dict.fromkeys(draws.notes[baseline] + draws.notes[method])),
    )


def _members(truth: Dataset, group: str, listed: Sequence[str | int]) -> Flags:
    names, ids = np.array(truth.names, object), truth.category_ids.astype(str)
    members = np.zeros(len(names), bool)
    for each in listed:
        found = names == each if each in truth.names else ids == str(each)
        if not found.any():
            raise unknown_name("class", str(each), truth.names)
        members |= found
    if not members.any():
        raise InputError(f"The group {group!r} has no classes.")
    return members
