"""One detector's scores on one dataset."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gamblerlab.data.dataset import Floats
from gamblerlab.evaluation.matching import MatchTable
from gamblerlab.evaluation.precision import AveragePrecision, once_each

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Verification:
    """The official scorer's figures for the same files."""

    scorer: str
    summary: dict[str, float | None]
    agrees: bool
    explanation: str


@dataclass(frozen=True)
class Evaluation:
    """AP in points, `None` where undefined, with the match table that it came from."""

    summary: dict[str, float | None]
    matches: MatchTable = field(repr=False)
    precision: Floats = field(repr=False)  # (K, 4, 10): class, area range, IoU threshold
    verification: Verification | None = None

    @cached_property
    def class_rows(self) -> list[dict[str, Any]]:
        truth = self.matches.truth
        counted = truth.objects.category[self.matches.counted[:, 0]]
        instances = np.bincount(counted, minlength=len(truth.names))
        return [
            {
                "id": int(truth.category_ids[k]),
                "name": name,
                "instances": int(instances[k]),
                "AP": optional(self.precision[k, 0].mean()),
                "AP50": optional(self.precision[k, 0, 0]),
                "AP75": optional(self.precision[k, 0, 5]),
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
        return cap_notes(self.matches) + (
            [self.verification.explanation] if self.verification else []
        )

    def to_json(self) -> dict[str, Any]:
        verification = {"verification": self.verification} if self.verification else {}
        return (
            self.summary
            | verification
            | {
                "protocol": self.matches.protocol.name,
                "max_detections": self.matches.protocol.cap,
                "notes": self.notes,
                "classes": self.class_rows,
            }
        )


def optional(value: Any) -> float | None:
    return None if np.isnan(value) else float(value)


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
    precision = metric.precision(once_each(table))
    summary = {name: optional(values[0]) for name, values in metric.summarize(precision).items()}
    return Evaluation(summary, table, precision[..., 0])
