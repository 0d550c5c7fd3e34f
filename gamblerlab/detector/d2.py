"""detectron2's RetinaNet as a `Detector`. detectron2 is imported only when one is asked for."""

import json
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gamblerlab.detector.anchors import STRIDES
from gamblerlab.detector.convolutions import speed_up
from gamblerlab.detector.decoding import NMS_IOU, candidates_per_level
from gamblerlab.detector.interface import Detector
from gamblerlab.errors import InputError
from gamblerlab.files import replacing, write_bytes
from gamblerlab.runs.settings import Settings


def require_detectron2() -> None:
    if find_spec("detectron2") is None:
        raise InputError(
            "This needs detectron2, which is not on PyPI. Get it from conda-forge (micromamba "
            "create -n d2 -c conda-forge detectron2), and install gamblerlab in that environment."
        )


def _leaves(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        yield from (
            _leaves(value, f"{prefix}{key}.")
            if isinstance(value, dict)
            else [(prefix + key, value)]
        )


def read_config(path: Path) -> tuple[str, str]:
    """The network that a YAML config describes, as plain JSON, and the weights that it names.

    Reading the file can run code. Building from the JSON, which is all that a run keeps, cannot.
    """
    require_detectron2()
    from detectron2.config import get_cfg

    config, defaults = get_cfg(), dict(_leaves(get_cfg()))
    try:
        config.merge_from_file(str(path))
    except Exception as error:  # yacs asserts, and YAML raises errors of its own
        raise InputError(f"{path} is not a detectron2 YAML config: {error}") from error
    weights = config.MODEL.WEIGHTS
    config.MODEL.WEIGHTS = ""
    changed = {
        key: value
        for key, value in _leaves(config)
        if key.startswith(("MODEL.", "INPUT.FORMAT")) and value != defaults.get(key)
    }
    return json.dumps(changed), weights


def _config(described: str, classes: int) -> Any:
    require_detectron2()
    from detectron2.config import get_cfg

    config = get_cfg()
    try:
        config.merge_from_list([each for pair in json.loads(described).items() for each in pair])
    except (AssertionError, AttributeError, ValueError) as error:
        raise InputError(f"detector.detectron2 does not describe a network: {error}") from error
    config.merge_from_list(
        ["MODEL.RETINANET.NUM_CLASSES", classes, "MODEL.DEVICE", "cpu", "MODEL.WEIGHTS", ""]
    )
    return config


class Detectron2RetinaNet(Detector):
    """`model` is detectron2's own module, so its state dict is detectron2's too."""

    class_layer = "model.head.cls_score"

    def __init__(self, described: str, classes: int) -> None:
        config = _config(described, classes)
        from detectron2.modeling import build_model

        if config.MODEL.META_ARCHITECTURE != "RetinaNet":
            raise InputError(
                f"The config describes {config.MODEL.META_ARCHITECTURE}, not RetinaNet."
            )
        model = build_model(config)
        anchors = model.anchor_generator
        if (
            tuple(anchors.strides) != STRIDES
            or anchors.offset != 0
            or set(model.box2box_transform.weights) != {1}
            or model.input_format not in ("RGB", "BGR")
        ):
            raise InputError(
                "The config must keep RetinaNet's levels P3 to P7, its anchor offset of 0, its "
                "box weights of 1, and RGB or BGR input."
            )
        super().__init__(torch.stack(list(anchors.cell_anchors)))
        speed_up(model)
        self.config, self.model = config, model
        self.register_buffer("mean", self._in_other_order(model.pixel_mean[None]), persistent=False)

    def _in_other_order(self, images: Tensor) -> Tensor:
        return images.flip(1) if self.model.input_format == "BGR" else images

    def levels(self, images: Tensor) -> list[Tensor]:
        features = self.model.backbone(self._in_other_order(images) / self.model.pixel_std)
        return [features[name] for name in self.model.head_in_features]

    def class_logits(self, level: Tensor) -> Tensor:
        return self.model.head.cls_score(self.model.head.cls_subnet(level))

    def box_head(self) -> nn.Sequential:
        return nn.Sequential(*self.model.head.bbox_subnet, self.model.head.bbox_pred)

    def load_weights(self, weights: str) -> None:
        """Load a whole detector or a backbone as detectron2 does. That can run code."""
        from detectron2.checkpoint import DetectionCheckpointer

        stem = next(self.model.backbone.bottom_up.parameters())
        before = stem.detach().clone()
        hint = "Give a file with --detectron2-weights, or 'none' to start from random weights."
        try:
            DetectionCheckpointer(self.model).load(weights, checkpointables=[])
        except Exception as error:  # downloading, pickle and torch share no base class
            raise InputError(f"Cannot load {weights}: {error}\n{hint}") from error
        if torch.equal(stem, before):
            raise InputError(f"{weights} holds no weights for this backbone. {hint}")

    def export(self, folder: Path, settings: Settings, cap: int) -> None:
        """Write a config and weights with which plain detectron2 detects what we do."""
        config, size = self.config.clone(), settings.input.image_size
        config.MODEL.WEIGHTS = str((folder / "model.pth").resolve())
        config.MODEL.DEVICE = self.mean.device.type
        config.MODEL.RETINANET.SCORE_THRESH_TEST = settings.validation.min_score
        config.MODEL.RETINANET.NMS_THRESH_TEST = NMS_IOU
        config.MODEL.RETINANET.TOPK_CANDIDATES_TEST = candidates_per_level(cap)
        config.TEST.DETECTIONS_PER_IMAGE = cap
        config.INPUT.MIN_SIZE_TEST = settings.input.short_side or size
        config.INPUT.MAX_SIZE_TEST = size
        state = {name: each.cpu().contiguous() for name, each in self.model.state_dict().items()}
        with replacing(folder / "model.pth") as file:
            torch.save({"model": state}, file)
        write_bytes(folder / "config.yaml", config.dump().encode())
