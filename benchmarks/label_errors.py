"""`find-label-errors` beside cleanlab and beside counting boxes, on damaged real labels.

python benchmarks/label_errors.py test2007.json yolov2.json yolov3.json
"""

import argparse
import copy
import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import average_precision_score as precision

import gamblerlab
import scoring
from gamblerlab.evaluation.inputs import load_benchmark
from gamblerlab.files import map_json

KINDS = ("frequency", "jitter", "drop", "spurious", "repeated")


def unlike_the_planted(document, rate, random):
    """Damage of kinds that the finder does not plant. Returns it with the images that it hit."""
    document, faulty, kept = copy.deepcopy(document), set(), []
    images, ids = document["images"], [each["id"] for each in document["categories"]]
    for each in document["annotations"]:
        x, y, width, height = each["bbox"]
        kind = int(5 * random.random() / rate)
        if kind == 0:  # always confused with the same other class
            each["category_id"] = ids[ids.index(each["category_id"]) - 1]
        elif kind == 1:  # shifted whole
            dx, dy = random.choice([-1, 1], 2) * random.uniform(0.15, 0.35, 2)
            each["bbox"] = [max(0, x + dx * width), max(0, y + dy * height), width, height]
        elif kind == 2:  # only the top of the object
            each["bbox"] = [x, y, width, height * random.uniform(0.4, 0.6)]
        elif kind == 3:  # also pasted into another image
            kept.append(each)
            each = each | {
                "id": 10**7 + each["id"],
                "image_id": images[random.integers(len(images))]["id"],
            }
        if kind < 5:
            faulty.add(each["image_id"])
        if kind != 4:
            kept.append(each)
    return document | {"annotations": kept}, faulty


def cleanlab_scores(data, results):
    """Each image's chance of a fault, and the seconds that cleanlab's own calls took."""
    from cleanlab.object_detection import rank

    benchmark = load_benchmark(data, {"results": results}, as_is=True)
    truth, found = benchmark.truth, benchmark.read(benchmark.results[0]).detections
    labels, predictions = [], []
    for image in range(len(truth.files)):
        objects, own = truth.objects[truth.objects.image == image], found[found.image == image]
        labels.append({"bboxes": objects.boxes, "labels": objects.category})
        table = np.column_stack([own.boxes, own.score])
        predictions.append(np.empty(len(truth.names), object))
        predictions[-1][:] = [table[own.category == k] for k in range(len(truth.names))]
    began = time.process_time()
    quality = rank.get_label_quality_scores(labels, predictions, verbose=False)
    return 1 - quality, time.process_time() - began


def ranking(document, results, random):
    for rate in (0.03, 0.1):
        damaged, faulty = unlike_the_planted(document, rate, random)
        ids = [each["id"] for each in damaged["images"]]
        truly = [id_ in faulty for id_ in ids]
        held = np.bincount(gamblerlab.load_dataset(damaged).objects.image, minlength=len(ids))
        print(f"{rate:.0%} damaged: counting boxes {precision(truly, held):.3f}")
        for own in [*([each] for each in results), results]:
            ours = gamblerlab.find_label_errors(damaged, own).images.set_index("image_id")[
                "probability"
            ]
            line = f"  {[each.name for each in own]}: ours {precision(truly, ours[ids]):.3f}"
            if len(own) == 1:
                line += f", cleanlab {precision(truly, cleanlab_scores(damaged, own)[0]):.3f}"
            print(line, flush=True)


def calibration(data, results, folder, seed):
    for rate in (0, 0.02, 0.1):
        noisy, logs = data, []
        for kind in KINDS if rate else ():
            out = folder / f"{rate}-{kind}.json"
            gamblerlab.make_noisy_dataset(
                noisy, out, rate=rate / len(KINDS), kind=kind, jitter=0.35, seed=seed
            )
            noisy, logs = out, [*logs, out.with_suffix(".changes.csv")]
        errors = gamblerlab.find_label_errors(noisy, results, noise_logs=logs)
        print(
            f"{rate:.0%} planted:",
            errors.counts["estimated"].round().tolist(),
            errors.sentences[0],
            errors.planted,
            flush=True,
        )


def speed(folder, random):
    files = scoring.write_case(folder, 5000, 80, 100, random, lvis=False)[0]
    began = time.process_time()
    gamblerlab.find_label_errors(*files)
    ours = time.process_time() - began
    print(f"CPU seconds: ours {ours:.1f}; cleanlab's ranking {cleanlab_scores(*files)[1]:.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a COCO file")
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("--parts", default="ranking,calibration,speed")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    random = np.random.default_rng(options.seed)
    with TemporaryDirectory() as folder:
        if "ranking" in options.parts:
            ranking(json.loads(bytes(map_json(options.data))), options.results, random)
        if "calibration" in options.parts:
            calibration(options.data, options.results, Path(folder), options.seed)
        if "speed" in options.parts:
            speed(Path(folder), random)


if __name__ == "__main__":
    main()
