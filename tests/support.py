"""Small datasets and settings that many tests share."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

COMMAND = [sys.executable, "-m", "gamblerlab_cli"]

# A detector and a Gambler that take an update in a few hundredths of a second.
TINY = {
    "input.image_size": 64,
    "input.crop": 0,
    "detector.backbone": "test_resnet",
    "detector.weights": "none",
    "detector.width": 16,
    "detector.head_depth": 1,
    "schedule.batch_size": 2,
    "schedule.steps": 6,
    "gambler.width": 2,
    "gambler.input_width": 4,
    "gambler.gambler_updates": 2,
    "gambler.detector_updates": 3,
    "validation.min_score": 0.005,
    "runtime.device": "cpu",
}


def run_command(*arguments):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)


def as_options(settings):
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return path


def read(path):
    return json.loads(Path(path).read_bytes())


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_image(path, size=(100, 80), colour="grey", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(path, **options)
    return path


def coco(boxes, images=(1,), names=None, size=(100, 80)):
    """A COCO document from (image id, category id, xywh) triples."""
    return {
        "images": [
            {"id": id_, "file_name": f"{id_}.jpg", "width": size[0], "height": size[1]}
            for id_ in images
        ],
        "annotations": [
            {"id": at, "image_id": image, "category_id": category, "bbox": list(box)}
            | {"area": box[2] * box[3], "iscrowd": 0}
            for at, (image, category, box) in enumerate(boxes, 1)
        ],
        "categories": [
            {"id": id_, "name": name} for id_, name in (names or {1: "cat", 2: "dog"}).items()
        ],
    }


def perfect(document):
    """Results that repeat the truth."""
    keys = ("image_id", "category_id", "bbox")
    return [{key: each[key] for key in keys} | {"score": 0.9} for each in document["annotations"]]


def scattered(seed, images=60, classes=3, size=(320, 240), names=None):
    """Labels with one to five boxes an image, anywhere."""
    random = np.random.default_rng(seed)
    boxes = []
    for image in range(1, images + 1):
        for _ in range(random.integers(1, 6)):
            sides = random.uniform(20, 70, 2)
            corner = random.random(2) * (size - sides)
            boxes.append(
                (image, int(random.integers(classes)) + 1, [*corner.tolist(), *sides.tolist()])
            )
    names = names or {at: f"class {at}" for at in range(1, classes + 1)}
    return coco(boxes, range(1, images + 1), names, size)


def detector(truth, seed, error=0.05, missed=0.1, false=3):
    """Records of a plausible detector. `error` may be a function of the image's id."""
    random, results = np.random.default_rng(seed), []
    for each in perfect(truth):
        box, own = np.array(each["bbox"]), error(each["image_id"]) if callable(error) else error
        if random.random() >= missed:
            moved = (box + random.normal(0, own, 4) * np.tile(box[2:], 2)).clip(0.5)
            results.append(each | {"bbox": moved.tolist(), "score": random.beta(4, 2)})
    for image in truth["images"] * false:
        box = [*(random.random(2) * [image["width"] - 40, image["height"] - 40]).tolist(), 35, 35]
        category = truth["categories"][random.integers(len(truth["categories"]))]["id"]
        results.append(
            {
                "image_id": image["id"],
                "category_id": category,
                "bbox": box,
                "score": random.beta(1, 8),
            }
        )
    return results


def voc_xml(objects, size=(100, 80), extra=""):
    """`objects` are (name, xmin, ymin, xmax, ymax), and then any more XML."""
    body = "".join(
        f"<object><name>{name}</name>{''.join(more)}<bndbox><xmin>{x0}</xmin><ymin>{y0}</ymin>"
        f"<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
        for name, x0, y0, x1, y1, *more in objects
    )
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>{extra}{sides}{body}</annotation>"


def awkward_case(seed, *, lvis=False, images=7):
    """Truth and results full of crowds, tied scores, tied overlaps and areas on the boundaries."""
    random = np.random.default_rng(seed)
    image_ids = random.choice(1000, images, replace=False).tolist()
    names = {3: "a", 1: "b", 8: "c", 5: "never labelled"}
    sides = [0, 8, 16, 32, 32, 40, 64, 96, 96, 120]

    def box():
        return [*(8 * random.integers(0, 6, 2)).tolist(), *random.choice(sides, 2).tolist()]

    def pick(values):
        return values[random.integers(len(values))]

    triples = [(pick(image_ids[1:]), pick([3, 3, 1, 8]), box()) for _ in range(6 * images)]
    truth = coco(triples, image_ids, names, (200, 200))
    for each in truth["annotations"]:
        each["iscrowd"] = int(not lvis and random.random() < 0.15)
        each["area"] = pick([each["area"]] * 4 + [32**2, 96**2, each["area"] * 0.6])
    if lvis:
        for each in truth["images"]:
            each["neg_category_ids"] = [id_ for id_ in names if random.random() < 0.4]
            each["not_exhaustive_category_ids"] = [id_ for id_ in names if random.random() < 0.2]
        for each, group in zip(truth["categories"], "frcr", strict=True):
            each["frequency"] = group

    results = []
    for _ in range(20 * images):
        image, category, found = pick(triples)
        shift = pick([0, 0, 4, 4, random.random() * 6]) * random.integers(0, 2, 4)
        results.append(
            {
                "image_id": pick([image] * 6 + image_ids[:2]),
                "category_id": pick([category] * 8 + list(names)),
                "bbox": pick([(found + shift).tolist()] * 4 + [box()]),
                "score": pick([0.25, 0.5, 0.75, random.random()]),
            }
        )
    return truth, results
