"""`viz-detections`: the images on which two detectors differ most."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Unpack

import numpy as np
import pandas as pd

from gamblerlab.columns import CORNERS
from gamblerlab.data.dataset import Dataset
from gamblerlab.data.load import Data
from gamblerlab.data.locate import find_images
from gamblerlab.data.thumbnails import Thumbnail, thumbnail
from gamblerlab.errors import InputError
from gamblerlab.evaluation.inputs import (
    Results,
    Scoring,
    as_result,
    image_folder,
    load_benchmark,
    runs_among,
)
from gamblerlab.evaluation.matching import MatchTable, match
from gamblerlab.evaluation.pairs import Pairs
from gamblerlab.files import file_stem
from gamblerlab.reporting.outputs import Output, Saveable

THRESHOLDS = np.arange(1, 20) / 20


@dataclass(frozen=True)
class Disagreement:
    """`boxes` has a row per box to draw: its `panel`, `outcome`, class `name`, `score`, corners.

    `differs` marks an object that only one side finds, its hit, and one side's own false alarm.
    """

    image: Thumbnail
    gain: int  # the baseline's misses and false alarms less the method's
    boxes: pd.DataFrame


@dataclass(frozen=True, repr=False)
class Disagreements(Saveable):
    better: list[Disagreement]  # where the method gains most, most first
    worse: list[Disagreement]
    errors: pd.DataFrame  # each side's misses and false alarms in every image
    confidence: pd.DataFrame  # each side's detections and their mean score above each threshold
    min_score: float

    @property
    def sentences(self) -> list[str]:
        gain = self.errors["gain"]
        return [
            f"At score {self.min_score:g}, the method makes fewer errors in {(gain > 0).sum():,} "
            f"images, more in {(gain < 0).sum():,}, and as many in {(gain == 0).sum():,}."
        ]

    def outputs(self) -> list[Output]:
        from gamblerlab.plots import detections

        return [
            Output("confidence", self.confidence, detections.confidence),
            Output("errors", self.errors),
            *(
                Output(
                    f"{direction}-{at}-{file_stem(case.image.id)}",
                    case.boxes,
                    partial(detections.side_by_side, image=case.image),
                )
                for direction, cases in (("better", self.better), ("worse", self.worse))
                for at, case in enumerate(cases, 1)
            ),
        ]


def viz_detections(
    data: Data | None,
    baseline: Results,
    method: Results,
    *,
    count: int = 3,
    min_score: float = 0.5,
    **options: Unpack[Scoring],
) -> Disagreements:
    """Find up to `count` images in each direction, for `gamblerlab.plots.detections` to draw.

    An error is a miss or a false alarm at IoU 0.5, among detections that score `min_score`.
    """
    if not 0 <= min_score <= 1 or count < 0:
        raise InputError("--min-score must be from 0 to 1, and --count at least 0.")
    sides = {"method": as_result(method, "method"), "baseline": as_result(baseline, "baseline")}
    benchmark = load_benchmark(data, sides, **options)
    truth, rules = benchmark.truth, benchmark.protocol
    folder = image_folder(options.get("images"), runs_among(benchmark.results), data)
    everything = {side: benchmark.match(result).detections for side, result in sides.items()}
    shown = {side: found[found.score >= min_score] for side, found in everything.items()}
    boxes = _boxes({side: match(truth, found, rules) for side, found in shown.items()})

    errors = pd.DataFrame({"image_id": truth.image_ids})
    for side in sides:
        for outcome, column in (("miss", "misses"), ("false alarm", "false_alarms")):
            own = boxes["image"][(boxes["panel"] == side) & (boxes["outcome"] == outcome)]
            errors[f"{side}_{column}"] = np.bincount(own, minlength=len(errors))
    errors["gain"] = gain = errors.filter(like="baseline").sum(axis=1) - errors.filter(
        like="method"
    ).sum(axis=1)

    def extremes(sign: int) -> list[Disagreement]:
        found = []
        for at in (sign * gain[sign * gain > 0]).nlargest(count).index:
            one = truth.select(np.arange(len(errors)) == at)
            own = boxes[boxes["image"] == at][
                ["panel", "outcome", "name", "score", *CORNERS, "differs"]
            ]
            file = find_images(one, folder)[0]
            found.append(Disagreement(thumbnail(one, file), int(gain[at]), own))
        return found

    confidence = [
        (side, threshold, len(above), above.mean() if len(above) else np.nan)
        for side, found in everything.items()
        for threshold in THRESHOLDS
        for above in [found.score[found.score >= threshold]]
    ]
    columns = ["side", "threshold", "detections", "mean_score"]
    return Disagreements(
        extremes(1), extremes(-1), errors, pd.DataFrame(confidence, columns=columns), min_score
    )


def _true_boxes(truth: Dataset) -> pd.DataFrame:
    objects = truth.objects
    return pd.DataFrame(objects.boxes, columns=CORNERS).assign(
        image=objects.image,
        name=np.array(truth.names, object)[objects.category],
        outcome=np.where(objects.crowd | objects.difficult, "not scored", "object"),
    )


def _boxes(tables: Mapping[str, MatchTable]) -> pd.DataFrame:
    """Every detection, missed box and true box, judged at the first IoU threshold, 0.5."""
    one, other = tables.values()
    truth = one.truth
    contested = ((one.found[:, 0] ^ other.found[:, 0]) & 1 > 0) & one.counted[:, 0]
    true_boxes = _true_boxes(truth).assign(differs=contested)
    parts = []
    for (side, table), rival in zip(tables.items(), (other, one), strict=True):
        found, (hit, alarm) = table.detections, table.outcomes()
        outcome, differs = np.full(len(found), "not scored", object), np.zeros(len(found), bool)
        outcome[table.row[hit]], outcome[table.row[alarm]] = "hit", "false alarm"
        takers = table.taken_by[contested, 0]
        differs[table.row[takers[takers >= 0]]] = True
        alarms = table.row[alarm]
        pairs = Pairs.of(found[alarms], rival.detections[rival.row[rival.outcomes()[1]]], 0.5)
        differs[np.delete(alarms, pairs.one[pairs.alike])] = True
        detections = pd.DataFrame(found.boxes, columns=CORNERS).assign(
            image=found.image,
            name=np.array(truth.names, object)[found.category],
            outcome=outcome,
            score=found.score,
            differs=differs,
        )
        missed = table.counted[:, 0] & (table.found[:, 0] & 1 == 0)
        parts += [
            each.assign(panel=side)
            for each in (detections, true_boxes[missed].assign(outcome="miss"))
        ]
    return pd.concat([*parts, true_boxes.assign(panel="truth")])
