"""Scoring findings against the log of the noise that was planted."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from gamblerlab.analysis.label_errors.findings import LIKELY, LabelErrors
from gamblerlab.columns import SIDES
from gamblerlab.data.dataset import xywh_to_xyxy
from gamblerlab.data.results.fit import paired_iou
from gamblerlab.errors import InputError


def score_against(errors: LabelErrors, logs: Sequence[Path]) -> dict[str, float]:
    """How well the likely findings match the changes that `make-noisy-dataset` logged."""
    likely = errors.findings[errors.findings["probability"] >= LIKELY]
    right, faulty, planted, caught = np.zeros(len(likely), bool), set(), 0, 0
    for path in logs:
        log = pd.read_csv(path, dtype=str, keep_default_na=False)
        if not {"image_id", "annotation_id"} <= set(log):
            raise InputError(f"{path} is not the changes.csv of make-noisy-dataset.")
        if any(name.startswith("new_") for name in log.columns):
            ids = log["new_annotation_id" if "new_annotation_id" in log else "annotation_id"]
            matches = likely["annotation_id"].map(str).to_numpy()[:, None] == ids.to_numpy()
            if "new_annotation_id" in log:  # of a box and its repeat, either may go
                matches |= (
                    _on(likely, "", log, "new_", 0.7)
                    & (likely["kind"] == "repeated").to_numpy()[:, None]
                )
        else:
            matches = (
                _on(likely, "new_", log, "", 0.5)
                & (likely["kind"] == "missing").to_numpy()[:, None]
            )
        right |= matches.any(axis=1)
        planted, caught = planted + len(log), caught + int(matches.any(axis=0).sum())
        faulty |= set(log["image_id"])
    truly = errors.images["image_id"].map(str).isin(faulty)
    if truly.sum() < len(faulty) or not faulty:
        raise InputError("The noise log is empty, or is not of these images.")
    return {
        "errors": planted,
        "precision": 100 * float(right.mean()) if len(right) else np.nan,
        "recall": 100 * caught / planted,
        "image_AP": 100 * float(average_precision_score(truly, errors.images["probability"])),
    }


def _on(
    one: pd.DataFrame, prefix: str, other: pd.DataFrame, other_prefix: str, least: float
) -> Any:
    """Which rows of two tables have boxes on each other, in one image."""
    same = one["image_id"].map(str).to_numpy()[:, None] == other["image_id"].to_numpy()
    rows, columns = np.nonzero(same)
    boxes = (
        xywh_to_xyxy(table[[own + side for side in SIDES]].to_numpy().astype(np.float64)[at])
        for table, own, at in ((one, prefix, rows), (other, other_prefix, columns))
    )
    same[rows, columns] = paired_iou(*boxes) >= least
    return same
