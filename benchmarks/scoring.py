"""Scoring against its peers at COCO val's size, and alone at LVIS val's."""

import argparse
import io
import json
import time
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import gamblerlab
import synthetic
from gamblerlab.data.export import to_coco
from gamblerlab.data.results.coco import write_detections
from gamblerlab.files import write_json
from timing import measure, ours, report, script

SCORE = """
import sys
from {} import COCO, COCOeval
truth = COCO(sys.argv[1])
scorers = [COCOeval(truth, truth.loadRes(file), "bbox") for file in sys.argv[2:]]
for scorer in scorers:
    scorer.evaluate(); scorer.accumulate(); scorer.summarize()
"""
HOTCOCO = SCORE.format("hotcoco")
PEERS = {
    "hotcoco": HOTCOCO,
    "ultrafast-pycocotools": SCORE.format("ultrafast_pycocotools"),
    "hotcoco, with its matches in Python": HOTCOCO + "    scorer.evalImgs\n",
}
BOOTSTRAP = HOTCOCO + "import hotcoco; hotcoco.compare(*scorers, n_bootstrap=1000)"


def write_case(folder, images, classes, per_image, random, *, lvis):
    truth = synthetic.labels(images, synthetic.zipf(classes), random, 5 if lvis else 3)
    document = to_coco(truth)
    if lvis:
        for image in document["images"]:
            negative = random.integers(1, classes + 1, 8).tolist()
            image |= {"neg_category_ids": negative, "not_exhaustive_category_ids": []}
    files = [folder / f"{name}.json" for name in ("truth", "baseline", "method")]
    write_json(files[0], document)
    easy = synthetic.ease(truth, random)
    for file, skill in zip(files[1:], (0.3, 0.35), strict=True):
        false = per_image - 0.82 * len(truth.objects) / images
        found = synthetic.detect(truth, easy, np.full(classes, skill), random, false)
        write_detections(file, found, truth.image_ids, truth.category_ids)
    print(f"{images:,} images, {classes:,} classes, {len(found):,} detections a side")
    return files[:2], files, ours("compare", files[0], "--baseline", files[1], "--method", files[2])


def checks(pair):
    """What the checks of fit add to `evaluate()`, by turns with and without them."""
    seconds = {True: [], False: []}
    for as_is in [True, False] * 8:
        began = time.perf_counter()
        gamblerlab.evaluate(*pair, as_is=as_is)
        seconds[as_is].append(time.perf_counter() - began)
    bare, checked = (np.median(seconds[as_is][1:]) for as_is in (True, False))
    print(f"evaluate(): {checked:.3f} s, of which the checks add {checked / bare - 1:.1%}")


def functions(pair):
    """By turns in one process, once loaded, from the results file and from its records."""

    def peer(name, results):
        module = import_module(name)
        truth = module.COCO(str(pair[0]))
        scorer = module.COCOeval(truth, truth.loadRes(results), "bbox")
        scorer.evaluate(), scorer.accumulate(), scorer.summarize()

    scorers = {name: partial(peer, name) for name in ("hotcoco", "ultrafast_pycocotools")}
    scorers["evaluate()"] = partial(gamblerlab.evaluate, pair[0])
    for source, results in (("a file", str(pair[1])), ("memory", json.loads(pair[1].read_text()))):
        seconds = {name: [] for name in scorers}
        for name in list(scorers) * 6:
            with redirect_stdout(io.StringIO()):
                began = time.perf_counter()
                scorers[name](results)
                seconds[name].append(time.perf_counter() - began)
        *peers, own = medians = [np.median(each[1:]) for each in seconds.values()]
        times = ", ".join(map("{} {:.2f} s".format, scorers, medians))
        print(f"From {source}: {times}: {min(peers) / own:.2f}x the speed")


def leaderboard(folder, random):
    """Ten methods of three seeds, beside one comparison of two methods of one and of three."""
    truth = synthetic.labels(5000, synthetic.zipf(80), random)
    data, easy = folder / "labels.json", synthetic.ease(truth, random)
    write_json(data, to_coco(truth))
    for method, seed in np.ndindex(10, 3):
        found = synthetic.detect(truth, easy, np.full(80, 0.03 * method), random, 94)
        write_detections(
            folder / f"{method}-{seed}.json", found, truth.image_ids, truth.category_ids
        )
    board = measure(
        ours("leaderboard", data, *(f"--method={at}={folder}/{at}-*" for at in range(10))), 1
    )
    report("leaderboard, ten methods of three seeds", board)
    for seeds, pattern in (("one seed", "0.json"), ("three seeds", "*")):
        sides = [f"--baseline={folder}/0-{pattern}", f"--method={folder}/1-{pattern}"]
        report(f"compare, {seeds} a side", measure(ours("compare", data, *sides)), board)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skip-bootstrap", action="store_true", help="leave out the slow peer")
    options = parser.parse_args()
    random = np.random.default_rng(0)
    with TemporaryDirectory() as name:
        pair, files, compare = write_case(Path(name), 5000, 80, 100, random, lvis=False)
        peers = {name: measure(script(code, *pair)) for name, code in PEERS.items()}
        for peer, cost in peers.items():
            report(peer, cost)
        fastest = min(peers.values(), key=lambda cost: cost.seconds)
        report("evaluate", measure(ours("evaluate", *pair)), fastest)
        functions(pair)
        checks(pair)
        peer = None if options.skip_bootstrap else measure(script(BOOTSTRAP, *files), repeats=1)
        if peer:
            report("hotcoco.compare, 1,000 resamples", peer)
        report("compare, 1,000 resamples", measure(compare), peer)
        leaderboard(Path(name), random)

        pair, files, compare = write_case(Path(name), 20_000, 1203, 300, random, lvis=True)
        report("evaluate", measure(ours("evaluate", *pair), repeats=1))
        report("compare, 1,000 resamples", measure(compare, repeats=1))


if __name__ == "__main__":
    main()
