"""What a set of runs shows: each arm against the baseline, at each value of the sweep."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from gamblerlab.analysis.arms import Known, load_arms, training_set
from gamblerlab.analysis.comparison import Comparison, rare_group
from gamblerlab.analysis.correlation import Correlation, correlate_arms
from gamblerlab.analysis.uncertainty import ALPHA, q_values
from gamblerlab.runs.folder import RunFolder
from gamblerlab.runs.sources import Sources
from gamblerlab.studies.design import Value

RESAMPLES = 1000
Groups = Mapping[tuple[str, Value | None], list[Path]]  # finished runs by arm and value


@dataclass(frozen=True)
class Contrast:
    """One arm, at one value of the sweep, against the baseline."""

    label: str
    arm: str
    value: Value | None
    reference: list[Path]
    runs: list[Path]
    correlation: Correlation

    @property
    def comparison(self) -> Comparison:
        return self.correlation.comparison


@dataclass(frozen=True)
class Findings:
    title: str
    swept: str | None
    baseline: str
    groups: Groups
    contrasts: list[Contrast]
    failures: list[str]
    published: Mapping[tuple[str, Value | None], float]

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per arm and value: both APs, their difference, its interval and `q`, and times."""
        rows = []
        for each in self.contrasts:
            overall = each.comparison.summary.iloc[0].drop(["name", "group", "instances", "images"])
            seeds = dict(zip(("baseline_seeds", "seeds"), each.comparison.runs, strict=True))
            published = {
                "published": self.published.get((each.arm, each.value), np.nan),
                "published_baseline": self.published.get((self.baseline, each.value), np.nan),
            }
            minutes = {
                name: np.median([RunFolder(run).minutes for run in runs])
                for name, runs in (("baseline_minutes", each.reference), ("minutes", each.runs))
            }
            own = {"label": each.label, "arm": each.arm, "value": each.value}
            row = own | seeds | overall.to_dict() | minutes
            rows.append(row | (published if self.published else {}))
        table = pd.DataFrame(rows)
        if rows:
            table["q"] = q_values(table["p"].to_numpy(np.float64))
            table["verdict"] = table["verdict"].mask(table["q"] >= ALPHA, "unclear")
        return table

    @property
    def verdict(self) -> str:
        if not self.contrasts:
            return (
                "No arm and its baseline both have a finished run, so there is nothing to compare."
            )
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


def label_of(arm: str, swept: str | None, value: Value | None) -> str:
    return arm if swept is None else f"{arm} at {swept} {value}"


def contrast_all(
    groups: Groups, baseline: str, swept: str | None, sources: Sources | None
) -> list[Contrast]:
    """`sources` says where the data lies now, which a reused run may not know."""
    val = sources.val if sources and not sources.held_out else None
    data, split = (val.data, val.split) if val else (None, None)
    pairs = [
        (label_of(arm, swept, value), arm, value, groups.get((baseline, value)), runs)
        for (arm, value), runs in groups.items()
        if arm != baseline
    ]
    if swept == "long-tail":  # the thesis's Figure 13a: what thinning does to the baseline itself
        pairs += [
            (
                f"{label_of(arm, swept, value)}, against all data",
                arm,
                value,
                groups.get((arm, 1)),
                runs,
            )
            for (arm, value), runs in groups.items()
            if arm == baseline and value != 1
        ]
    contrasts = []
    known: Known = {}
    for label, arm, value, reference, runs in pairs:
        if reference and runs:
            arms = load_arms(
                data,
                reference,
                runs,
                split=split,
                protocol="auto",
                max_detections=None,
                resamples=RESAMPLES,
                seed=0,
                known=known,
            )
            train = training_set(None, None, runs[:1])
            correlation = correlate_arms(arms, train, groups=rare_group(None, runs, arms.truth))
            contrasts.append(Contrast(label, arm, value, reference, runs, correlation))
    return contrasts
