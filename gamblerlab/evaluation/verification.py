"""Checking our AP and AR against the official scorers."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from gamblerlab.data.annotations import has_annotations
from gamblerlab.data.coco import open_document
from gamblerlab.data.dataset import Dataset, ImageId
from gamblerlab.data.export import to_coco
from gamblerlab.data.masks import pack_masks
from gamblerlab.data.results.coco import write_detections
from gamblerlab.errors import InputError
from gamblerlab.evaluation.matching import MatchTable, id_rank
from gamblerlab.evaluation.protocol import Protocol
from gamblerlab.evaluation.scores import Evaluation, Verification
from gamblerlab.files import plain, write_json

TOLERANCE = 1e-6
Summary = dict[str, float | None]


def verify_scores(evaluation: Evaluation) -> Verification:
    truth, protocol = evaluation.matches.truth, evaluation.matches.protocol
    found = evaluation.matches.detections
    if protocol.devkit:
        raise InputError("--verify runs pycocotools or lvis, and neither knows VOC's rules.")
    scorer = "lvis" if protocol.federated else "pycocotools"
    if find_spec(scorer) is None:
        raise InputError("Verifying LVIS AP needs the official scorer: pip install --no-deps lvis")
    if len(found) == 0:
        return Verification(scorer, {}, True, f"{scorer} cannot score an empty results file.")

    ours = evaluation.summary | evaluation.recall

    def agrees(theirs: Summary) -> bool:
        pairs = ((value, theirs[name]) for name, value in ours.items())
        return all(a == b if a is None or b is None else abs(a - b) <= TOLERANCE for a, b in pairs)

    def outcome(theirs: Summary, agreed: bool, explanation: str) -> Verification:
        summary = {name: theirs[name] for name in evaluation.summary}
        return Verification(scorer, summary, agreed, explanation)

    document, image_ids = _official_truth(truth)
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_detections(folder / "results.json", found, image_ids, truth.category_ids)
        _add_masks(folder / "results.json", evaluation.matches)
        theirs = _run_scorer(folder, document, protocol)
        if theirs and agrees(theirs):
            return outcome(theirs, True, f"{scorer} agrees to within {TOLERANCE:g}.")
        for number, annotation in enumerate(document["annotations"], 1):
            annotation["id"] = number
        renumbered = _run_scorer(folder, document, protocol)
    if renumbered is None:
        return Verification(scorer, {}, False, f"{scorer} cannot score these files.")
    said = f"{scorer} gives AP {theirs['AP'] or 0:.4f}" if theirs else f"{scorer} fails"
    if not agrees(renumbered):
        return outcome(renumbered, False, f"{said}, which differs. Please report it.")
    causes = [each.message for each in truth.problems if "annotation-id" in each.kind]
    explanation = (
        f"{said} on the file as it stands, and agrees to within {TOLERANCE:g} once the annotations "
        f"are numbered from 1. {' '.join(causes)}"
    )
    return outcome(theirs or renumbered, True, explanation.strip())


def _add_masks(file: Path, table: MatchTable) -> None:
    """The scorers size detections by their masks, for boxes too, only where a file has no boxes."""
    found = table.detections
    boxed = np.array_equal(found.area, found.sides.prod(axis=1))
    if found.masks is None or (boxed and table.protocol.iou_type == "bbox"):
        return
    sizes = table.truth.sizes[found.image]
    masks = pack_masks(found.masks, sizes, "The set of results")
    records = json.loads(file.read_bytes())
    for row, record in enumerate(records):
        record["segmentation"] = {"size": sizes[row, ::-1].tolist(), "counts": masks.runs(row)}
        if not boxed:
            del record["bbox"]
    write_json(file, records)


def _official_truth(truth: Dataset) -> tuple[dict[str, Any], list[ImageId]]:
    """The user's own file where there is one, parsed anew, so that our reader is checked too."""
    if has_annotations(truth):
        document = plain(truth.document) or json.loads(bytes(open_document(truth.split)[1]))
        recorded = truth.image_ids
    else:
        document = to_coco(truth)
        recorded = [image["id"] for image in document["images"]]
    # The scorers want whole numbers. These keep the order of the ids, which settles tied scores.
    numbers = dict(zip(recorded, id_rank(truth).tolist(), strict=True))
    images = [
        each | {"id": numbers[each["id"]]} for each in document["images"] if each["id"] in numbers
    ]
    annotations = [
        each
        | {
            "id": each.get("id"),
            "image_id": numbers[each["image_id"]],
            "category_id": int(each["category_id"]),
            "bbox": (box := [float(value) for value in each.get("bbox") or [0] * 4]),
            "area": box[2] * box[3] if each.get("area") is None else float(each["area"]),
            "iscrowd": int(each.get("iscrowd") in (1, "1", "true")),
        }
        for each in document.get("annotations") or []
        if each["image_id"] in numbers
    ]
    groups = truth.federation.frequency if truth.federation else ["f"] * len(truth.names)
    categories = [
        {"id": id_, "frequency": group}
        for id_, group in zip(truth.category_ids.tolist(), groups, strict=True)
    ]
    content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    return content, list(numbers.values())


def _run_scorer(folder: Path, document: dict[str, Any], protocol: Protocol) -> Summary | None:
    write_json(folder / "truth.json", document)
    script = Path(__file__).with_name("official.py")
    rules = [protocol.name, str(protocol.cap), protocol.iou_type]
    command = [sys.executable, "-P", str(script), str(folder), *rules]
    finished = subprocess.run(command, capture_output=True, check=False)
    return json.loads(finished.stdout.splitlines()[-1]) if finished.returncode == 0 else None
