"""A VOC or YOLO dataset as COCO records."""

import os
from pathlib import Path
from typing import Any

from gamblerlab.data.dataset import Dataset, xyxy_to_xywh


def image_root(dataset: Dataset) -> Path:
    """The deepest folder that holds all of the images that were found."""
    folders = {file.parent for file in map(Path, dataset.files) if file.is_absolute()}
    return Path(os.path.commonpath(folders)) if folders else dataset.split.labels


def to_coco(dataset: Dataset) -> dict[str, Any]:
    """Images are numbered from 1, and named from `image_root`.

    Difficult objects become crowds, the only boxes that COCO's scorer ignores.
    """
    objects, root = dataset.objects, image_root(dataset)
    names = [(root / file).relative_to(root).as_posix() for file in dataset.files]
    rows = zip(
        objects.image.tolist(),
        dataset.category_ids[objects.category].tolist(),
        xyxy_to_xywh(objects.boxes).tolist(),
        objects.area.tolist(),
        objects.difficult.tolist(),
        strict=True,
    )
    return {
        "info": {},
        "licenses": [],
        "images": [
            {"id": at, "file_name": name, "width": width, "height": height}
            for at, (name, (width, height)) in enumerate(
                zip(names, dataset.sizes.tolist(), strict=True), 1
            )
        ],
        "annotations": [
            {"id": at, "image_id": image + 1, "category_id": category, "bbox": box, "area": area}
            | ({"iscrowd": 1, "difficult": 1} if difficult else {"iscrowd": 0})
            for at, (image, category, box, area, difficult) in enumerate(rows, 1)
        ],
        "categories": [
            {"id": id_, "name": name}
            for id_, name in zip(dataset.category_ids.tolist(), dataset.names, strict=True)
        ],
    }
