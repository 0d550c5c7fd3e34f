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


def _coco(folder: Path, cap: int) -> dict[str, Any]:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    truth = COCO(str(folder / "truth.json"))
    scorer = COCOeval(truth, truth.loadRes(str(folder / "results.json")), "bbox")
    scorer.params.maxDets = [cap]
    scorer.evaluate()
    scorer.accumulate()
    # Its own summary assumes a cap of 100. The axes are threshold, recall, class, area and cap.
    precision = scorer.eval["precision"][..., 0]
    parts = {"AP": precision[..., 0], "AP50": precision[0, ..., 0], "AP75": precision[5, ..., 0]}
    parts |= {f"AP{size}": precision[..., at] for at, size in enumerate("sml", 1)}
    return {name: each[each > -1].mean() if each.max() > -1 else -1 for name, each in parts.items()}


def _lvis(folder: Path, cap: int, *, fixed: bool) -> dict[str, Any]:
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
    scorer = LVISEval(truth, LVISResults(truth, results, max_dets=-1 if fixed else cap), "bbox")
    scorer.run()
    return {name: value for name, value in scorer.results.items() if name.startswith("AP")}


def main(folder: str, protocol: str, cap: str) -> None:
    if protocol == "coco":
        figures = _coco(Path(folder), int(cap))
    else:
        figures = _lvis(Path(folder), int(cap), fixed=protocol == "lvis-fixed")
    print(
        json.dumps({name: 100 * value if value >= 0 else None for name, value in figures.items()})
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
