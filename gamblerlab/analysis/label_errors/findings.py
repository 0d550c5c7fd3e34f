"""The likely errors in a dataset's labels, as tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gamblerlab.analysis.label_errors import calibration
from gamblerlab.analysis.label_errors.evidence import Evidence, Witness, fuse
from gamblerlab.analysis.label_errors.keys import KINDS, labels_key
from gamblerlab.columns import SIDES
from gamblerlab.data.dataset import Dataset, Floats, Objects, xyxy_to_xywh
from gamblerlab.data.images import ImageFile
from gamblerlab.data.paths import base_name
from gamblerlab.data.results.detections import Detections
from gamblerlab.errors import InputError
from gamblerlab.reporting import review
from gamblerlab.reporting.outputs import Output, Saveable

LISTED, LIKELY = 0.05, 0.8  # probabilities
FEWEST_BOXES = 50
UNSEEN = 0.03  # errors per box that no detection hints at; they count only for the images


@dataclass(frozen=True, repr=False)
class LabelErrors(Saveable):
    """`findings` and `images` run from the likeliest, each with its `probability`.

    A finding has the label as it is, and under `new_` what it should be; a missing box has only
    the second, and one to remove only the first. `counts` has the `estimated` errors of each kind,
    found or not. With a noise log, `planted` says how well the findings match it.
    """

    findings: pd.DataFrame
    images: pd.DataFrame
    counts: pd.DataFrame
    split: str
    labels: Objects
    files: Sequence[ImageFile]  # empty if the images are not at hand
    notes: tuple[str, ...] = ()
    planted: Mapping[str, float] | None = None

    @property
    def sentences(self) -> list[str]:
        total, likely = self.counts["estimated"].sum(), self.counts["likely"].sum()
        said = [
            f"About {total:,.0f} errors are estimated among the {len(self.labels):,} boxes in the "
            f"{len(self.images):,} images of {self.split}; {likely:,} of the findings "
            f"reached a probability of {LIKELY}.",
            "Detectors' mistakes that look like label errors count too: review before fixing.",
        ]
        if own := self.planted:
            said.append(
                f"Of those findings {own['precision']:.0f}% are planted errors, and they hold "
                f"{own['recall']:.0f}% of the {own['errors']:,} planted. Images are ranked with an "
                f"average precision of {own['image_AP']:.0f}."
            )
        return [*said, *self.notes]

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"findings": self.findings, "images": self.images, "counts": self.counts}

    def drawings(self) -> list[Output]:
        from gamblerlab.plots.forest import counts

        return [Output("counts", self.counts, counts)]

    def outputs(self) -> list[Output]:
        page = review.render(self.findings, self.labels, self.files, self.sentences)
        tables = [Output("findings", self.findings), Output("images", self.images)]
        return [*tables, *self.drawings(), Output("review.html", text=page)]

    def to_json(self) -> dict[str, Any]:
        def box(row: Mapping[Any, Any], prefix: str) -> list[float] | None:
            return None if np.isnan(row[f"{prefix}x"]) else [row[prefix + side] for side in SIDES]

        findings = [
            {key: row[key] for key in ("image_id", "kind", "probability", "annotation_id")}
            | {
                "category_id": row["new_category_id"]
                if row["kind"] == "missing"
                else row["category_id"]
            }
            | {"bbox": box(row, "") or box(row, "new_")}
            | {"new_category_id": row["new_category_id"], "new_bbox": box(row, "new_")}
            for row in self.findings.to_dict("records")
        ]
        return {
            "summary": self.sentences,
            "split": self.split,
            "instances": len(self.labels),
            "estimated": float(self.counts["estimated"].sum()),
            "counts": self.counts.to_dict("records"),
            "planted": self.planted,
            "images": self.images.to_dict("records"),
            "findings": findings,
        }


def find(
    truth: Dataset,
    results: Sequence[Detections],
    found_by: str,
    files: Sequence[ImageFile],
    seed: int,
) -> LabelErrors:
    objects = truth.objects
    if calibration.judged(objects).sum() < FEWEST_BOXES:
        raise InputError(f"{truth.split.path} needs at least {FEWEST_BOXES} boxes to calibrate on.")
    witness = Witness(truth, fuse(truth, results))
    if not len(witness.candidates):
        raise InputError("The results hold no detections to check the labels against.")
    evidence = witness.examine(objects)
    suspicion = calibration.suspect(witness, evidence, np.random.default_rng(seed))
    chances = suspicion.labels

    image = np.concatenate([objects.image, witness.found.image[witness.candidates]])
    probability = np.concatenate([chances.sum(axis=1), suspicion.candidates])
    clean = np.exp(np.bincount(image, np.log1p(-probability), len(truth.files)))
    held = np.bincount(objects.image[calibration.judged(objects)], minlength=len(clean))
    clean *= (1 - UNSEEN) ** held
    images = pd.DataFrame(
        {
            "image_id": truth.image_ids,
            "file_name": list(map(base_name, truth.files)),
            "probability": 1 - clean,
        }
    )
    findings = _table(witness, evidence, chances, suspicion.candidates)
    findings = findings.assign(split=truth.split.name, labels=labels_key(truth), found_by=found_by)
    estimated = chances.sum(axis=0)
    estimated[calibration.MISSING] = suspicion.candidates.sum() / max(suspicion.findable, 0.25)
    likely = findings["kind"][findings["probability"] >= LIKELY].value_counts()
    return LabelErrors(
        findings,
        images.sort_values("probability", ascending=False, kind="stable", ignore_index=True),
        pd.DataFrame(
            {
                "kind": KINDS,
                "estimated": estimated,
                "likely": [int(likely.get(kind, 0)) for kind in KINDS],
            }
        ),
        truth.split.name,
        objects,
        files,
    )


def _table(witness: Witness, evidence: Evidence, chances: Floats, missing: Floats) -> pd.DataFrame:
    truth, found, objects = witness.truth, witness.found, witness.truth.objects
    ids, names = truth.category_ids.tolist(), truth.names
    old, new = xyxy_to_xywh(objects.boxes).round(2), found.xywh.round(2)
    nothing = (None, None, *[np.nan] * 4)
    rows = []
    for row in np.flatnonzero(chances.sum(axis=1) >= LISTED).tolist():
        kind, own = int(chances[row].argmax()), objects.category[row]
        fix: tuple[Any, ...] = nothing
        if kind == calibration.MISLABELLED:
            other = found.category[evidence.rival[row]]
            fix = (ids[other], names[other], *old[row])
        elif kind == calibration.LOOSE:
            fix = (ids[own], names[own], *new[evidence.own[row]])
        label = (objects.id[row], ids[own], names[own], *old[row])
        rows.append((KINDS[kind], chances[row].sum(), objects.image[row], row, *label, *fix))
    for at in np.flatnonzero(missing >= LISTED):
        detection = witness.candidates[at]
        own = found.category[detection]
        fix = (ids[own], names[own], *new[detection])
        rows.append(("missing", missing[at], found.image[detection], None, None, *nothing, *fix))

    described = ["category_id", "name", *SIDES]
    columns = [
        "kind",
        "probability",
        "image",
        "row",
        "annotation_id",
        *described,
        *(f"new_{each}" for each in described),
    ]
    table = pd.DataFrame(rows, columns=columns, dtype=object)
    table = table.astype(
        {"probability": float, "image": int}
        | {prefix + side: float for prefix in ("", "new_") for side in SIDES}
    )
    table.insert(2, "file_name", [base_name(truth.files[at]) for at in table["image"]])
    table.insert(
        2, "image_id", pd.Series([truth.image_ids[at] for at in table["image"]], dtype=object)
    )
    table.insert(0, "accept", "")
    table = table.sort_values("probability", ascending=False, kind="stable", ignore_index=True)
    return table.round({"probability": 4})
