"""`compare`: is the difference between two detectors real, and on which classes?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gamblerlab.analysis.arms import Arms, load_arms
from gamblerlab.analysis.uncertainty import ALPHA, estimate, q_values
from gamblerlab.data.coco import images_per_class
from gamblerlab.data.dataset import Dataset, Flags, Floats, Ints
from gamblerlab.data.load import load_dataset
from gamblerlab.errors import InputError, unknown_name
from gamblerlab.evaluation.inputs import runs_among
from gamblerlab.evaluation.precision import defined_mean
from gamblerlab.evaluation.protocol import ProtocolName
from gamblerlab.evaluation.resampling import Resampled
from gamblerlab.files import PathLike, Paths, as_paths

# Below these, a resample cannot show how much a figure would vary on other images.
MIN_INSTANCES = 10
MIN_IMAGES = 5
TOO_FEW = "too few"
Groups = Mapping[str, Sequence[str | int]]  # classes by name or id


@dataclass(frozen=True)
class Comparison:
    """Differences are method minus baseline, in points, with 95% intervals from `low` to `high`.

    `summary` has a row per figure and named group, and `classes` a row per class. A row's
    `verdict` is "better", "worse", "unclear" or "too few"; for classes it follows `q`.
    """

    summary: pd.DataFrame
    classes: pd.DataFrame
    runs: tuple[int, int]  # baseline, method
    images: int
    resamples: int
    detectable: float  # the smallest difference in AP that would be found four times in five
    notes: tuple[str, ...]

    @property
    def verdict(self) -> str:
        row = self.summary.iloc[0]
        noun = "checkpoint" if self.runs == (1, 1) else ""
        method, baseline = (f"{side} {noun}".strip() for side in ("method", "baseline"))
        figure = f"{row['difference']:+.2f} AP"
        if row["verdict"] == TOO_FEW:
            return f"The difference is {figure}, but the validation set is too small to judge it."
        figure += f" (95% interval {row['low']:+.2f} to {row['high']:+.2f})"
        if row["verdict"] == "unclear":
            return (
                f"There is no clear difference between the {method} and the {baseline}: {figure}."
            )
        return f"The {method} is {row['verdict']} than the {baseline}: {figure}."

    @property
    def scope(self) -> str:
        """What the intervals cover, and what they do not."""
        images = f"{self.resamples:,} resamples of {self.images:,} images"
        if self.runs == (1, 1):
            return (
                "With one run a side, this compares two checkpoints, not two methods: intervals "
                f"cover the choice of images ({images}), but not training seeds."
            )
        lone = " The side with one run is taken to vary as the other does." * (1 in self.runs)
        return (
            f"Intervals cover training seeds ({self.runs[0]} baseline and {self.runs[1]} method "
            f"runs) and the choice of images ({images}).{lone}"
        )

    @property
    def remarks(self) -> list[str]:
        """The sentences that go under the verdict."""
        tally = self.classes["verdict"].value_counts()
        better, worse, unclear, few = (
            tally.get(name, 0) for name in ("better", "worse", "unclear", TOO_FEW)
        )
        classes = (
            f"Classes at a false discovery rate of {ALPHA:.0%}: {better:,} better, "
            f"{worse:,} worse, {unclear:,} unclear, and {few:,} with too few instances to judge."
        )
        power = f"The smallest difference it would detect 4 times in 5 is {self.detectable:.2f} AP."
        return [self.scope, *([] if np.isnan(self.detectable) else [power]), classes, *self.notes]

    def to_json(self) -> dict[str, Any]:
        named = self.summary["group"]
        figures = self.summary.drop(columns="group")
        return {
            "verdict": self.verdict,
            "scope": self.scope,
            **figures[~named].set_index("name").to_dict("index"),  # type: ignore[dict-item]
            "detectable": self.detectable,
            "runs": dict(zip(("baseline", "method"), self.runs, strict=True)),
            "images": self.images,
            "resamples": self.resamples,
            "notes": self.notes,
            "groups": figures[named].to_dict("records"),
            "classes": self.classes.to_dict("records"),
        }


def compare(
    data: PathLike | None,
    baseline: Paths,
    method: Paths,
    *,
    groups: Groups | None = None,
    train: PathLike | None = None,
    split: str | None = None,
    protocol: ProtocolName = "auto",
    max_detections: int | None = None,
    resamples: int = 1000,
    seed: int = 0,
) -> Comparison:
    """Compare two detectors, each given as one result or as one per training seed.

    Results are COCO results files, run folders (which need no `data`) or detectron2 output
    folders. `groups` names sets of classes that get a row each; so do the rare classes of a
    long-tailed training set, from the runs or from `train`.
    """
    sides = as_paths(baseline), as_paths(method)
    arms = load_arms(
        data,
        *sides,
        split=split,
        protocol=protocol,
        max_detections=max_detections,
        resamples=resamples,
        seed=seed,
    )
    return compare_arms(arms, rare_group(train, sides[0], arms.truth) | dict(groups or {}))


def rare_group(
    train: PathLike | None, results: list[Path], truth: Dataset
) -> dict[str, Sequence[str | int]]:
    if train is None:
        history = next((run.record.history for run in runs_among(results)), ())
    else:
        history = load_dataset(train).history
    rare = [name for step in history for name in step.get("rare", ()) if name in truth.names]
    return {"long tail": rare} if rare else {}


def compare_arms(arms: Arms, groups: Groups | None = None) -> Comparison:
    truth = arms.truth
    members = {name: _members(truth, name, listed) for name, listed in (groups or {}).items()}
    names = list(arms.baseline[0].summary)

    def figures(run: Resampled) -> Floats:
        grouped = [defined_mean(run.classes[each]) for each in members.values()]
        return np.array([*run.summary.values(), *grouped])

    category, scored = truth.objects.category, arms.counted[:, 0]
    bearing = dict.fromkeys(names, scored) | dict(
        zip(("APs", "APm", "APl"), arms.counted.T[1:], strict=True)
    )
    if truth.federation and "APr" in names:
        frequency = np.array(truth.federation.frequency)[category]
        bearing |= {f"AP{group}": scored & (frequency == group) for group in "rcf"}
    boxes = [*bearing.values(), *(scored & each[category] for each in members.values())]
    summary, detectable = _table(
        [np.array([figures(run) for run in side]) for side in (arms.baseline, arms.method)],
        np.array([each.sum() for each in boxes]),
        np.array([len(np.unique(truth.objects.image[each])) for each in boxes]),
        per_class=False,
    )
    summary.insert(0, "name", [*names, *members])
    summary["group"] = np.arange(len(summary)) >= len(names)

    count = len(truth.names)
    classes, _ = _table(
        [np.array([run.classes for run in side]) for side in (arms.baseline, arms.method)],
        np.bincount(category[scored], minlength=count),
        images_per_class(truth.objects[scored], count),
        per_class=True,
    )
    classes.insert(0, "name", truth.names)
    classes.insert(0, "id", truth.category_ids)
    return Comparison(
        summary,
        classes,
        (len(arms.baseline), len(arms.method)),
        len(truth.image_ids),
        arms.baseline[0].classes.shape[1] - 1,
        float(detectable[0]),
        arms.notes,
    )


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


def _table(
    sides: list[Floats], instances: Ints, images: Ints, *, per_class: bool
) -> tuple[pd.DataFrame, Floats]:
    """A row per figure, and the smallest difference detectable in each."""
    judged = (instances >= MIN_INSTANCES) & (images >= MIN_IMAGES)
    blank = np.where(judged, 0, np.nan)
    estimates = {
        "baseline": estimate(sides[:1], [1], images),
        "method": estimate(sides[1:], [1], images),
        "difference": estimate(sides, [-1, 1], images),
    }
    if per_class:
        estimates = {name: each.moderated(judged) for name, each in estimates.items()}
    columns: dict[str, Any] = {"instances": instances, "images": images}
    columns |= {name: each.value for name, each in estimates.items()}
    for name, each in reversed(estimates.items()):
        prefix, floor = ("", -100) if name == "difference" else (f"{name}_", 0)
        for end, sign in (("low", -1), ("high", 1)):
            columns[prefix + end] = (each.value + sign * each.margin()).clip(floor, 100) + blank

    difference = estimates["difference"]
    columns["p"] = evidence = difference.p_value() + blank
    if per_class:
        columns["q"] = evidence = q_values(evidence)
    columns["verdict"] = np.select(
        [instances == 0, ~judged, evidence >= ALPHA, difference.value > 0],
        ["no instances", TOO_FEW, "unclear", "better"],
        "worse",
    )
    return pd.DataFrame(columns), difference.detectable() + blank
