"""`compare`: is the difference between two detectors real, and on which classes?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
import pandas as pd

from gamblerlab.analysis.contrast import check_lost_images, contrast
from gamblerlab.analysis.power import Plan, plan
from gamblerlab.data.dataset import Dataset, Flags
from gamblerlab.data.fields import Selection
from gamblerlab.data.load import Data, load_dataset
from gamblerlab.errors import InputError, unknown_name
from gamblerlab.evaluation.bootstrap import Draws
from gamblerlab.evaluation.inputs import Result, Results, runs_among
from gamblerlab.evaluation.intervals import Evidence
from gamblerlab.evaluation.metrics import Metric
from gamblerlab.evaluation.options import Options, load_and_draw, standard_metrics
from gamblerlab.evaluation.uncertainty import ALPHA, q_values
from gamblerlab.reporting import verdicts
from gamblerlab.reporting.basis import Basis
from gamblerlab.reporting.outputs import Output, Saveable

Groups = Mapping[str, Sequence[str | int]]  # classes by name or id


@dataclass(frozen=True, repr=False)
class Comparison(Saveable):
    """Differences are method minus baseline, in points, with 95% intervals from `low` to `high`.

    `summary` has a row per figure and named group, `classes` a row per class, and `slices` a row
    per slice. A row's `verdict` is "better", "worse", "unclear" or "too few"; for classes and
    slices it follows `q`. With a margin, the headline's may be "no worse". `seeds` has each run's
    own headline figure.
    """

    summary: pd.DataFrame
    classes: pd.DataFrame
    slices: pd.DataFrame
    seeds: pd.DataFrame
    metric: str  # the headline figure
    runs: tuple[int, int]  # baseline, method
    paired: bool
    basis: Basis
    detectable: float  # the smallest difference that would be found four times in five
    margin: float | None
    plan: Plan | None  # where the verdict is unclear
    notes: tuple[str, ...]

    @property
    def images(self) -> int:
        return self.basis.images

    @property
    def resamples(self) -> int:
        return self.basis.resamples

    @property
    def headline(self) -> "pd.Series[Any]":
        """The row of `summary` that the verdict is about."""
        return self.summary[self.summary["name"] == self.metric].iloc[0]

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

    @property
    def sentences(self) -> list[str]:
        return [self.verdict, *self.remarks]

    def outputs(self) -> list[Output]:
        from gamblerlab.reporting import tables

        def draw(table: pd.DataFrame) -> Any:
            from gamblerlab.plots import forest  # only now: `tables()` need no matplotlib

            return forest.differences(table)

        return [
            Output("summary", self.summary, draw),
            Output("classes", self.classes, draw),
            *([Output("slices", self.slices, draw)] if len(self.slices) else []),
            *([Output("seeds", self.seeds)] if self.runs != (1, 1) else []),
            Output("comparison.md", text=tables.to_markdown(self)),
            Output("comparison.tex", text=tables.to_latex(self)),
        ]

    def to_json(self) -> dict[str, Any]:
        named = self.summary["group"]
        figures = self.summary.drop(columns="group")
        return {
            "verdict": self.verdict,
            "outcome": self.headline["verdict"],
            "metric": self.metric,
            "scope": self.scope,
            **figures[~named].set_index("name").to_dict("index"),  # type: ignore[dict-item]
            "detectable": self.detectable,
            "margin": self.margin,
            "plan": self.plan,
            "runs": dict(zip(("baseline", "method"), self.runs, strict=True)),
            "paired": self.paired,
            "seeds": self.seeds.to_dict("records"),
            **self.basis.to_json(),
            "notes": self.notes,
            "groups": figures[named].to_dict("records"),
            "slices": self.slices.to_dict("records"),
            "classes": self.classes.to_dict("records"),
        }


def compare(
    data: Data | None,
    baseline: Results,
    method: Results,
    *,
    metric: str = "AP",
    groups: Groups | None = None,
    slices: Mapping[str, Selection] | None = None,
    margin: float | None = None,
    detect: float = 1.0,
    train: Data | None = None,
    metrics: Sequence[Metric] = (),
    **options: Unpack[Options],
) -> Comparison:
    """Compare two detectors, each given as one result or as one per training seed.

    Results are as for `evaluate`, or a glob or a list of those. `metric` is the headline figure.
    `groups` names sets of classes that get a row each; so do the rare classes of a long-tailed
    training set, from the runs or from `train`. `slices` names sets of images likewise. With a
    `margin`, losing less than that many points is "no worse". An unclear verdict comes with a plan
    for detecting a difference of `detect`. `metrics` add their figures to the summary.

    `options` are those of `evaluate`, and `paired`. Raises `WithheldError` where any verdict
    would mislead.
    """
    if not 0 < detect <= 100 or not 0 <= (margin or 0) <= 100:
        raise InputError("--detect must be above 0, and --margin at least 0, in points up to 100.")
    sides = {"baseline": baseline, "method": method}
    benchmark, draws = load_and_draw(
        data, sides, [*standard_metrics(metric), *metrics], slices, **options
    )
    learned_from = None if train is None else load_dataset(train, images=options.get("images"))
    groups = rare_group(learned_from, benchmark.results, benchmark.truth) | dict(groups or {})
    return compare_draws(draws, groups=groups, metric=metric, margin=margin, detect=detect)


def rare_group(
    train: Dataset | None, results: list[Result], truth: Dataset
) -> dict[str, Sequence[str | int]]:
    if train is None:
        history = tuple(step for run in runs_among(results) for step in run.record.history)
    else:
        history = train.history
    rare = [name for step in history for name in step.get("rare", ()) if name in truth.names]
    return {"long tail": list(dict.fromkeys(rare))} if rare else {}


def compare_draws(
    draws: Draws,
    baseline: str = "baseline",
    method: str = "method",
    groups: Groups | None = None,
    *,
    metric: str = "AP",
    margin: float | None = None,
    detect: float = 1.0,
) -> Comparison:
    truth, draws = draws.truth, draws.of(baseline, method)
    for name, listed in (groups or {}).items():
        draws = draws.with_mean(name, "group", draws.rows("class")[_members(truth, name, listed)])
    rows, headline = draws.rows("summary", "recall", "group"), draws.row(metric)
    check_lost_images(draws, baseline, method, headline)
    summary, at = contrast(draws, baseline, method, rows), rows.tolist().index(headline)
    detectable = summary.pop("detectable")
    summary["group"] = [draws.figures[row].kind == "group" for row in rows]
    row = summary.iloc[at]
    worst = row["low"] if draws.figures[headline].higher_is_better else -row["high"]
    if margin is not None and row["verdict"] != "better" and worst > -margin:
        summary.loc[at, "verdict"] = "no worse"
    classes = contrast(draws, baseline, method, draws.rows("class"), family=True)
    classes.insert(0, "id", truth.category_ids)

    runs, partners = (
        (len(draws.values[baseline]), len(draws.values[method])),
        draws.partners(baseline, method),
    )
    planned = None
    if summary["verdict"][at] == "unclear":
        pilot = Evidence.of(draws, np.array([headline])).difference(baseline, method, partners)
        planned = plan(pilot, min(runs) if min(runs) > 1 else max(runs), len(truth.files), detect)
    return Comparison(
        summary,
        classes.drop(columns="detectable"),
        _slices(draws, baseline, method, headline),
        seed_table(draws, {"baseline": baseline, "method": method}, headline),
        draws.figures[headline].name,
        runs,
        partners is not None,
        Basis.of(draws),
        float(detectable[at]),
        margin,
        planned,
        tuple(
            dict.fromkeys(note for name in (baseline, method) for note in draws.notes.get(name, ()))
        ),
    )


def seed_table(draws: Draws, methods: Mapping[str, str], row: int) -> pd.DataFrame:
    """Each run's `value` of one figure. `methods` maps what to call them to their names."""
    rows = []
    for shown, name in methods.items():
        results = draws.results.get(name) or [Result("", None)] * len(draws.values[name])
        for result, value in zip(results, draws.values[name][:, row, 0], strict=True):
            rows.append(
                (shown, result.label, result.run.settings.seed if result.run else None, value)
            )
    return pd.DataFrame(rows, columns=["method", "results", "seed", "value"])


def _slices(draws: Draws, baseline: str, method: str, row: int) -> pd.DataFrame:
    parts = [
        contrast(
            replace(own, results=draws.results, paired=draws.paired),
            baseline,
            method,
            np.array([row]),
        )
        for own in draws.slices.values()
    ]
    if not parts:
        return pd.DataFrame()
    table = pd.concat(parts, ignore_index=True).assign(name=list(draws.slices))
    table.insert(len(table.columns) - 2, "q", q_values(table["p"].to_numpy()))
    table["verdict"] = table["verdict"].mask(table["q"] >= ALPHA, "unclear")
    return table.drop(columns="detectable")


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
