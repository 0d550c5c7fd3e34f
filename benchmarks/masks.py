"""Mask AP against pycocotools', on simulated shapes at COCO val's size."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pycocotools import mask as coco_mask

import synthetic
from gamblerlab.data.export import to_coco
from gamblerlab.files import write_json
from timing import measure, ours, report, script

PYCOCOTOOLS = """
import sys
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
truth = COCO(sys.argv[1])
scorer = COCOeval(truth, truth.loadRes(sys.argv[2]), "segm")
scorer.evaluate(); scorer.accumulate(); scorer.summarize()
"""
ANGLES = np.linspace(0, 2 * np.pi, 25)[:-1]
ELLIPSE = 0.5 + 0.5 * np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])


def outline(box):
    return [(box[:2] + box[2:] * ELLIPSE).round(2).ravel().tolist()]


def write_case(folder, images, random):
    truth = synthetic.labels(images, synthetic.zipf(80), random)
    document = to_coco(truth)
    for each in document["annotations"]:
        each["segmentation"] = outline(np.array(each["bbox"]))
    false = 100 - 0.82 * len(truth.objects) / images
    found = synthetic.detect(truth, synthetic.ease(truth, random), np.full(80, 0.3), random, false)
    results = []
    for row, box in enumerate(found.xywh):
        [rle] = coco_mask.frPyObjects(outline(box), synthetic.HEIGHT, synthetic.WIDTH)
        results.append(
            {
                "image_id": int(found.image[row]) + 1,
                "category_id": int(found.category[row]) + 1,
                "segmentation": rle | {"counts": rle["counts"].decode()},
                "score": float(found.score[row]),
            }
        )
    files = folder / "truth.json", folder / "masks.json"
    write_json(files[0], document)
    write_json(files[1], results)
    print(f"{images:,} images, {len(truth.objects):,} polygons, {len(found):,} detected masks")
    return files


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=5000)
    options = parser.parse_args()
    with TemporaryDirectory() as name:
        files = write_case(Path(name), options.images, np.random.default_rng(0))
        peer = measure(script(PYCOCOTOOLS, *files), repeats=1)
        report("pycocotools", peer)
        report("evaluate", measure(ours("evaluate", *files, "--iou-type", "segm")), peer)


if __name__ == "__main__":
    main()
