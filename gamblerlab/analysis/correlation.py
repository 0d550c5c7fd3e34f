"""`correlate`: what kind of class does a method help?"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gamblerlab.analysis.arms import Arms, load_arms, training_set
from gamblerlab.analysis.comparison import Comparison, Groups, compare_arms
from gamblerlab.analysis.properties import LABELS, class_measures, measure_clutter
from gamblerlab.analysis.uncertainty import rank_correlation
from gamblerlab.data.categories import compare_categories
from gamblerlab.data.dataset import Dataset, Floats
from gamblerlab.data.problems import raise_fatal
from gamblerlab.evaluation.protocol import ProtocolName
from gamblerlab.files import PathLike, Paths, as_paths

BASELINE = "baseline"
# Each property and the measure behind it. The first three go by the thesis's names.
PROPERTIES = {"frequency": "instances", "size": "scale", "entropy": "instances_per_image"}
PROPERTIES |= {name: name for name in ("cpl", "neighbours", "clutter")}


@dataclass(frozen=True)
class Correlation:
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

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": self.comparison.verdict,
            "scope": self.comparison.scope,
            "properties_from": self.source,
            "proposals": self.proposals,
            "correlations": self.correlations.to_dict("records"),
            "naive_baseline_correlation": self.naive,
            "classes": self.classes.to_dict("records"),
        }


def correlate(
    data: PathLike | None,
    baseline: Paths,
    method: Paths,
    *,
    train: PathLike | None = None,
    clutter: bool = False,
    proposals: PathLike | None = None,
    split: str | None = None,
    protocol: ProtocolName = "auto",
    max_detections: int | None = None,
    resamples: int = 1000,
    seed: int = 0,
) -> Correlation:
    """Relate per-class differences to the properties of the classes, and to baseline AP.

    Arguments are as for `compare`. Properties come from the training set: `train`, or else the
    runs' own, or else the training split of the folder `data`. Failing those, from `data` itself.
    Clutter is among them with `proposals` for that set, or with `clutter`, which searches it.
    """
    sides = as_paths(baseline), as_paths(method)
    learned_from = training_set(train, data, sides[0] + sides[1])
    arms = load_arms(
        data,
        *sides,
        split=split,
        protocol=protocol,
        max_detections=max_detections,
        resamples=resamples,
        seed=seed,
    )
    measured = None
    if clutter or proposals:
        measured = measure_clutter(
            learned_from or arms.truth, Path(proposals) if proposals else None, None
        )
    return correlate_arms(arms, learned_from, measured, seed)


def correlate_arms(
    arms: Arms,
    train: Dataset | None = None,
    clutter: tuple[Floats, str] | None = None,
    seed: int = 0,
    groups: Groups | None = None,
) -> Correlation:
    """`clutter` is each class's, and the name of the proposal method."""
    comparison = compare_arms(arms, groups)
    measures = class_measures(train or arms.truth, seed)
    if clutter:
        measures["clutter"] = clutter[0]
    properties = pd.DataFrame(
        {name: measures[own] for name, own in PROPERTIES.items() if own in measures}
    )
    if train:
        position, conflicts = compare_categories(
            train.category_ids.tolist(), train.names, arms.truth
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
    pairs[BASELINE] = _hardness(arms)
    points, rows = [], []
    for name, (label, x, y) in pairs.items():
        own = pd.DataFrame({"property": name, "name": classes["name"], "value": x, "difference": y})
        own = own.assign(verdict=classes["verdict"]).dropna()
        rho = rank_correlation(own["value"].to_numpy(), own["difference"].to_numpy())
        points.append(own)
        rows.append((name, label, *rho, len(own)))
    classes = classes[classes["instances"] > 0].reset_index(drop=True)
    used = train or arms.truth
    return Correlation(
        comparison,
        classes,
        pd.DataFrame(rows, columns=["property", "label", "rho", "low", "high", "classes"]),
        pd.concat(points, ignore_index=True),
        f"the {'training' if train else 'validation'} set ({used.split.name})",
        clutter[1] if clutter else None,
        rank_correlation(classes["baseline"].to_numpy(), classes["difference"].to_numpy())[0],
    )


def _hardness(arms: Arms) -> tuple[str, Any, Any]:
    """A measure of each class's AP whose noise is unrelated to that of the gain beside it.

    A class on which the baseline was unlucky looks both hard and improved. With several baseline
    runs, one ranks the classes and the others measure the gain. With one, classes are ranked by
    the mean of all runs, in which the two sides' luck weighs alike (Oldham's method).
    """
    baseline: Floats = np.array([run.classes[:, 0] for run in arms.baseline])
    method: Floats = np.array([run.classes[:, 0] for run in arms.method])
    if len(baseline) > 1:
        return "AP of a held-out baseline run", baseline[0], method.mean(0) - baseline[1:].mean(0)
    return (
        "Mean AP of all runs",
        np.vstack([baseline, method]).mean(0),
        method.mean(0) - baseline[0],
    )
