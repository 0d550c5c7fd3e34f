"""`leaderboard`: any number of methods in one table, with the ranks that each could hold."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any, Unpack

import numpy as np
import pandas as pd

from gamblerlab.analysis.comparison import seed_table
from gamblerlab.analysis.contrast import check_lost_images, nothing_learned
from gamblerlab.data.load import Data
from gamblerlab.errors import InputError
from gamblerlab.evaluation.bootstrap import Draws
from gamblerlab.evaluation.inputs import Results
from gamblerlab.evaluation.intervals import Evidence
from gamblerlab.evaluation.options import Options, load_and_draw, standard_metrics
from gamblerlab.evaluation.uncertainty import ALPHA, family_wise
from gamblerlab.reporting import rankings
from gamblerlab.reporting.basis import Basis
from gamblerlab.reporting.outputs import Output, Saveable


@dataclass(frozen=True, repr=False)
class Leaderboard(Saveable):
    """`methods` run from the best, with every summary figure and the headline's 95% interval.

    A method could hold any rank from its `best_rank` to its `worst_rank`. `pairs` has each
    difference in the headline figure, the higher ranked as its `method`; `q` is its p-value
    adjusted for all of the pairs. `unbeaten` says of each figure whether no method beats it.
    """

    methods: pd.DataFrame
    pairs: pd.DataFrame
    unbeaten: pd.DataFrame
    seeds: pd.DataFrame
    metric: str
    basis: Basis
    notes: tuple[str, ...]

    @property
    def sentences(self) -> list[str]:
        return rankings.sentences(self)

    def outputs(self) -> list[Output]:
        from gamblerlab.plots import forest

        return [
            Output("leaderboard", self.methods, partial(forest.methods, metric=self.metric)),
            Output("pairs", self.pairs),
            Output("seeds", self.seeds),
            Output("leaderboard.md", text=rankings.to_markdown(self)),
            Output("leaderboard.tex", text=rankings.to_latex(self)),
        ]

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": self.sentences[0],
            "metric": self.metric,
            **{
                name: getattr(self, name).to_dict("records")
                for name in ("methods", "pairs", "seeds")
            },
            **self.basis.to_json(),
            "notes": self.notes,
        }


def leaderboard(
    data: Data | None,
    methods: Mapping[str, Results],
    *,
    metric: str = "AP",
    **options: Unpack[Options],
) -> Leaderboard:
    """Rank named methods, each given as one result or as one per training seed.

    Results and `options` are as for `compare`. `metric` is the figure to rank by.
    """
    if len(methods) < 2:
        raise InputError("A leaderboard needs at least two methods. For one, use `evaluate`.")
    return rank(load_and_draw(data, methods, standard_metrics(metric), **options)[1], metric)


def rank(draws: Draws, metric: str = "AP") -> Leaderboard:
    headline = draws.row(metric)
    rows = [
        row
        for row in draws.rows("summary", "recall")
        if len(draws.figures[row].boxes) or row == headline
    ]
    evidence, at = Evidence.of(draws, np.array(rows)), rows.index(headline)
    figures = [draws.figures[row].name for row in rows]
    if not evidence.instances[at]:
        raise InputError(f"No true box bears on {figures[at]}, so it ranks nothing.")
    if draws.at_chance >= draws.values.keys() and evidence.judged[at]:
        raise nothing_learned()
    levels = {name: evidence.level(name) for name in draws.values}
    names = sorted(levels, key=lambda name: -levels[name].value[at])

    pairs = list(combinations(range(len(names)), 2))  # the higher, then the lower
    for higher, lower in pairs:
        check_lost_images(draws, names[lower], names[higher], headline)
    partners = [draws.partners(names[lower], names[higher]) for higher, lower in pairs]
    gaps = [
        evidence.difference(names[lower], names[higher], own)
        for (higher, lower), own in zip(pairs, partners, strict=True)
    ]
    withheld = np.array([{names[each] for each in pair} <= draws.at_chance for pair in pairs])
    p = np.where(evidence.judged & ~withheld[:, None], [each.p_value() for each in gaps], np.nan)
    q = np.column_stack([family_wise(column) for column in p.T])
    beats = np.zeros((len(names), len(names), len(rows)), bool)  # the first beats the second
    for (higher, lower), gap, clear in zip(pairs, gaps, q < ALPHA, strict=True):
        beats[higher, lower], beats[lower, higher] = (
            clear & (gap.value > 0),
            clear & (gap.value < 0),
        )

    methods = pd.DataFrame([levels[name].value for name in names], columns=figures)
    methods.insert(0, "runs", [len(draws.values[name]) for name in names])
    methods.insert(0, "name", names)
    methods[["low", "high"]] = np.array([evidence.ends(levels[name]) for name in names])[..., at]
    methods["best_rank"] = 1 + beats[..., at].sum(axis=0)
    methods["worst_rank"] = len(names) - beats[..., at].sum(axis=1)
    ends = np.array([evidence.ends(each, of_difference=True) for each in gaps])[..., at]
    ends[withheld] = np.nan
    table = pd.DataFrame(
        {
            "baseline": [names[lower] for _, lower in pairs],
            "method": [names[higher] for higher, _ in pairs],
            "difference": [each.value[at] for each in gaps],
            "low": ends[:, 0],
            "high": ends[:, 1],
            "p": p[:, at],
            "q": q[:, at],
            "paired": [each is not None for each in partners],
            "verdict": np.select(
                [withheld, np.isnan(q[:, at]), q[:, at] < ALPHA],
                ["withheld", "too few", "better"],
                "unclear",
            ),
        }
    )
    return Leaderboard(
        methods,
        table,
        pd.DataFrame(beats.sum(axis=0) == 0, names, figures),
        seed_table(draws, {name: name for name in names}, headline),
        figures[at],
        Basis.of(draws),
        tuple(dict.fromkeys(note for own in draws.notes.values() for note in own)),
    )
