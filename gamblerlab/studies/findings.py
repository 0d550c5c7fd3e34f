"""What a set of results shows: each arm against the baseline, at each value of the sweep."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from gamblerlab.analysis.comparison import Comparison, rare_group
from gamblerlab.analysis.correlation import Correlation, correlate_draws
from gamblerlab.analysis.ranking import Leaderboard
from gamblerlab.data.dataset import Dataset
from gamblerlab.data.load import Data
from gamblerlab.data.results.bind import WithheldError
from gamblerlab.evaluation.bootstrap import Draws
from gamblerlab.evaluation.inputs import Result, runs_among, training_set
from gamblerlab.evaluation.uncertainty import ALPHA, q_values
from gamblerlab.files import PathLike
from gamblerlab.reporting.outputs import Output, Saveable
from gamblerlab.studies.design import Value

_FIGURES = ["baseline", "method", "difference", "low", "high", "method_low", "method_high"]
_FIGURES += ["baseline_low", "baseline_high", "p"]
Groups = Mapping[tuple[str, Value | None], list[Result]]  # by arm and value


@dataclass(frozen=True)
class Contrast:
    """One arm, at one value of the sweep, against the baseline."""

    label: str
    arm: str
    value: Value | None
    reference: list[Result]
    runs: list[Result]
    scores: tuple[list[float], list[float]]  # each run's AP: the reference's, then the arm's
    correlation: Correlation | None
    withheld: str | None = None  # why there is no correlation, and no comparison

    @property
    def comparison(self) -> Comparison:
        if self.correlation is None:
            raise WithheldError(self.withheld)
        return self.correlation.comparison

    @property
    def row(self) -> dict[str, Any]:
        if self.withheld:
            baseline, method = (float(np.mean(each)) for each in self.scores)
            figures = dict.fromkeys(_FIGURES, np.nan) | {"baseline": baseline, "method": method}
            return figures | {
                "difference": method - baseline,
                "verdict": "withheld",
                "paired": False,
            }
        headline = self.comparison.headline
        return {name: headline[name] for name in (*_FIGURES, "verdict")} | {
            "paired": self.comparison.paired
        }


@dataclass(frozen=True, repr=False)
class Findings(Saveable):
    title: str
    swept: str | None
    baseline: str
    groups: Groups
    contrasts: list[Contrast]
    failures: list[str]
    published: Mapping[tuple[str, Value | None], float]
    leaderboard: Leaderboard | None = None  # then the one contrast is that of its top two

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per arm and value: both APs, their difference, its interval and `q`, and times.

        `baseline_runs` and `method_runs` list each run's AP.
        """
        rows = []
        for each in self.contrasts:
            seeds = {"baseline_seeds": len(each.reference), "seeds": len(each.runs)}
            published = {
                "published": self.published.get((each.arm, each.value), np.nan),
                "published_baseline": self.published.get((self.baseline, each.value), np.nan),
            }
            minutes = {
                name: np.median([one.run.minutes if one.run else np.nan for one in runs])
                for name, runs in (("baseline_minutes", each.reference), ("minutes", each.runs))
            }
            own = {"label": each.label, "arm": each.arm, "value": each.value}
            row = own | seeds | each.row | minutes
            for name, scores in zip(("baseline_runs", "method_runs"), each.scores, strict=True):
                row[name] = " ".join(f"{score:.3f}" for score in scores)
            rows.append(row | (published if self.published else {}))
        table = pd.DataFrame(rows)
        if rows:
            table["q"] = q_values(table["p"].to_numpy(np.float64))
            table["verdict"] = table["verdict"].mask(table["q"] >= ALPHA, "unclear")
        return table

    @property
    def withheld(self) -> bool:
        return not self.leaderboard and all(each.withheld for each in self.contrasts)

    @property
    def verdict(self) -> str:
        if self.leaderboard:
            return self.leaderboard.sentences[0]
        if not self.contrasts:
            return (
                "No arm and its baseline both have a finished run, so there is nothing to compare."
            )
        if self.withheld:
            return f"The verdict is withheld. {self.contrasts[0].withheld}"
        if len(self.contrasts) == 1:
            return self.contrasts[0].comparison.verdict
        count, table = len(self.contrasts), self.table
        clear = [
            f"{row['label']} is {row['verdict']} by {abs(row['difference']):.2f} AP"
            for row in table[table["verdict"].isin(["better", "worse"])].to_dict("records")
        ]
        if (table["verdict"] == "too few").all():
            return "The validation set is too small to judge any difference."
        if not clear:
            return f"None of the {count} comparisons with the baseline shows a clear difference."
        return f"Of {count} comparisons with the baseline, {len(clear)} clear: {'; '.join(clear)}."

    @property
    def sentences(self) -> list[str]:
        if self.leaderboard:
            return self.leaderboard.sentences
        judged = [each.comparison for each in self.contrasts if not each.withheld]
        said = [
            line
            for each in judged
            for line in (each.scope, each.basis.scored, each.basis.resampled)
        ]
        return [self.verdict, *dict.fromkeys(said)]

    def outputs(self) -> list[Output]:
        from gamblerlab.plots import sweeps

        if self.leaderboard:
            return self.leaderboard.outputs()
        draw = partial(sweeps.study, swept=self.swept, baseline=self.baseline)
        return [Output("results", self.table, draw)]


def label_of(arm: str, swept: str | None, value: Value | None) -> str:
    return arm if swept is None else f"{arm} at {swept} {value}"


def contrast_all(
    draws: Draws,
    groups: Groups,
    baseline: str,
    swept: str | None,
    data: Data | None,
    images: PathLike | None = None,
) -> list[Contrast]:
    """`draws` has each group under its label. `data` is where the data lies now."""
    pairs = [
        (label_of(arm, swept, value), (baseline, value), (arm, value))
        for arm, value in groups
        if arm != baseline
    ]
    if swept == "long-tail":  # the thesis's Figure 13a: what thinning does to the baseline itself
        pairs += [
            (f"{label_of(arm, swept, value)}, against all data", (arm, 1), (arm, value))
            for arm, value in groups
            if arm == baseline and value != 1
        ]
    learned_from: dict[str | None, Dataset | None] = {}  # by the fingerprint of a run's data
    contrasts = []
    for label, reference, own in pairs:
        if not groups.get(reference) or not groups[own]:
            continue
        names = [label_of(arm, swept, value) for arm, value in (reference, own)]
        runs = runs_among(groups[own])[:1]
        key = runs[0].record.fingerprint if runs else None
        if key not in learned_from:
            learned_from[key] = training_set(None, data, runs, images)
        one, other = (draws.values[name][:, 0, 0].tolist() for name in names)
        contrast = Contrast(label, *own, groups[reference], groups[own], (one, other), None)
        rare = rare_group(None, groups[reference] + groups[own], draws.truth)
        try:
            correlation = correlate_draws(draws, *names, train=learned_from[key], groups=rare)
            contrasts.append(replace(contrast, correlation=correlation))
        except WithheldError as error:
            contrasts.append(replace(contrast, withheld=str(error)))
    return contrasts
