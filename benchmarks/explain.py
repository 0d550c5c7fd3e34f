"""`explain` against hotcoco's error breakdown at COCO val's size, and alone at LVIS val's.

Given DATA and RESULTS as COCO JSON, it sets its `alone` figures beside tidecv's instead.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import gamblerlab
from gamblerlab.files import map_json
from scoring import write_case
from timing import Cost, measure, ours, report, script

PASSES = 1000
HOTCOCO = """
import sys
from hotcoco import COCO, COCOeval
truth = COCO(sys.argv[1])
found = truth.loadRes(sys.argv[2])
for _ in range(int(sys.argv[3])):
    scorer = COCOeval(truth, found, "bbox")
    scorer.evaluate(); scorer.tide_errors()
"""


def against_tidecv(data, results):
    from tidecv import TIDE, Data

    document, records = (json.loads(bytes(map_json(each))) for each in (data, results))
    ranked = pd.DataFrame(records).sort_values("score", ascending=False, kind="stable")
    kept = ranked.groupby("image_id").head(100).to_dict("records")
    table = {}
    for name, given in (("explain", records), ("explain, on what tidecv keeps", kept)):
        found = gamblerlab.explain(document, given, metric="AP50", resamples=20)
        table[name] = [found.total["value"], *found.parts["alone"]]
    truth, detections = Data("truth"), Data("results")
    for each in document["annotations"]:
        add = truth.add_ignore_region if each.get("iscrowd") else truth.add_ground_truth
        add(each["image_id"], each["category_id"], each["bbox"])
    for each in records:
        detections.add_detection(each["image_id"], each["category_id"], each["score"], each["bbox"])
    run = TIDE().evaluate(truth, detections)
    table["tidecv"] = [run.ap, *run.fix_main_errors().values()]
    print(pd.DataFrame(table, ["AP50", *found.parts["cause"]]).round(4).to_string())


def speed():
    random = np.random.default_rng(0)
    with TemporaryDirectory() as name:
        pair, files, _ = write_case(Path(name), 5000, 80, 100, random, lvis=False)
        # Reading the files is paid once, so a pass costs what ten more add.
        one, more = (measure(script(HOTCOCO, *pair, passes), repeats=1) for passes in (1, 11))
        peer = Cost(PASSES * (more.seconds - one.seconds) / 10, one.gigabytes)
        report(f"hotcoco, {PASSES:,} passes, from the time of 10", peer)
        report("explain, AP50", measure(ours("explain", *pair, "--metric", "AP50")), peer)
        report("explain, AP", measure(ours("explain", *pair), repeats=1))

        pair, files, _ = write_case(Path(name), 20_000, 1203, 300, random, lvis=True)
        sides = ours("explain", files[0], "--baseline", files[1], "--method", files[2])
        report("explain, AP50", measure(ours("explain", *pair, "--metric", "AP50"), repeats=1))
        report("explain, AP, two detectors", measure(sides, repeats=1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, metavar="DATA RESULTS")
    if files := parser.parse_args().files:
        against_tidecv(*files)
    else:
        speed()


if __name__ == "__main__":
    main()
