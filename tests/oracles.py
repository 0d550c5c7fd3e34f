"""The official scorers, called as their own documentation calls them, and VOC's rules in plain."""

import contextlib
import copy
import io
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from support import write


def _points(value):
    return None if value < 0 else 100 * float(value)


def _class_ap(precision, ids):
    return {id_: _points(precision[:, :, at].mean()) for at, id_ in enumerate(ids)}


def run_pycocotools(truth, results, iou_type="bbox"):
    with contextlib.redirect_stdout(io.StringIO()):
        index = COCO()
        index.dataset = {"info": {}} | copy.deepcopy(truth)
        index.createIndex()
        scorer = COCOeval(index, index.loadRes(copy.deepcopy(results)), iou_type)
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return scorer


def pycocotools_recall(truth, results):
    names = ("AR1", "AR10", "AR100", "ARs", "ARm", "ARl")
    return dict(zip(names, map(_points, run_pycocotools(truth, results).stats[6:]), strict=True))


def pycocotools_scores(truth, results, iou_type="bbox"):
    """The summary, and AP by category id."""
    scorer = run_pycocotools(truth, results, iou_type)
    names = ("AP", "AP50", "AP75", "APs", "APm", "APl")
    summary = dict(zip(names, map(_points, scorer.stats), strict=False))
    return summary, _class_ap(scorer.eval["precision"][..., 0, -1], scorer.params.catIds)


def import_lvis():
    sys.modules.setdefault("lvis.vis", SimpleNamespace(LVISVis=None))  # needs a desktop
    import lvis

    return lvis


def run_lvis(truth, results, folder, cap=300, iou_type="bbox"):
    lvis = import_lvis()
    index = lvis.LVIS(str(write(folder / "oracle.json", truth)))
    scorer = lvis.LVISEval(index, lvis.LVISResults(index, copy.deepcopy(results), cap), iou_type)
    with mock.patch.object(np, "float", float, create=True):
        scorer.run()
    return scorer


def lvis_recall(truth, results, folder):
    theirs = run_lvis(truth, results, folder).results
    names = {"AR300": "AR@300", "ARs": "ARs@300", "ARm": "ARm@300", "ARl": "ARl@300"}
    return {name: _points(theirs[key]) for name, key in names.items()}


def lvis_scores(truth, results, folder, cap=300, iou_type="bbox"):
    scorer = run_lvis(truth, results, folder, cap, iou_type)
    summary = {name: _points(value) for name, value in scorer.results.items() if "AP" in name}
    return summary, _class_ap(scorer.eval["precision"][..., 0], scorer.params.cat_ids)


def _pixel_iou(one, other):
    """The devkit's overlap, of boxes whose first and last pixels are both inside."""
    a, b = ((x + 1, y + 1, x + width, y + height) for x, y, width, height in (one, other))
    width, height = (min(a[at + 2], b[at + 2]) - max(a[at], b[at]) + 1 for at in (0, 1))
    if width <= 0 or height <= 0:
        return 0
    return width * height / (one[2] * one[3] + other[2] * other[3] - width * height)


def voc_scores(truth, results, *, eleven_points):
    """AP by category id, one detection at a time as the devkit describes it."""
    scores = {}
    for id_ in (category["id"] for category in truth["categories"]):
        boxes, positives = {}, 0
        for each in truth["annotations"]:
            if each["category_id"] == id_:
                difficult = bool(each.get("difficult") or each.get("iscrowd"))
                boxes.setdefault(each["image_id"], []).append((each["bbox"], difficult))
                positives += not difficult
        own = [each for each in results if each["category_id"] == id_]
        taken, outcomes = set(), []
        for each in sorted(own, key=lambda each: (-each["score"], each["image_id"])):
            near = boxes.get(each["image_id"], [])
            overlaps = [_pixel_iou(each["bbox"], box) for box, _ in near]
            if max(overlaps, default=0) < 0.5:
                outcomes.append(False)
            elif not near[best := overlaps.index(max(overlaps))][1]:
                outcomes.append((each["image_id"], best) not in taken)
                taken.add((each["image_id"], best))
        if not positives:
            scores[id_] = None
            continue
        hits = np.cumsum(outcomes)
        recall, precision = hits / positives, hits / np.arange(1, len(hits) + 1)
        if eleven_points:
            points = [precision[recall >= each].max(initial=0) for each in np.arange(0, 1.1, 0.1)]
            scores[id_] = 100 * np.mean(points)
        else:
            envelope = np.maximum.accumulate(precision[::-1])[::-1]
            scores[id_] = 100 * np.diff(recall, prepend=0) @ envelope
    return scores
