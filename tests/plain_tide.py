"""TIDE's causes and their Shapley values, one detection at a time, on pycocotools' own matches."""

from itertools import permutations

import numpy as np
from pycocotools import mask as coco_mask

CAUSES = ("classification", "localization", "both", "duplicate", "background", "missed")
RANGES = ([0, 1e10], [0, 32**2], [32**2, 96**2], [96**2, 1e10])
ORDERS = list(permutations(range(6)))


def _outcomes(scorer, threshold, area):
    """From pycocotools or lvis: "hit" or "false" by detection id, and found or not by box id."""
    detections, boxes = {}, {}
    lvis = hasattr(scorer, "eval_imgs")
    keys = ("aRng", "dtIds", "dtMatches", "dtIgnore", "gtIds", "gtMatches", "gtIgnore")
    if lvis:
        keys = (
            "area_rng",
            "dt_ids",
            "dt_matches",
            "dt_ignore",
            "gt_ids",
            "gt_matches",
            "gt_ignore",
        )
    for cell in filter(None, scorer.eval_imgs if lvis else scorer.evalImgs):
        span, found, took, ignored, true, taken, exempt = (cell[key] for key in keys)
        if list(span) == RANGES[area]:
            for id_, hit, skip in zip(found, took[threshold], ignored[threshold], strict=True):
                detections[id_] = None if skip else "hit" if hit else "false"
            for id_, hit, skip in zip(true, taken[threshold], exempt, strict=True):
                if not skip:
                    boxes[id_] = hit > 0
    return detections, boxes


def _shape(record, masks):
    shape = record["segmentation"] if masks else record["bbox"]
    if masks and isinstance(shape, list):
        return coco_mask.merge(coco_mask.frPyObjects(shape, *masks))
    return shape


def _cause(detection, boxes, least, masks):
    own, other = (0, None), (0, None)
    for box in boxes:
        iou = coco_mask.iou([_shape(detection, masks)], [_shape(box, masks)], [0])[0, 0]
        if box["category_id"] == detection["category_id"]:
            own = max(own, (iou, box), key=lambda each: each[0])
        else:
            other = max(other, (iou, box), key=lambda each: each[0])
    if 0.1 <= own[0] <= least:
        return 1, own[1]
    if other[0] >= least:
        return 0, other[1]
    if own[0] >= least:
        return 3, None
    return 4 if max(own[0], other[0]) <= 0.1 else 2, None


def _average_precision(outcomes, positives):
    if positives == 0:
        return 100
    hits = np.cumsum(outcomes)
    precision = np.maximum.accumulate((hits / np.arange(1, len(hits) + 1))[::-1])[::-1]
    reached = np.searchsorted(hits / positives, np.linspace(0, 1, 101))
    return 100 * np.append(precision, 0)[reached].mean()


def plain_parts(truth, results, scorer, threshold, area=0, masks=None):
    """By category id: AP, the six parts, and the six fixes alone. `masks` is the images' shape."""
    least = np.linspace(0.5, 0.95, 10)[threshold]
    overall, scored = _outcomes(scorer, threshold, 0)
    outcome, found = _outcomes(scorer, threshold, area)
    ranked = sorted(enumerate(results, 1), key=lambda one: (-one[1]["score"], one[1]["image_id"]))
    entries, mendable = [], set()
    for id_, each in ranked:
        near = [
            box
            for box in truth["annotations"]
            if box["image_id"] == each["image_id"] and box["id"] in scored
        ]
        cause, box = _cause(each, near, least, masks)
        wrong = "hit" not in (overall.get(id_), outcome.get(id_))
        mends = wrong and box and not found.get(box["id"], True) and box["id"] not in mendable
        if mends:
            mendable.add(box["id"])
        entries.append((each["category_id"], outcome.get(id_), cause, mends and box))

    def score(category, boxes, fixes):
        outcomes = []
        for own, result, cause, box in entries:
            if result != "hit" and fixes >> cause & 1:
                outcomes += [True] if box and box["category_id"] == category else []
            elif result and own == category:
                outcomes.append(result == "hit")
        missed = sum(not found[id_] and id_ not in mendable for id_ in boxes)
        return _average_precision(outcomes, len(boxes) - missed * (fixes >> 5))

    figures = {}
    for category in (each["id"] for each in truth["categories"]):
        own = [box["id"] for box in truth["annotations"] if box["category_id"] == category]
        if boxes := [id_ for id_ in own if id_ in found]:
            values = [score(category, boxes, fixes) for fixes in range(64)]
            parts = np.zeros(6)
            for order in ORDERS:
                fixes = 0
                for cause in order:
                    parts[cause] += (values[fixes | 1 << cause] - values[fixes]) / len(ORDERS)
                    fixes |= 1 << cause
            alone = [values[1 << cause] - values[0] for cause in range(6)]
            figures[category] = np.array([values[0], *parts, *alone])
    return figures
