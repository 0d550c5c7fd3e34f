"""`correlate`: what kind of class does a method help?"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from gamblerlab.analysis.comparison import Comparison, Groups, compare_draws
from gamblerlab.analysis.properties import class_measures, measure_clutter
from gamblerlab.columns import LABELS
from gamblerlab.data.categories import compare_categories
from gamblerlab.data.dataset import Dataset, Floats
from gamblerlab.data.load import Data
from gamblerlab.data.problems import raise_fatal
from gamblerlab.evaluation.bootstrap import Draws
from gamblerlab.evaluation.inputs import (
    Results,
    image_folder,
    runs_among,
    training_set,
)
from gamblerlab.evaluation.options import Options, load_and_draw
from gamblerlab.evaluation.precision import AveragePrecision
from gamblerlab.evaluation.uncertainty import rank_correlation
from gamblerlab.files import PathLike
from gamblerlab.reporting.outputs import Output, Saveable

BASELINE = "baseline"
# Each property and the measure behind it. The first three go by the thesis's names.
PROPERTIES = {"frequency": "instances", "size": "scale", "entropy": "instances_per_image"}
PROPERTIES |= {name: name for name in ("cpl", "neighbours", "clutter")}


@dataclass(frozen=True, repr=False)
class Correlation(Saveable):
    """How the per-class difference goes with each property of the classes.

    `classes` is the comparison's table for the classes that have instances, with a column per
    property. `correlations` has Spearman's `rho` per property, with its 95% interval; `points`
    has the pairs that each was computed from.
    """

    comparison: Comparison
    classes: pd.DataFrame
    correlations: pd.DataFrame
    points: pd.DataFrame
    source: str  # the set that the properties describe
    proposals: str | None  # the method behind clutter
    naive: float  # the plain rank correlation with baseline AP, which noise pulls down

    @property
    def sentences(self) -> list[str]:
        comparison = self.comparison
        basis = [comparison.scope, comparison.basis.scored, comparison.basis.resampled]
        return [
            comparison.verdict,
            f"Class properties are from {self.source}.",
            *basis,
            *comparison.notes,
        ]

    def outputs(self) -> list[Output]:
        from gamblerlab.plots import differences

        covered = "images only" if self.comparison.runs == (1, 1) else "images and seeds"
        source = f"Class properties are from {self.source}."
        outputs = []
        for name in self.correlations["property"]:
            label, remark = "Baseline AP", "Sorting by the baseline alone tilts the differences."
            if name != BASELINE:
                label, remark = LABELS[PROPERTIES[name]], source
            caption = f"{remark} Bars are 95% intervals over {covered}."
            draw = partial(differences.sorted_classes, by=name, label=label, caption=caption)
            outputs.append(
                Output(f"by-{name}", self.classes.sort_values(name, kind="stable"), draw)
            )
        draw = partial(differences.scatter, correlations=self.correlations, caption=source)
        return [
            Output("correlations", self.correlations),
            Output("scatter", self.points, draw),
            *outputs,
        ]

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": self.comparison.verdict,
            "scope": self.comparison.scope,
            **self.comparison.basis.to_json(),
            "notes": self.comparison.notes,
            "properties_from": self.source,
            "proposals": self.proposals,
            "correlations": self.correlations.to_dict("records"),
            "naive_baseline_correlation": self.naive,
            "classes": self.classes.to_dict("records"),
        }


def correlate(
    data: Data | None,
    baseline: Results,
    method: Results,
    *,
    train: Data | None = None,
    clutter: bool = False,
    proposals: PathLike | None = None,
    **options: Unpack[Options],
) -> Correlation:
    """Relate per-class differences to the properties of the classes, and to baseline AP.

    Arguments are as for `compare`. Properties come from the training set: `train`, or else the
    runs' own, or else the training split of the folder `data`. Failing those, from `data` itself.
    Clutter is among them with `proposals` for that set, or with `clutter`, which searches it.
    """
    sides = {"baseline": baseline, "method": method}
    benchmark, draws = load_and_draw(data, sides, [AveragePrecision], **options)
    runs = runs_among(benchmark.results)
    learned_from = training_set(train, data, runs, options.get("images"))
    measured = None
    if clutter or proposals:
        measured = measure_clutter(
            learned_from or benchmark.truth,
            Path(proposals) if proposals else None,
            image_folder(options.get("images"), runs, data),
        )
    return correlate_draws(draws, train=learned_from, clutter=measured, seed=options.get("seed", 0))


def correlate_draws(
    draws: Draws,
    baseline: str = "baseline",
    method: str = "method",
    *,
    train: Dataset | None = None,
    clutter: tuple[Floats, str] | None = None,
    seed: int = 0,
    groups: Groups | None = None,
) -> Correlation:
    """`clutter` is each class's, and the name of the proposal method."""
    comparison = compare_draws(draws, baseline, method, groups)
    measures = class_measures(train or draws.truth, seed)
    if clutter:
        measures["clutter"] = clutter[0]
    properties = pd.DataFrame(
        {name: measures[own] for name, own in PROPERTIES.items() if own in measures}
    )
    if train:
        position, conflicts = compare_categories(
            train.category_ids.tolist(), train.names, draws.truth
        )
        raise_fatal(conflicts)
        # Of Roboflow's parent and child of one name, the child has the boxes.
        properties = properties.set_axis(position).sort_values("frequency", kind="stable")
        properties = properties[~properties.index.duplicated(keep="last")]
        properties = properties.reindex(comparison.classes.index).fillna({"frequency": 0})
    classes = comparison.classes.join(properties)

    pairs = {
        name: (LABELS[PROPERTIES[name]], classes[name], classes["difference"])
        for name in properties.columns
    }
    one, other = (draws.values[name][:, draws.rows("class"), 0] for name in (baseline, method))
    partners = draws.partners(baseline, method)
    # The held-out run's partner shares its luck, so that is held out too.
    pairs[BASELINE] = _unbiased_baseline(one, other if partners is None else other[partners[1:]])
    points, rows = [], []
    for name, (label, x, y) in pairs.items():
        own = pd.DataFrame({"property": name, "name": classes["name"], "value": x, "difference": y})
        own = own.assign(verdict=classes["verdict"]).dropna()
        rho = rank_correlation(own["value"].to_numpy(), own["difference"].to_numpy())
        points.append(own)
        rows.append((name, label, *rho, len(own)))
    classes = classes[classes["instances"] > 0].reset_index(drop=True)
    used = train or draws.truth
    return Correlation(
        comparison,
        classes,
        pd.DataFrame(rows, columns=["property", "label", "rho", "low", "high", "classes"]),
        pd.concat(points, ignore_index=True),
        f"the {'training' if train else 'validation'} set ({used.split.name})",
        clutter[1] if clutter else None,
        rank_correlation(classes["baseline"].to_numpy(), classes["difference"].to_numpy())[0],
    )


def _unbiased_baseline(baseline: Floats, method: Floats) -> tuple[str, Any, Any]:
    """A measure of each class's AP whose noise is unrelated to that of the gain beside it.

    A class on which the baseline was unlucky looks both hard and improved. With several baseline
    runs, one ranks the classes and the others measure the gain. With one, classes are ranked by
    the mean of all runs, in which the two sides' luck weighs alike (Oldham's method).
    """
    if len(baseline) > 1:
        return "AP of a held-out baseline run", baseline[0], method.mean(0) - baseline[1:].mean(0)
    return (
        "Mean AP of all runs",
        np.vstack([baseline, method]).mean(0),
        method.mean(0) - baseline[0],
    )
