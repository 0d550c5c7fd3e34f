"""Errors of one kind, planted in a detector's results."""

from collections import defaultdict

import numpy as np
from pycocotools import mask as coco_mask


def plant(cause, truth, results, random, share=0.25):
    """Damage the detections of a `share` of the objects that a detection finds.

    A change hits all detections on the object, so that none of them can stand in for the rest.
    """
    boxes, found = defaultdict(list), defaultdict(list)
    for each in truth["annotations"]:
        boxes[each["image_id"]].append(each)
    for each in results:
        found[each["image_id"]].append(dict(each))
    ids, damaged = [each["id"] for each in truth["categories"]], []
    for image in truth["images"]:
        own, true = found[image["id"]], boxes[image["id"]]
        if own and true:
            own = _damage(cause, own, true, ids, image, random, share)
        damaged += own
    return damaged


def _damage(cause, found, true, ids, image, random, share):
    def overlaps(records):
        return coco_mask.iou(
            [r["bbox"] for r in records], [r["bbox"] for r in true], [0] * len(true)
        )

    iou, added, gone = overlaps(found), [], set()
    absent = [id_ for id_ in ids if all(id_ != each["category_id"] for each in true)]
    for at, box in enumerate(true):
        same = np.array([each["category_id"] == box["category_id"] for each in found])
        hits = np.flatnonzero(same & (iou[:, at] >= 0.5))
        if not len(hits) or random.random() > share:
            continue
        best = max((found[row] for row in hits), key=lambda each: each["score"])
        x, y, width, height = box["bbox"]
        loose, other = [x + width / 2, y, width, height], int(random.choice(absent))
        if cause == "classification":
            for row in np.flatnonzero(same & (iou[:, at] >= 0.1)):
                found[row]["category_id"] = other
        elif cause == "localization":
            for row in hits:
                found[row]["bbox"] = loose
        elif cause == "both":
            added.append(best | {"bbox": loose, "category_id": other})
        elif cause == "duplicate":
            added.append(best | {"score": best["score"] * 0.999})
        elif cause == "background":
            corner = random.random(2) * [image["width"] - 12, image["height"] - 12]
            added.append(best | {"bbox": [*corner.tolist(), 12, 12]})
        else:
            gone |= set(np.flatnonzero(iou[:, at] >= np.where(same, 0.1, 0.5)))
    return [each for row, each in enumerate(found) if row not in gone] + added
