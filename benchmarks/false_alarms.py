"""Are honest results ever refused, and are the usual slips caught?"""

import argparse
from collections import Counter
from dataclasses import replace

import numpy as np

import gamblerlab
import synthetic

KINDS = ("ordinary", "weak", "thresholded", "tiny", "one class", "mostly background")


def honest(kind, random):
    """A dataset, and two detectors' records."""
    images = random.integers(3, 12) if kind == "tiny" else random.integers(30, 400)
    classes = 1 if kind == "one class" else random.integers(2, 30)
    density = random.uniform(0.1, 0.4) if kind == "mostly background" else random.uniform(0.7, 4)
    truth = synthetic.labels(images, synthetic.zipf(classes), random, density)
    if not len(truth.objects):
        return honest(kind, random)
    easy, sides = synthetic.ease(truth, random), []
    for _ in range(2):
        skill = random.uniform(-2.5, -1) if kind == "weak" else random.uniform(-0.5, 2)
        false = random.choice([0, 0.3, 2, 20])
        found = synthetic.detect(truth, easy, random.normal(skill, 0.5, classes), random, false)
        confused = random.random(len(found)) < random.uniform(0, 0.3)
        category = np.where(confused, random.integers(classes, size=len(found)), found.category)
        cut = kind == "thresholded" or random.random() < 0.3
        found = replace(found, category=category)[found.score >= cut * random.uniform(0.2, 0.9)]
        sides.append(records(truth, found))
    return truth, sides


def records(truth, found):
    columns = (
        found.image.tolist(),
        found.category.tolist(),
        found.xywh.tolist(),
        found.score.tolist(),
    )
    return [
        {
            "image_id": truth.image_ids[image],
            "category_id": category + 1,
            "bbox": box,
            "score": score,
        }
        for image, category, box, score in zip(*columns, strict=True)
    ]


def _boxes(change):
    return lambda found, truth: [each | {"bbox": change(*each["bbox"])} for each in found]


SLIPS = {
    "a tenth of the images lost": lambda found, truth: [
        each for each in found if each["image_id"] % 10
    ],
    "centres": _boxes(lambda x, y, w, h: [x + w / 2, y + h / 2, w, h]),
    "letterboxed to 416": _boxes(lambda x, y, w, h: [0.65 * x, 0.65 * y + 52, 0.65 * w, 0.65 * h]),
    "classes reversed": lambda found, truth: [
        each | {"category_id": len(truth.names) + 1 - each["category_id"]} for each in found
    ],
    "other images": lambda found, truth: [
        each | {"image_id": each["image_id"] % len(truth.files) + 1} for each in found
    ],
}


def refusal(truth, baseline, method):
    try:
        gamblerlab.compare(truth, [baseline], [method], resamples=20)
    except gamblerlab.InputError as error:
        return str(error)
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=50, help="of each kind")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    random, caught = np.random.default_rng(options.seed), Counter()
    for kind in KINDS:
        cases = [honest(kind, random) for _ in range(options.pairs)]
        refused = [why for truth, sides in cases if (why := refusal(truth, *sides))]
        print(f"{kind}: {len(refused)} of {options.pairs} pairs refused", *refused, sep="\n  ")
        for truth, (baseline, method) in cases if kind == "ordinary" else ():
            for name, slip in SLIPS.items():
                caught[name] += bool(refusal(truth, baseline, slip(method, truth)))
    for name, count in caught.items():
        print(f"{name}: caught in {count} of {options.pairs}")


if __name__ == "__main__":
    main()
