"""The network: backbone, feature pyramid P3 to P7, and two heads shared by the levels."""

import math
from collections import OrderedDict

from torch import Tensor, nn
from torchvision.ops.feature_pyramid_network import FeaturePyramidNetwork, LastLevelP6P7

from gamblerlab.detector.anchors import anchor_shapes
from gamblerlab.detector.backbone import Backbone
from gamblerlab.detector.convolutions import speed_up
from gamblerlab.detector.interface import Detector, along_rows
from gamblerlab.runs.settings import DetectorSettings

PRIOR = 0.01


def _head(settings: DetectorSettings, outputs: int, bias: float) -> nn.Sequential:
    def conv(channels: int, bias: float = 0) -> nn.Conv2d:
        layer = nn.Conv2d(settings.width, channels, 3, padding=1)
        assert layer.bias is not None
        nn.init.normal_(layer.weight, std=0.01)
        nn.init.constant_(layer.bias, bias)
        return layer

    layers: list[nn.Module] = []
    for _ in range(settings.head_depth):
        layers.append(conv(settings.width))
        if settings.norm_layers:
            layers.append(nn.GroupNorm(max(1, settings.width // 16), settings.width))
        layers.append(nn.ReLU(inplace=True))
    return nn.Sequential(*layers, conv(outputs, bias))


class RetinaNet(Detector):
    std: Tensor

    def __init__(self, settings: DetectorSettings, classes: int) -> None:
        super().__init__(
            anchor_shapes(settings.anchor_size, settings.anchor_scales, settings.anchor_ratios)
        )
        self.backbone = Backbone(
            settings.backbone, settings.weights, settings.frozen_stride, settings.frozen_norm
        )
        coarse = LastLevelP6P7(self.backbone.channels[-1], settings.width)
        coarse.use_P5 = False  # P6 comes from C5 even where the two are equally wide
        self.pyramid = FeaturePyramidNetwork(
            self.backbone.channels,
            settings.width,
            coarse,
            nn.BatchNorm2d if settings.norm_layers else None,
        )
        self.classify = _head(
            settings, self.anchors_per_cell * classes, -math.log((1 - PRIOR) / PRIOR)
        )
        self.regress = _head(settings, self.anchors_per_cell * 4, 0)
        speed_up(self)
        self.class_layer = f"classify.{len(self.classify) - 1}"
        for name, value in zip(("mean", "std"), self.backbone.normalisation, strict=True):
            self.register_buffer(name, value)

    def levels(self, images: Tensor) -> list[Tensor]:
        features = self.backbone(images / along_rows(self.std, images))
        named = OrderedDict((str(at), feature) for at, feature in enumerate(features))
        return list(self.pyramid(named).values())

    def class_logits(self, level: Tensor) -> Tensor:
        return self.classify(level)

    def box_head(self) -> nn.Sequential:
        return self.regress
