"""The official scorers, called as their own documentation calls them."""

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


def pycocotools_scores(truth, results):
    """The summary, and AP by category id."""
    with contextlib.redirect_stdout(io.StringIO()):
        index = COCO()
        index.dataset = {"info": {}} | copy.deepcopy(truth)
        index.createIndex()
        scorer = COCOeval(index, index.loadRes(copy.deepcopy(results)), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    names = ("AP", "AP50", "AP75", "APs", "APm", "APl")
    summary = dict(zip(names, map(_points, scorer.stats), strict=False))
    return summary, _class_ap(scorer.eval["precision"][..., 0, -1], scorer.params.catIds)


def import_lvis():
    sys.modules.setdefault("lvis.vis", SimpleNamespace(LVISVis=None))  # needs a desktop
    import lvis

    return lvis


def lvis_scores(truth, results, folder, cap=300):
    lvis = import_lvis()
    index = lvis.LVIS(str(write(folder / "oracle.json", truth)))
    scorer = lvis.LVISEval(index, lvis.LVISResults(index, copy.deepcopy(results), cap), "bbox")
    with mock.patch.object(np, "float", float, create=True):
        scorer.run()
    summary = {name: _points(value) for name, value in scorer.results.items() if "AP" in name}
    return summary, _class_ap(scorer.eval["precision"][..., 0], scorer.params.cat_ids)
