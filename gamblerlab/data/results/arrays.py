"""A detector's output as it stands in memory: torchvision's, transformers', detectron2's and
Ultralytics'. Tensors are known by their methods, so that torch is never imported.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gamblerlab.data.dataset import xyxy_to_xywh
from gamblerlab.data.results.detections import RawDetections, interned
from gamblerlab.errors import InputError

_FORM = "`boxes` (xyxy), `scores` and `labels`"


def is_ultralytics(output: Any) -> bool:
    return all(hasattr(output, name) for name in ("boxes", "names", "path"))


def _listed(values: Any) -> Any:
    if hasattr(values, "tolist"):
        return values.tolist()
    return list(map(_listed, values)) if isinstance(values, list | tuple) else values


def _fields(output: Any) -> tuple[Mapping[str, Any], bool]:
    """As torchvision names them, and whether its labels are class indices."""
    if isinstance(output, Mapping) and "instances" in output:
        output = output["instances"]
    if hasattr(output, "pred_boxes"):
        found = {"boxes": output.pred_boxes.tensor, "scores": output.scores}
        masks = getattr(output, "pred_masks", None)
        return found | {"labels": output.pred_classes, "masks": masks}, True
    if is_ultralytics(output):
        boxes = output.boxes
        labels = [output.names[int(each)] for each in _listed(boxes.cls)]
        return {"boxes": boxes.xyxy, "scores": boxes.conf, "labels": labels}, False
    return output, False


def read_outputs(origin: str, outputs: Mapping[Any, Any], *, masks: bool = False) -> RawDetections:
    """`outputs` are by image id or file name."""
    boxes, scores, labels, image, shapes = [], [], [], [], []
    indices = has_masks = False
    for at, (key, output) in enumerate(outputs.items()):
        fields, indices = _fields(output)
        try:
            own = [_listed(fields[name]) for name in ("boxes", "scores", "labels")]
            if not len(own[0]) == len(own[1]) == len(own[2]):
                raise ValueError(f"they number {', '.join(str(len(each)) for each in own)}")
            boxes.append(np.array(own[0], np.float64).reshape(len(own[1]), 4))
            scores.append(np.array(own[1], np.float64).reshape(len(own[1])))
            labels += [each if isinstance(each, str) else _whole(each) for each in own[2]]
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise InputError(f"{origin}: image {key!r} needs {_FORM} ({error}).") from error
        image += [at] * len(own[1])
        has_masks |= fields.get("masks") is not None
        if masks and own[1]:
            if fields.get("masks") is None:
                raise InputError(f"{origin}: image {key!r} has no `masks`.")
            shapes += [_encoded(each) for each in fields["masks"]]
    categories, category = interned(labels)
    raw = RawDetections(
        origin,
        [_key(key) for key in outputs],
        categories,
        np.array(image, np.int64),
        category,
        xyxy_to_xywh(np.concatenate([np.empty((0, 4)), *boxes])),
        np.concatenate([[], *scores]),
        numbering="indices" if indices else "ids",
        has_masks=has_masks,
    )
    return replace(raw, masks=np.fromiter(shapes, object, len(shapes))) if masks else raw


def _whole(label: Any) -> int:
    if label != int(label):
        raise ValueError(f"the label {label} is no whole number")
    return int(label)


def _key(key: Any) -> int | str:
    key = key.item() if hasattr(key, "item") else key
    return key if isinstance(key, int) else str(key)


def _encoded(mask: Any) -> Any:
    """A bitmap, or torchvision's `(1, H, W)` probabilities, as RLE."""
    from pycocotools import mask as rle

    if isinstance(mask, dict | list):
        return mask
    inside = mask > 0.5
    pixels = np.asarray(inside.cpu() if hasattr(inside, "cpu") else inside)
    encoded = rle.encode(np.asfortranarray(pixels.reshape(pixels.shape[-2:]), np.uint8))
    return {"size": encoded["size"], "counts": encoded["counts"].decode()}
