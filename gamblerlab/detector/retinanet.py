"""The network: backbone, feature pyramid P3 to P7, and two heads shared by the levels."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torchvision.ops.feature_pyramid_network import FeaturePyramidNetwork, LastLevelP6P7

from gamblerlab.detector.anchors import anchor_shapes, grid_anchors
from gamblerlab.detector.backbone import Backbone
from gamblerlab.runs.settings import DetectorSettings

PRIOR = 0.01


@dataclass(frozen=True)
class Predictions:
    logits: list[Tensor]  # per level (N, A*K, H, W)
    offsets: list[Tensor]  # per level (N, A*4, H, W); empty if boxes were not asked for
    anchors: list[Tensor]  # per level (H*W*A, 4), float32


def per_anchor(level: Tensor, anchors: Tensor) -> Tensor:
    """`(N, A*C, H, W)` as `(N, H*W*A, C)`: a view, when the level is channels-last."""
    return level.permute(0, 2, 3, 1).reshape(len(level), len(anchors), -1)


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


class RetinaNet(nn.Module):
    mean: Tensor
    std: Tensor
    shapes: Tensor

    def __init__(self, settings: DetectorSettings, classes: int) -> None:
        super().__init__()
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
        shapes = anchor_shapes(settings.anchor_size, settings.anchor_scales, settings.anchor_ratios)
        self.anchors_per_cell = shapes.shape[1]
        self.classify = _head(
            settings, self.anchors_per_cell * classes, -math.log((1 - PRIOR) / PRIOR)
        )
        self.regress = _head(settings, self.anchors_per_cell * 4, 0)
        self.register_buffer("shapes", shapes, persistent=False)
        for name, value in zip(("mean", "std"), self.backbone.normalisation, strict=True):
            self.register_buffer(name, value)

    def centre(self, pixels: Tensor, sizes: Sequence[tuple[int, int]]) -> Tensor:
        """Subtract the mean from uint8 images, and zero what lies beyond each (width, height)."""
        images = (pixels - self.mean).contiguous(memory_format=torch.channels_last)
        for image, (width, height) in zip(images, sizes, strict=True):
            image[:, height:] = 0
            image[:, :, width:] = 0
        return images

    def forward(self, images: Tensor, *, boxes: bool = True) -> Predictions:
        """`images` is `(N, 3, H, W)`, from `centre`."""
        features = self.backbone(images / self.std)
        named = OrderedDict((str(at), feature) for at, feature in enumerate(features))
        levels = list(self.pyramid(named).values())
        return Predictions(
            logits=[self.classify(level) for level in levels],
            offsets=[self.regress(level) for level in levels] if boxes else [],
            anchors=grid_anchors(self.shapes, [level.shape[2:] for level in levels]),
        )
