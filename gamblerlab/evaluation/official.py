"""A script that prints pycocotools' or lvis's figures for `truth.json` and `results.json`.

It runs in a process of its own, because lvis needs NumPy patched and sets up logging on import.
"""

import json
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np


def _mean(values: Any) -> float:
    return values[values > -1].mean() if values.max() > -1 else -1


def _coco(folder: Path, cap: int, iou_type: str) -> dict[str, Any]:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    truth = COCO(str(folder / "truth.json"))
    scorer = COCOeval(truth, truth.loadRes(str(folder / "results.json")), iou_type)
    scorer.params.maxDets = [*(each for each in (1, 10, 100) if each < cap), cap]
    scorer.evaluate()
    scorer.accumulate()
    # Its own summary assumes a cap of 100. The axes are threshold, recall, class, area and cap.
    precision, recall = scorer.eval["precision"][..., -1], scorer.eval["recall"]
    parts = {"AP": precision[..., 0], "AP50": precision[0, ..., 0], "AP75": precision[5, ..., 0]}
    parts |= {f"AP{size}": precision[..., at] for at, size in enumerate("sml", 1)}
    parts |= {f"AR{each}": recall[..., 0, at] for at, each in enumerate(scorer.params.maxDets)}
    parts |= {f"AR{size}": recall[..., at, -1] for at, size in enumerate("sml", 1)}
    return {name: _mean(each) for name, each in parts.items()}


def _lvis(folder: Path, cap: int, iou_type: str, *, fixed: bool) -> dict[str, Any]:
    vars(np)["float"] = float
    # lvis.vis imports OpenCV, which needs a desktop's libraries. The parity tests would fail if
    # lvis came to need more of that module than this.
    drawing: Any = SimpleNamespace(LVISVis=None)
    sys.modules["lvis.vis"] = drawing
    from lvis import LVIS, LVISEval, LVISResults

    results = json.loads((folder / "results.json").read_bytes())
    if fixed:
        seen: Counter[int] = Counter()
        ranked, results = sorted(results, key=lambda each: (-each["score"], each["image_id"])), []
        for each in ranked:
            seen[each["category_id"]] += 1
            if seen[each["category_id"]] <= cap:
                results.append(each)
    truth = LVIS(str(folder / "truth.json"))
    scorer = LVISEval(truth, LVISResults(truth, results, max_dets=-1 if fixed else cap), iou_type)
    scorer.run()
    # It names its recalls for 300 detections, whatever the cap.
    named = {name.partition("@")[0]: value for name, value in scorer.results.items()}
    return {f"AR{cap}" if name == "AR" else name: value for name, value in named.items()}


def main(folder: str, protocol: str, cap: str, iou_type: str) -> None:
    if protocol == "coco":
        figures = _coco(Path(folder), int(cap), iou_type)
    else:
        figures = _lvis(Path(folder), int(cap), iou_type, fixed=protocol == "lvis-fixed")
    print(
        json.dumps({name: 100 * value if value >= 0 else None for name, value in figures.items()})
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
