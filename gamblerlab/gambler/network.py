"""The Gambler's network: a U-Net whose stages are the detector's pyramid levels."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from gamblerlab.gambler.game import Round, budget

ImageMode = Literal["downsample", "none", "conv"]
PRIOR = 0.01


class _Norm(nn.BatchNorm2d):
    def forward(self, input: Tensor) -> Tensor:
        if input.numel() > input.shape[1]:
            return super().forward(input)
        # A single image's 1 x 1 level has no statistics of its own.
        return nn.functional.batch_norm(
            input, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
        )


def _block(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        *(
            layer
            for channels in (inputs, outputs)
            for layer in (nn.Conv2d(channels, outputs, 3, padding=1), _Norm(outputs), nn.ReLU(True))
        )
    )


def _halves(block: nn.Module) -> tuple[nn.Module, nn.Module]:
    assert isinstance(block, nn.Sequential)
    return block[:3], block[3:]


def _pool() -> nn.MaxPool2d:
    return nn.MaxPool2d(2, ceil_mode=True)  # as the pyramid rounds an odd grid


class Gambler(nn.Module):
    """Bets a budget of 1 per image on the anchors where it expects the detector to be wrong.

    The defaults are the thesis's. `width` is the U-Net's at the finest level, and doubles with
    each level; `input_width` is what the class probabilities are projected to.
    """

    def __init__(
        self,
        classes: int,
        anchors: int,
        *,
        beta: float = 0.1,
        image_mode: ImageMode = "downsample",
        width: int = 64,
        input_width: int = 32,
        shared_input: bool = True,
        levels: int = 5,
    ) -> None:
        super().__init__()
        self.beta = beta
        self.image_mode = image_mode
        self.inputs = nn.ModuleList(
            nn.Conv2d(anchors * classes, input_width, 1)
            for _ in range(1 if shared_input else levels)
        )
        if image_mode == "conv":
            stages = [layer for _ in range(3) for layer in (_pool(), _block(width, width))]
            self.image_encoder = nn.Sequential(_block(3, width), *stages)
        image_width = {"downsample": 3, "none": 0, "conv": width}[image_mode]
        widths = [width << level for level in range(levels)]
        self.pool = _pool()
        self.down = nn.ModuleList(
            _block(below + input_width, own) for below, own in pairwise([image_width, *widths])
        )
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(2 * own, own, 2, 2) for own in widths[:-1])
        self.up = nn.ModuleList(_block(2 * own, own) for own in widths[:-1])
        outputs = [nn.Conv2d(own, anchors, 1) for own in widths]
        for output in outputs:
            assert output.bias is not None
            nn.init.constant_(output.bias, -math.log((1 - PRIOR) / PRIOR))
        self.outputs = nn.ModuleList(outputs)

    def forward(self, game: Round) -> Tensor:
        return self.bets(game.images, game.logits)

    def bets(self, images: Tensor, logits: Sequence[Tensor]) -> Tensor:
        """Bets `(N, R)` in float32, each row summing to 1. Arguments are as in `Round`."""
        return budget(self.scores(images, logits), self.beta)

    def scores(self, images: Tensor, logits: Sequence[Tensor]) -> Tensor:
        """The bets' logits, before any smoothing or budget."""
        skips: list[Tensor] = []
        for level, (block, own) in enumerate(zip(self.down, logits, strict=True)):
            below = [self.pool(skips[-1])] if skips else self._image(images, own)
            seen = self._project(own, self.inputs[level % len(self.inputs)])
            joined = torch.cat([seen, *(each.to(seen.dtype) for each in below)], dim=1)
            # Centring leaves a constant that dwarfs the signal. Until batch norm has taken it
            # away, bfloat16 would round most of the signal off.
            first, second = _halves(block)
            with torch.autocast(images.device.type, enabled=False):
                joined = first(joined)
            skips.append(second(joined))

        features = [skips.pop()]
        for enlarge, block in zip(reversed(self.enlarge), reversed(self.up), strict=True):
            skip = skips.pop()
            above = enlarge(features[0])[:, :, : skip.shape[2], : skip.shape[3]]
            features.insert(0, block(torch.cat([skip, above], dim=1)))

        # Near the prior, bfloat16 would round the bets in steps of 3%.
        with torch.autocast(images.device.type, enabled=False):
            scores = [
                output(feature.to(images.dtype)).permute(0, 2, 3, 1).flatten(1)
                for output, feature in zip(self.outputs, features, strict=True)
            ]
        return torch.cat(scores, dim=1)

    def _image(self, images: Tensor, finest: Tensor) -> list[Tensor]:
        if self.image_mode == "none":
            return []
        if self.image_mode == "conv":
            return [self.image_encoder(images)]
        return [nn.functional.interpolate(images, finest.shape[2:], mode="bilinear")]

    @staticmethod
    def _project(logits: Tensor, conv: nn.Module) -> Tensor:
        """`conv((p - 0.5) * 256)`, with the scaling moved into the weights.

        That saves two passes over the largest tensor of the update, and keeps small
        probabilities apart in bfloat16.
        """
        assert isinstance(conv, nn.Conv2d)
        assert conv.bias is not None
        bias = conv.bias - 128 * conv.weight.sum(dim=(1, 2, 3))
        return nn.functional.conv2d(logits.sigmoid(), 256 * conv.weight) + bias[:, None, None]
