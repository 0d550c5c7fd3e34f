"""The dataset builders against a `json.load` and `json.dumps` script, at COCO train2017's size."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np

import synthetic
from gamblerlab.data.export import to_coco
from timing import measure, ours, report, script

PEER = """
import json, random, sys
with open(sys.argv[1]) as file:
    data = json.load(file)
labels = [each["category_id"] for each in data["annotations"]]
for each in data["annotations"]:
    if random.random() < 0.2:
        each["category_id"] = random.choice(labels)
with open(sys.argv[2], "w") as file:
    file.write(json.dumps(data))
"""


def write_labels(path, images, random):
    document = to_coco(synthetic.labels(images, synthetic.zipf(80, 1.45), random))
    for image in document["images"]:
        address = f"http://images.cocodataset.org/train2017/{image['file_name']}"
        image |= {"license": 3, "coco_url": address, "flickr_url": address}
    outlines = [
        (400 * random.random(2 * random.integers(4, 48))).round(2).tolist() for _ in range(5000)
    ]
    for at, annotation in enumerate(document["annotations"]):
        annotation["segmentation"] = [outlines[at % len(outlines)]]
    path.write_bytes(msgspec.json.format(msgspec.json.encode(document), indent=0))
    size = path.stat().st_size / 1e6
    print(f"{images:,} images, {len(document['annotations']):,} annotations, {size:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=118_287)
    parser.add_argument("--alone", action="store_true", help="one timing each, and no peer")
    options = parser.parse_args()
    with TemporaryDirectory() as name:
        source, out = Path(name, "train.json"), Path(name, "out.json")
        write_labels(source, options.images, np.random.default_rng(0))
        peer = None if options.alone else measure(script(PEER, source, out))
        if peer:
            report("json script", peer)
        for command in (
            "make-noisy-dataset --rate 0.2",
            "make-noisy-dataset --rate 0.2 --kind jitter",
            "make-noisy-dataset --rate 0.2 --kind drop",
            "make-subset --fraction 0.2",
            "make-subset --fraction 0.2 --keep-classes",
            "make-long-tail",
        ):
            line = ours(*command.split(), source, "--out", out, "--overwrite")
            report(command, measure(line, repeats=1 if options.alone else 3), peer)
        report("inspect", measure(ours("inspect", source), repeats=1))
        report("difficulty", measure(ours("difficulty", source), repeats=1))


if __name__ == "__main__":
    main()
