"""Generated instance masks, in each of the forms that COCO files hold."""

import numpy as np
from pycocotools import mask as coco_mask

from support import awkward_case

HEIGHT, WIDTH = 150, 170


def compressed(polygons, height=HEIGHT, width=WIDTH):
    rle = coco_mask.merge(coco_mask.frPyObjects(polygons, height, width))
    return {"size": [height, width], "counts": rle["counts"].decode()}


def uncompressed(polygons):
    pixels = coco_mask.decode(compressed(polygons)).ravel(order="F")
    changes = np.flatnonzero(np.diff(pixels, prepend=0))
    counts = np.diff([0, *changes, len(pixels)])
    return {"size": [HEIGHT, WIDTH], "counts": counts.tolist()}


def outline(box, random):
    """One or two ragged polygons about `box`. They may overlap, and leave the image."""
    x, y, width, height = box
    angle = np.linspace(0, 2 * np.pi, 9)[:-1]
    polygons = []
    for _ in range(random.integers(1, 3)):
        radius = random.uniform(0.52, 0.62, len(angle))
        across, down = 0.5 + radius * np.cos(angle), 0.5 + radius * np.sin(angle)
        polygons.append(np.column_stack([x + width * across, y + height * down]).round(2))
    return [each.ravel().tolist() for each in polygons]


def masked_case(seed, *, lvis=False):
    """`awkward_case` with masks. Each detection has an RLE, and a box that is not quite its own."""
    truth, results = awkward_case(seed, lvis=lvis)
    random = np.random.default_rng(seed)
    for image in truth["images"]:
        image |= {"height": HEIGHT, "width": WIDTH}
    for each in truth["annotations"]:
        form = uncompressed if each["iscrowd"] else random.choice([list, list, compressed])
        each["segmentation"] = form(outline(each["bbox"], random))
    for each in results:
        each["segmentation"] = compressed(outline(each["bbox"], random))
    return truth, results
