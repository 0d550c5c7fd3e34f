"""Simulated labels and detectors, of any size."""

from pathlib import Path

import numpy as np

from gamblerlab.data.dataset import Dataset, Objects, Split, xywh_to_xyxy, xyxy_to_xywh
from gamblerlab.data.results.detections import Detections

WIDTH, HEIGHT = 640, 480


def zipf(classes, exponent=1.0):
    shares = 1 / np.arange(1, classes + 1) ** exponent
    return shares / shares.sum()


def random_boxes(count, random):
    sides = np.exp(random.normal(4, 0.8, (count, 1)) + random.normal(0, 0.25, (count, 2)))
    sides = sides.clip(4, [WIDTH, HEIGHT])
    return np.hstack([random.random((count, 2)) * ([WIDTH, HEIGHT] - sides), sides]).round(2)


def labels(images, shares, random, groups_per_image=3.0):
    """Objects come in groups of one class, as they do in real images."""
    group_image = np.repeat(np.arange(images), random.poisson(groups_per_image, images))
    group_class = random.choice(len(shares), len(group_image), p=shares)
    members = random.geometric(0.41, len(group_image))
    image, category = np.repeat(group_image, members), np.repeat(group_class, members)
    xywh = random_boxes(len(image), random)
    area, no = xywh[:, 2] * xywh[:, 3], np.zeros(len(image), bool)
    return Dataset(
        split=Split("simulated", "val", "coco", Path("simulated")),
        image_ids=list(range(1, images + 1)),
        files=[f"{at:012}.jpg" for at in range(1, images + 1)],
        sizes=np.tile([WIDTH, HEIGHT], (images, 1)),
        category_ids=np.arange(1, len(shares) + 1),
        names=[f"class {at}" for at in range(1, len(shares) + 1)],
        objects=Objects(
            image, category, xywh_to_xyxy(xywh), area, area, no, no, np.arange(1, len(no) + 1)
        ),
    )


def ease(truth, random):
    """How easy each object is for any detector: partly its image's doing, partly its own."""
    objects = truth.objects
    own = random.normal(0, 0.8, len(objects))
    return own + random.normal(0, 0.6, len(truth.image_ids))[objects.image]


def detect(truth, easy, skill, random, false_per_image=5, luck=0.7):
    """A detector with a `skill` per class, and `luck` of its own on each object."""
    objects = truth.objects
    quality = easy + skill[objects.category] + random.normal(0, luck, len(objects))
    seen = quality > -1
    xywh = xyxy_to_xywh(objects.boxes)[seen]
    error = 0.14 / (1 + np.exp(quality[seen, None])) * random.normal(size=xywh.shape)
    xywh = (xywh + error * np.tile(xywh[:, 2:], 2)).clip(0.5).round(2)

    false = int(false_per_image * len(truth.image_ids))
    false_class = objects.category[random.integers(len(objects), size=false)]
    false_image = np.arange(false) % len(truth.image_ids)
    if false_per_image % 1:  # or else the first images would have more than the last
        false_image = random.integers(len(truth.image_ids), size=false)
    logit = np.concatenate([quality[seen], random.normal(-1.8, 1, false)])
    found = Detections.from_xywh(
        np.concatenate([objects.image[seen], false_image]),
        np.concatenate([objects.category[seen], false_class]),
        np.vstack([xywh, random_boxes(false, random)]),
        (1 / (1 + np.exp(-logit))).round(5),
    )
    return found[np.argsort(found.image, kind="stable")]
