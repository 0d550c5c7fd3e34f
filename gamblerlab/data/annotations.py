"""The fields of COCO annotations that few analyses need, read only when one asks."""

from collections import defaultdict
from typing import Any

import msgspec
import numpy as np

from gamblerlab.data.coco import decode_labels
from gamblerlab.data.dataset import Dataset, Flags, ImageId
from gamblerlab.errors import InputError
from gamblerlab.files import convert


def has_annotations(truth: Dataset) -> bool:
    """Whether the dataset came from COCO records that can be read again."""
    on_disk = truth.split.format == "coco" and truth.split.labels.is_file()
    return on_disk or truth.document is not None


def read_field(truth: Dataset, name: str, kind: Any) -> list[Any]:
    """One field of each true box's annotation, or `None` where it has none."""
    keys: list[Any] = [("image_id", ImageId), ("id", int | str | None, None)]
    record = msgspec.defstruct("Annotation", [*keys, (name, kind | None, None)], gc=False)
    shape: Any = msgspec.defstruct("Document", [("annotations", list[record] | None, None)])  # type: ignore[valid-type]
    expected = f"COCO annotations with a valid `{name}`"
    if truth.document is None:
        document = decode_labels(truth.split.labels, shape, expected)[0]
    else:
        document = convert(truth.split.labels, truth.document, shape, expected)

    # Ids may be missing or used twice. Those of one image then go in the order of the file.
    waiting = defaultdict(list)
    for each in reversed(document.annotations or []):
        waiting[each.image_id, each.id].append(getattr(each, name))
    boxes = zip(truth.objects.image.tolist(), truth.objects.id.tolist(), strict=True)
    try:
        return [waiting[truth.image_ids[image], id_].pop() for image, id_ in boxes]
    except IndexError:
        raise InputError(f"{truth.split.labels} has changed since it was loaded.") from None


def marked_difficult(truth: Dataset) -> Flags:
    """The boxes that VOC's rules leave out. COCO's heed `difficult` only beside `iscrowd`."""
    exempt = truth.objects.crowd | truth.objects.difficult
    if not has_annotations(truth):
        return exempt
    return exempt | np.array(read_field(truth, "difficult", bool | float), bool)
