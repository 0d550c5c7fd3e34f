"""What `explain` gathers from each run beside the parts, and those things as tables per method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gamblerlab.analysis import operating
from gamblerlab.analysis.cases import Finds, Prices, changed_objects, costliest_errors
from gamblerlab.analysis.contrast import levels
from gamblerlab.data.dataset import Dataset, Floats, Ints
from gamblerlab.evaluation.bootstrap import Draws
from gamblerlab.evaluation.causes import Diagnosis
from gamblerlab.evaluation.curves import RECALLS, PrecisionCurves
from gamblerlab.evaluation.parts import Parts, Target
from gamblerlab.evaluation.precision import once_each
from gamblerlab.evaluation.scores import absent_class_notes


@dataclass(frozen=True)
class RunDetails:
    """All at the first IoU threshold of the figure that is explained."""

    curves: Floats  # (K, 101)
    banded: Ints  # the classes whose curves the bootstrap draws too
    outcomes: operating.Outcomes
    true_image: Ints  # of each true box that counts
    confusions: pd.DataFrame
    cases: pd.DataFrame
    finds: Finds
    notes: list[str]

    @classmethod
    def of(cls, diagnosis: Diagnosis, parts: Parts, target: Target, examples: int) -> "RunDetails":
        table, threshold, area = diagnosis.table, target.thresholds[0], target.area
        curves = PrecisionCurves(table, threshold, area)
        outcomes = operating.Outcomes.of(table, threshold)
        true_image = table.truth.objects.image[table.counted[:, 0]]
        least = operating.best_threshold(outcomes, len(true_image))
        prices = Prices(diagnosis, threshold, area, parts.scopes[target.scope][1])
        notes = absent_class_notes(table)
        if not outcomes.are_probabilities:
            notes.append("Its scores are not from 0 to 1, so their calibration is not measured.")
        return cls(
            curves.by_class(once_each(table))[..., 0],
            curves.banded,
            outcomes,
            true_image,
            # With no hit there is no best threshold, and every detection is shown.
            operating.confusions(diagnosis, threshold, least if least < np.inf else -np.inf),
            costliest_errors(diagnosis, prices, threshold, area, examples),
            Finds.of(table, prices, threshold, area),
            notes,
        )


def curves(draws: Draws, side: str, runs: Sequence[RunDetails]) -> pd.DataFrame:
    """The mean over classes, which has no `id`, and then each class, those with bands first."""
    truth, banded = draws.truth, runs[0].banded
    mean = np.mean([run.curves for run in runs], axis=0)
    others = np.setdiff1d(np.flatnonzero(~np.isnan(mean[:, 0])), banded)
    names = np.array(truth.names, object)[others].repeat(len(RECALLS))
    plain = pd.DataFrame({"name": names, "value": mean[others].ravel()})
    table = pd.concat([levels(draws, side, draws.rows("curve")), plain], ignore_index=True)
    ids = np.array([None, *truth.category_ids[[*banded, *others]].tolist()], object)
    table["id"], table["recall"] = ids.repeat(len(RECALLS)), np.tile(range(len(RECALLS)), len(ids))
    table = table.rename(columns={"value": "precision"})
    return table[["id", "name", "recall", "precision", "low", "high"]]


def operating_point(runs: Sequence[RunDetails], fold: Ints) -> pd.DataFrame:
    rows = [
        operating.operating_point(run.outcomes, run.true_image, fold)
        | {"calibration_error": operating.calibration_error(operating.reliability(run.outcomes))}
        for run in runs
    ]
    return pd.DataFrame(rows).mean().to_frame().T


def confusion(truth: Dataset, runs: Sequence[RunDetails]) -> pd.DataFrame:
    """The pairs that occur. The background has no id and no name."""
    counts = pd.concat([run.confusions for run in runs]).groupby(["true", "predicted"]).sum()
    pairs = counts.reset_index()
    ids, names = (
        np.array([*each, None], object) for each in (truth.category_ids.tolist(), truth.names)
    )
    columns = {}
    for which in ("true", "predicted"):
        columns[f"{which}_id"], columns[which] = ids[pairs[which]], names[pairs[which]]
    count = pairs["count"] / len(runs) if len(runs) > 1 else pairs["count"]
    return pd.DataFrame(columns, dtype=object).assign(count=count)


def reliability(runs: Sequence[RunDetails]) -> pd.DataFrame:
    """The bins hold the detections of all runs. The error is the mean of the runs' own."""
    own = [operating.reliability(run.outcomes) for run in runs]
    bins = pd.concat(own)
    means = ["score", "precision"]
    bins[means] = bins[means].mul(bins["detections"], axis=0)
    pooled = bins.groupby(["from", "to"]).sum().reset_index()
    pooled[means] = pooled[means].div(pooled["detections"], axis=0)
    return pooled.assign(calibration_error=pd.Series(map(operating.calibration_error, own)).mean())


def cases(
    truth: Dataset, runs: Mapping[str, Sequence[RunDetails]], count: int
) -> tuple[pd.DataFrame, dict[str, int]]:
    """Each side's costliest errors, and with two sides the objects that have "changed" hands."""
    tables = [own[0].cases.assign(side=side) for side, own in runs.items()]
    changed: dict[str, int] = {}
    if len(runs) == 2:
        baseline, method = ([run.finds for run in own] for own in runs.values())
        objects, changed = changed_objects(truth, baseline, method, count)
        tables.append(objects.assign(side="changed"))
    table = pd.concat(tables, ignore_index=True)
    table.insert(0, "side", table.pop("side"))
    table.insert(3, "image_id", np.array(truth.image_ids, object)[table["image"]])
    return table, changed
