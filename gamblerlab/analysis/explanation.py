"""`explain`: which errors make up a detector's missing AP, or the difference between two."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from gamblerlab.analysis import details, operating
from gamblerlab.analysis.attribution import parts_table
from gamblerlab.analysis.contrast import check_lost_images, contrast, levels
from gamblerlab.analysis.details import RunDetails
from gamblerlab.data.dataset import Dataset, ImageId
from gamblerlab.data.images import ImageFile
from gamblerlab.data.load import Data
from gamblerlab.data.locate import find_images
from gamblerlab.errors import InputError
from gamblerlab.evaluation.bootstrap import MIN_RESAMPLES, Draws, Prepared, bootstrap, draw
from gamblerlab.evaluation.causes import CAUSES, Diagnosis
from gamblerlab.evaluation.curves import PrecisionCurves
from gamblerlab.evaluation.inputs import (
    Benchmark,
    Result,
    Results,
    image_folder,
    load_benchmark,
    runs_among,
)
from gamblerlab.evaluation.matching import MatchTable
from gamblerlab.evaluation.metrics import Metric
from gamblerlab.evaluation.options import Options, split_options
from gamblerlab.evaluation.parts import Parts, choose_target
from gamblerlab.reporting import explanations
from gamblerlab.reporting.basis import Basis
from gamblerlab.reporting.outputs import Output, Saveable

MAX_EXAMPLES = 12


@dataclass(frozen=True, repr=False)
class Explanation(Saveable):
    """Figures are in points, with 95% intervals from `low` to `high`.

    `parts` has a row per cause. For one detector it gives the points `lost`, which sum to 100 less
    the score. For two it gives what the `baseline` and the `method` lose, and the cause's part of
    their `difference`. `alone` is TIDE's figure. `scopes` and `classes` have the same for each size
    and class. The tables from `curves` on have a `side`, and are the mean over its runs.
    """

    metric: str
    total: dict[str, Any]  # the score, or both scores and their difference
    parts: pd.DataFrame
    scopes: pd.DataFrame
    classes: pd.DataFrame
    curves: pd.DataFrame
    operating_points: pd.DataFrame
    confusion: pd.DataFrame
    reliability: pd.DataFrame
    cases: pd.DataFrame  # of each side's first run, and of the objects gained and lost
    changed: dict[str, int]  # how many objects the method has "gained" and "lost"
    files: Mapping[ImageId, ImageFile]  # of the cases' images, if they are at hand
    iou: float  # the threshold of the curves and of all that follows them
    iou_type: str
    runs: dict[str, int]
    paired: bool
    basis: Basis
    notes: tuple[str, ...]

    @property
    def compares(self) -> bool:
        return len(self.runs) == 2

    @property
    def sentence(self) -> str:
        """The finding, as a paper could state it."""
        return explanations.sentence(self)

    @property
    def sentences(self) -> list[str]:
        return [self.sentence, *explanations.remarks(self)]

    def outputs(self) -> list[Output]:
        from gamblerlab.plots import cases, causes, detector

        outputs = [
            Output("parts", self.parts),
            Output("waterfall", self._steps(), partial(causes.waterfall, metric=self.metric)),
            Output("scopes", self.scopes, partial(causes.stacked, metric=self.metric)),
            Output("classes", self.classes, partial(causes.stacked, metric=self.metric)),
            Output("curves", self.curves, partial(detector.curves, iou=self.iou)),
            Output("operating-points", self.operating_points),
            Output("confusion", self.confusion, detector.confusion),
            Output("reliability", self.reliability, detector.reliability),
        ]
        crops = partial(cases.crops, files=self.files) if self.files else None
        for side, own in self.cases.groupby("side", sort=False):
            outputs.append(Output(f"cases-{side}" if self.compares else "cases", own, crops))
        return [
            *outputs,
            Output("explanation.md", text=explanations.to_markdown(self)),
            Output("explanation.tex", text=explanations.to_latex(self)),
        ]

    def _steps(self) -> pd.DataFrame:
        """The waterfall: where each step starts and ends, and the interval of its length."""
        if self.compares:
            first, last = (self.total[side] for side in self.runs)
            names, change = list(self.runs), self.parts["difference"]
        else:
            first, last = self.total["value"], 100.0
            names, change = ["as it is", "no errors"], self.parts["lost"]
        return pd.DataFrame(
            {
                "step": [names[0], *CAUSES, names[1]],
                "level": [first, *(first + change.cumsum()), last],
                "change": [np.nan, *change, np.nan],
                **{end: [np.nan, *self.parts[end], np.nan] for end in ("low", "high")},
            }
        )

    def to_json(self) -> dict[str, Any]:
        def nested(table: pd.DataFrame) -> list[dict[str, Any]]:
            shared = [name for name in table if name in _OF_A_SCOPE]
            heads = table[shared][:: len(CAUSES)].to_dict("records")
            parts = table.drop(columns=shared).to_dict("records")
            return [
                {**head, "parts": parts[at * len(CAUSES) : (at + 1) * len(CAUSES)]}  # type: ignore[dict-item]
                for at, head in enumerate(heads)
            ]

        return {
            "sentence": self.sentence,
            "metric": self.metric,
            "iou_type": self.iou_type,
            "total": self.total,
            "parts": self.parts.to_dict("records"),
            "runs": self.runs,
            "paired": self.paired,
            **self.basis.to_json(),
            "notes": self.notes,
            "iou": self.iou,
            "operating_points": self.operating_points.to_dict("records"),
            "reliability": self.reliability.drop(columns="calibration_error").to_dict("records"),
            "confusion": self.confusion.to_dict("records"),
            "changed": self.changed,
            "cases": self.cases.to_dict("records"),
            "scopes": nested(self.scopes),
            "classes": nested(self.classes),
        }


_OF_A_SCOPE = ("id", "name", "instances", "score", "baseline_score", "method_score")


def explain(
    data: Data | None,
    results: Results = None,
    method: Results = None,
    *,
    baseline: Results = None,
    metric: str = "AP",
    examples: int = 5,
    **options: Unpack[Options],
) -> Explanation:
    """Divide a detector's missing AP among six causes of error, or the difference between two.

    Call it as `explain(data, results)`, or as `explain(data, baseline, method)`. Each is one result
    or one per training seed. `metric` is AP, AP50, AP75, or the AP of a size or frequency group.
    `examples` is the number of cases to show of each cause. `options` are those of `compare`.
    """
    if (results is None) == (baseline is None) or (baseline is not None and method is None):
        raise InputError("explain takes one detector's results, or a baseline's and a method's.")
    if not 0 <= examples <= MAX_EXAMPLES:
        raise InputError(f"--examples must be from 0 to {MAX_EXAMPLES}.")
    first = baseline if results is None else results
    sides = {"results": first} if method is None else {"baseline": first, "method": method}
    scoring, resampling = split_options(options)
    benchmark = load_benchmark(data, sides, **scoring)
    truth, target = benchmark.truth, choose_target(benchmark.truth, benchmark.protocol, metric)

    gathered: list[RunDetails] = []

    def parts(table: MatchTable) -> Parts:
        diagnosis = Diagnosis(table)
        statistic = Parts(diagnosis, target)
        gathered.append(RunDetails.of(diagnosis, statistic, target, examples))
        return statistic

    curves = partial(PrecisionCurves, threshold=target.thresholds[0], area=target.area)
    metrics: list[Metric] = [parts, curves]
    if len(truth.files) > 1:
        draws = bootstrap(benchmark, metrics, **resampling)
    else:
        draws = _without_intervals(benchmark, metrics)
    # The bootstrap reads each distinct result once, in order.
    by_label = dict(zip(_distinct(benchmark), gathered, strict=True))
    runs = {name: [by_label[each.label] for each in own] for name, own in benchmark.methods.items()}

    scores = draws.rows("score")
    headline = scores[[draws.figures[row].name == target.scope for row in scores]]
    if method is None:
        total = levels(draws, "results", headline)
    else:
        total = contrast(draws, "baseline", "method", headline)
        check_lost_images(draws, "baseline", "method", headline[0])
    cases, changed = details.cases(truth, runs, examples)
    notes = [note for own in draws.notes.values() for note in own]
    notes += [f"{label}: {note}" for label, run in by_label.items() for note in run.notes]
    named = options.get("images")
    try:
        files = _files(truth, cases, image_folder(named, runs_among(benchmark.results), data))
    except InputError:
        if named:
            raise
        files = {}
        notes.append("The cases have no crops. Name the images' folder with --images to get them.")
    fold = operating.deal_folds(
        draws.clusters.member, np.random.default_rng(options.get("seed", 0))
    )
    scopes = [parts_table(draws, np.array([row])) for row in scores]
    classes = parts_table(draws, draws.rows("class score"))
    classes.insert(0, "id", truth.category_ids.repeat(len(CAUSES)))
    return Explanation(
        metric=target.name,
        total=total.drop(columns="name").to_dict("records")[0],  # type: ignore[arg-type]
        parts=parts_table(draws, headline).drop(columns=list(_OF_A_SCOPE), errors="ignore"),
        scopes=pd.concat(scopes, ignore_index=True),
        classes=classes,
        curves=_by_side({side: details.curves(draws, side, own) for side, own in runs.items()}),
        operating_points=_by_side(
            {side: details.operating_point(own, fold) for side, own in runs.items()}
        ),
        confusion=_by_side({side: details.confusion(truth, own) for side, own in runs.items()}),
        reliability=_by_side({side: details.reliability(own) for side, own in runs.items()}),
        cases=cases.drop(columns="image"),
        changed=changed,
        files=files,
        iou=float(benchmark.protocol.thresholds[target.thresholds[0]]),
        iou_type=benchmark.protocol.iou_type,
        runs={side: len(own) for side, own in runs.items()},
        paired=len(sides) == 2 and draws.partners(*sides) is not None,
        basis=Basis.of(draws),
        notes=tuple(dict.fromkeys(notes)),
    )


def _distinct(benchmark: Benchmark) -> dict[str, Result]:
    return {result.label: result for result in benchmark.results}


def _without_intervals(benchmark: Benchmark, metrics: Sequence[Metric]) -> Draws:
    """One image has errors to explain, though nothing to resample."""
    prepared = {
        label: Prepared.of(label, benchmark.match(result), metrics)
        for label, result in _distinct(benchmark).items()
    }
    sides = {name: [prepared[one.label] for one in own] for name, own in benchmark.methods.items()}
    return draw(benchmark.truth, sides, resamples=MIN_RESAMPLES, cluster_by="none")


def _by_side(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, names=["side"]).reset_index("side").reset_index(drop=True)


def _files(truth: Dataset, cases: pd.DataFrame, folder: Path | None) -> dict[ImageId, ImageFile]:
    if cases.empty:
        return {}
    shown = truth.select(np.isin(np.arange(len(truth.files)), cases["image"]))
    return dict(zip(shown.image_ids, find_images(shown, folder), strict=True))
