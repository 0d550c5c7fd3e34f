"""Our datasets in detectron2's catalog."""

from pathlib import Path
from typing import Any

from gamblerlab.data.coco import index_of
from gamblerlab.data.load import load_dataset
from gamblerlab.data.locate import find_images
from gamblerlab.detector.d2 import require_detectron2
from gamblerlab.errors import InputError
from gamblerlab.files import PathLike


def register_dataset(
    name: str, data: PathLike, split: str | None = None, *, images: PathLike | None = None
) -> None:
    """Make any dataset that gamblerlab reads available to detectron2 as `name`.

    Classes are numbered in the order of their ids, as detectron2 numbers COCO's.
    """
    require_detectron2()
    from detectron2.data import DatasetCatalog, MetadataCatalog
    from detectron2.structures import BoxMode

    dataset = load_dataset(data, split, images=images)
    files = find_images(dataset, None if images is None else Path(images))
    if name in DatasetCatalog:
        raise InputError(f"detectron2 already has a dataset called {name!r}.")
    objects = dataset.objects

    def records() -> list[dict[str, Any]]:
        listed: list[dict[str, Any]] = [
            {"image_id": id_, "file_name": str(file.path), "annotations": []}
            | {"width": file.size[0], "height": file.size[1]}
            for id_, file in zip(dataset.image_ids, files, strict=True)
        ]
        columns = objects.image, objects.category, objects.boxes, objects.crowd
        for image, category, box, crowd in zip(*(each.tolist() for each in columns), strict=True):
            listed[image]["annotations"].append(
                {
                    "bbox": box,
                    "bbox_mode": BoxMode.XYXY_ABS,
                    "category_id": category,
                    "iscrowd": int(crowd),
                }
            )
        return listed

    DatasetCatalog.register(name, records)
    MetadataCatalog.get(name).set(
        thing_classes=dataset.names,
        thing_dataset_id_to_contiguous_id=index_of(dataset.category_ids.tolist()),
        evaluator_type="coco",
    )
