"""One detector's scores on one dataset."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gamblerlab.data.checks import BEARS_ON_SCORES
from gamblerlab.data.dataset import Dataset, Floats, Ints
from gamblerlab.evaluation.matching import MatchTable
from gamblerlab.evaluation.precision import AveragePrecision, once_each
from gamblerlab.evaluation.protocol import NO_CAP
from gamblerlab.evaluation.recall import AverageRecall
from gamblerlab.reporting.outputs import Output, Saveable

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Verification:
    """The official scorer's figures for the same files."""

    scorer: str
    summary: dict[str, float | None]
    agrees: bool
    explanation: str


@dataclass(frozen=True, repr=False)
class Evaluation(Saveable):
    """AP and AR in points, `None` where undefined, with the match table that it came from."""

    summary: dict[str, float | None]
    matches: MatchTable
    precision: Floats  # (K, 4, T): class, area range, IoU threshold
    verification: Verification | None = None
    recall: dict[str, float | None] = field(default_factory=dict)
    extra_notes: tuple[str, ...] = ()
    intervals: dict[str, tuple[float, float]] | None = None
    metric: str = "AP"  # the headline figure

    def __repr__(self) -> str:
        shown = list(self.summary.items())[:3]
        figures = ", ".join(f"{name} {value:.2f}" for name, value in shown if value is not None)
        return (
            f"<Evaluation of {self.iou_type} on {self.split} ({self.images:,} images, "
            f"{self.instances:,} true boxes): {figures or 'nothing to score'}>"
        )

    @property
    def split(self) -> str:
        return self.matches.truth.split.name

    @property
    def images(self) -> int:
        return len(self.matches.truth.image_ids)

    @property
    def instances(self) -> int:
        """The true boxes that count: not crowds, nor difficult objects."""
        return int(self.matches.counted[:, 0].sum())

    @property
    def iou_type(self) -> str:
        return self.matches.protocol.iou_type

    @cached_property
    def class_rows(self) -> list[dict[str, Any]]:
        truth, instances = self.matches.truth, class_instances(self.matches)
        return [
            {
                "id": int(truth.category_ids[k]),
                "name": name,
                "instances": int(instances[k]),
                "AP": optional(self.precision[k, 0].mean()),
                "AP50": optional(self.precision[k, 0, 0]),
                "AP75": optional(self.precision[k, 0, 5]) if "AP75" in self.summary else None,
            }
            for k, name in enumerate(truth.names)
        ]

    @property
    def classes(self) -> "pd.DataFrame":
        """A row per class: `id`, `name`, `instances`, `AP`, `AP50` and `AP75`."""
        import pandas as pd

        return pd.DataFrame(self.class_rows)

    @property
    def notes(self) -> list[str]:
        """What a reader should know besides the figures."""
        verified = [self.verification.explanation] if self.verification else []
        table = self.matches
        own = [*cap_notes(table), *absent_class_notes(table), *label_notes(table.truth)]
        if not len(table.detections):
            own.insert(0, "The results are empty, so they score 0.")
        return [*self.extra_notes, *own, *verified]

    @property
    def sentences(self) -> list[str]:
        value, ends = (
            (self.summary | self.recall)[self.metric],
            (self.intervals or {}).get(self.metric),
        )
        figure = "undefined" if value is None else f"{value:.2f}"
        if ends and not np.isnan(ends[0]):
            figure += f" (95% interval {ends[0]:.2f} to {ends[1]:.2f})"
        kind = "Mask" if self.iou_type == "segm" else "Box"
        said = [
            f"{kind} {self.metric} is {figure} on {self.split}: {self.images:,} images and "
            f"{self.instances:,} true boxes, by the {self.matches.protocol.name} rules."
        ]
        if absent := sum(not row["instances"] for row in self.class_rows):
            said.append(f"Classes with no true box, left out of the mean: {absent:,}.")
        return [*said, *self.notes]

    def outputs(self) -> list[Output]:
        from gamblerlab.plots import forest

        figures = self.summary | self.recall
        summary: dict[str, Any] = {"name": list(figures), "value": list(figures.values())}
        for at, end in enumerate(("low", "high") if self.intervals else ()):
            summary[end] = [(self.intervals or {}).get(name, (None, None))[at] for name in figures]
        return [Output("summary", summary), Output("classes", self.classes, forest.classes)]

    def to_json(self) -> dict[str, Any]:
        protocol = self.matches.protocol
        content: dict[str, Any] = self.summary | self.recall
        if self.intervals is not None:
            content["intervals"] = {
                name: {"low": low, "high": high} for name, (low, high) in self.intervals.items()
            }
        if self.verification:
            content["verification"] = self.verification
        return content | {
            "metric": self.metric,
            "split": self.split,
            "images": self.images,
            "instances": self.instances,
            "iou_type": self.iou_type,
            "protocol": protocol.name,
            "max_detections": None if protocol.cap == NO_CAP else protocol.cap,
            "notes": self.notes,
            "classes": self.class_rows,
        }


def optional(value: Any) -> float | None:
    return None if np.isnan(value) else float(value)


def class_instances(table: MatchTable) -> Ints:
    """The true boxes that count, per class."""
    truth = table.truth
    return np.bincount(truth.objects.category[table.counted[:, 0]], minlength=len(truth.names))


def label_notes(truth: Dataset) -> list[str]:
    """The faults in the labels that move a score. They name no path, as runs store them."""
    fixed = [
        f"The labels were fixed by way of {step.get('found_by')}, and favour such detectors."
        for step in truth.history
        if step.get("command") == "fix-labels"
    ]
    return fixed + [
        str(replace(each, file="In the labels"))
        for each in truth.problems
        if each.kind in BEARS_ON_SCORES
    ]


def absent_class_notes(table: MatchTable) -> list[str]:
    """Say when false alarms cost nothing, as their class has no AP."""
    names = table.truth.names
    detections = np.diff(np.searchsorted(table.category, np.arange(len(names) + 1)))
    detections[class_instances(table) > 0] = 0
    classes, count = np.flatnonzero(detections), detections.sum()
    if not count:
        return []
    named = ", ".join(names[k] for k in classes[:3])
    if len(classes) > 3:
        named += f" and {len(classes) - 3:,} more"
    subject = "1 detection is" if count == 1 else f"{count:,} detections are"
    return [f"{subject} of a class with no true box ({named}), and cannot lower AP."]


def cap_notes(table: MatchTable) -> list[str]:
    """Say when the cap on detections bit."""
    cap = f"cap of {table.protocol.cap:,} detections {table.protocol.cap_scope}"
    notes = []
    if table.capped:
        notes.append(f"The {cap} removed {table.capped:,} detections.")
    if table.overfull:
        notes.append(
            f"True boxes outnumber the {cap} in {table.overfull:,} cases, so AP cannot reach 100. "
            "Raise the cap with --max-detections."
        )
    return notes


def score(table: MatchTable) -> Evaluation:
    metric = AveragePrecision(table)
    once = once_each(table)
    precision = metric.precision(once)
    summary = {name: optional(values[0]) for name, values in metric.summarize(precision).items()}
    recall = AverageRecall(table)
    found = zip(recall.figures, recall(once)[:, 0], strict=True)
    recalls = {figure.name: optional(value) for figure, value in found}
    return Evaluation(summary, table, precision[..., 0], recall=recalls)
