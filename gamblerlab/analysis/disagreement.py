"""`viz-detections`: the images on which two detectors differ most."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from gamblerlab.analysis.photographs import Photograph, photograph
from gamblerlab.data.dataset import Dataset
from gamblerlab.data.locate import find_images
from gamblerlab.data.results import Detections
from gamblerlab.errors import InputError
from gamblerlab.evaluation.inputs import image_folder, load_matches, load_truth, settle_protocol
from gamblerlab.evaluation.matching import MatchTable, match
from gamblerlab.evaluation.protocol import ProtocolName
from gamblerlab.files import PathLike

CORNERS = ["x0", "y0", "x1", "y1"]
THRESHOLDS = np.arange(1, 20) / 20


@dataclass(frozen=True)
class Disagreement:
    """`boxes` has a row per box to draw: its `panel`, `outcome`, class `name`, `score`, corners."""

    photograph: Photograph
    gain: int  # the baseline's misses and false alarms less the method's
    boxes: pd.DataFrame


@dataclass(frozen=True)
class Disagreements:
    better: list[Disagreement]  # where the method gains most, most first
    worse: list[Disagreement]
    errors: pd.DataFrame  # each side's misses and false alarms in every image
    confidence: pd.DataFrame  # each side's detections and their mean score above each threshold


def viz_detections(
    data: PathLike | None,
    baseline: PathLike,
    method: PathLike,
    *,
    count: int = 3,
    min_score: float = 0.5,
    split: str | None = None,
    images: PathLike | None = None,
    protocol: ProtocolName = "auto",
    max_detections: int | None = None,
) -> Disagreements:
    """Find up to `count` images in each direction, for `gamblerlab.plots.detections` to draw.

    An error is a miss or a false alarm at IoU 0.5, among detections that score `min_score`.
    """
    if not 0 <= min_score <= 1 or count < 0:
        raise InputError("--min-score must be from 0 to 1, and --count at least 0.")
    sides = {"method": Path(method), "baseline": Path(baseline)}
    paths = list(sides.values())
    truth = load_truth(data, split, paths)
    rules = settle_protocol(truth, paths, protocol, max_detections)
    everything = {side: load_matches(truth, path, rules)[0] for side, path in sides.items()}
    shown = {side: found[found.score >= min_score] for side, found in everything.items()}
    boxes = pd.concat(
        [
            _outcomes(found, match(truth, found, rules)).assign(panel=side)
            for side, found in shown.items()
        ]
        + [_true_boxes(truth).assign(panel="truth")]
    )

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
            own = boxes[boxes["image"] == at][["panel", "outcome", "name", "score", *CORNERS]]
            file = find_images(one, image_folder(images, paths))[0]
            found.append(Disagreement(photograph(one, file), int(gain[at]), own))
        return found

    confidence = [
        (side, threshold, len(above), above.mean() if len(above) else np.nan)
        for side, found in everything.items()
        for threshold in THRESHOLDS
        for above in [found.score[found.score >= threshold]]
    ]
    columns = ["side", "threshold", "detections", "mean_score"]
    return Disagreements(
        extremes(1), extremes(-1), errors, pd.DataFrame(confidence, columns=columns)
    )


def _true_boxes(truth: Dataset) -> pd.DataFrame:
    objects = truth.objects
    return pd.DataFrame(objects.boxes, columns=CORNERS).assign(
        image=objects.image,
        name=np.array(truth.names, object)[objects.category],
        outcome=np.where(objects.crowd | objects.difficult, "not scored", "object"),
    )


def _outcomes(found: Detections, table: MatchTable) -> pd.DataFrame:
    """Every detection and every missed box, judged at the first IoU threshold, 0.5."""
    outcome = np.full(len(found), "not scored", object)
    outcome[table.row[table.hit[:, 0] & 1 > 0]] = "hit"
    outcome[table.row[table.false_alarm[:, 0] & 1 > 0]] = "false alarm"
    detections = pd.DataFrame(found.boxes, columns=CORNERS).assign(
        image=found.image,
        name=np.array(table.truth.names, object)[found.category],
        outcome=outcome,
        score=found.score,
    )
    missed = table.counted[:, 0] & (table.found[:, 0] & 1 == 0)
    return pd.concat([detections, _true_boxes(table.truth)[missed].assign(outcome="miss")])
