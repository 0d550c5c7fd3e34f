"""A VOC or YOLO dataset as COCO records."""

from typing import Any

from gamblerlab.data.dataset import Dataset, xyxy_to_xywh


def to_coco(dataset: Dataset) -> dict[str, Any]:
    """Images are numbered from 1. Difficult objects become crowds, the boxes that COCO ignores."""
    objects = dataset.objects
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
            {"id": at, "file_name": file, "width": width, "height": height}
            for at, (file, (width, height)) in enumerate(
                zip(dataset.files, dataset.sizes.tolist(), strict=True), 1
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
