"""A timm network as the source of features at strides 8, 16 and 32."""

import logging
import os
from pathlib import Path
from typing import Any, Self

import timm
import torch
from huggingface_hub.constants import HF_HUB_CACHE
from torch import Tensor, nn

from gamblerlab.caches import cache_folder, can_write
from gamblerlab.detector.convolutions import speed_up
from gamblerlab.detector.folding import fold_norms
from gamblerlab.errors import InputError, unknown_name

STRIDES = (8, 16, 32)
_SAMPLE = (1, 3, 96, 160)  # an image of a size that no network was designed for
# Transformers accept any image size only when asked, and each family is asked in its own way.
_ANY_SIZE: tuple[dict[str, bool], ...] = (
    {},
    {"dynamic_img_size": True, "dynamic_img_pad": True},
    {"strict_img_size": False},
)


class Backbone(nn.Module):
    """`weights` is "hub", "none" or a file. Layers up to `frozen_stride` do not learn."""

    @torch.inference_mode(False)  # gradients are how it finds the layers to freeze
    def __init__(self, name: str, weights: str, frozen_stride: int, frozen_norm: bool) -> None:
        super().__init__()
        self.body = _create(name, weights)
        # With norms that learn, folding the few others gains little, and would change the rounding.
        families = ["resnet", "mobilenetv3"] if frozen_norm else ["resnet"]
        if timm.models.is_model_in_modules(name, families):
            fold_norms(self.body)
        speed_up(self.body)
        sample = self.body(torch.zeros(_SAMPLE))
        info: Any = self.body.feature_info
        reductions, channels = info.reduction(), info.channels()
        # A network without those strides, such as a plain ViT, has its nearest one resampled.
        self.picks = [
            min(reversed(range(len(reductions))), key=lambda at: abs(reductions[at] - stride))
            for stride in STRIDES
        ]
        self.channels: list[int] = [channels[at] for at in self.picks]
        self.channels_last = str(getattr(self.body, "output_fmt", "")).endswith("NHWC")

        early = [each for each, at in zip(sample, reductions, strict=True) if at <= frozen_stride]
        learning = self._feeding([sample[at] for at in self.picks]) - self._feeding(early)
        if frozen_norm:
            learning -= {parameter for norm in self._norms() for parameter in norm.parameters()}
        for parameter in self.body.parameters():
            parameter.requires_grad_(parameter in learning)
        self._still = [
            norm for norm in self._norms() if not learning.intersection(norm.parameters())
        ]
        self.train()

    @property
    def normalisation(self) -> tuple[Tensor, Tensor]:
        """The mean and deviation of 0-255 RGB pixels that the weights were trained with."""
        config: Any = self.body.pretrained_cfg
        mean, std = (255 * torch.tensor(config[key]).view(1, 3, 1, 1) for key in ("mean", "std"))
        return mean, std

    def _norms(self) -> list[nn.Module]:
        return [module for module in self.body.modules() if isinstance(module, nn.BatchNorm2d)]

    def _feeding(self, features: list[Tensor]) -> set[nn.Parameter]:
        """The parameters that `features` depend on, whatever the architecture calls them."""
        if not features:
            return set()
        parameters = [each for each in self.body.parameters() if each.requires_grad]
        sums = [feature.sum() for feature in features]
        gradients = torch.autograd.grad(sums, parameters, allow_unused=True, retain_graph=True)
        return {
            each for each, found in zip(parameters, gradients, strict=True) if found is not None
        }

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for norm in self._still:
            norm.eval()
        return self

    def forward(self, images: Tensor) -> list[Tensor]:
        outputs = self.body(images)
        features = []
        for at, stride in zip(self.picks, STRIDES, strict=True):
            feature = outputs[at].permute(0, 3, 1, 2) if self.channels_last else outputs[at]
            grid = tuple(-(-side // stride) for side in images.shape[2:])
            if feature.shape[2:] != grid:
                feature = nn.functional.interpolate(feature, grid, mode="bilinear")
            features.append(feature)
        return features


def _create(name: str, weights: str) -> nn.Module:
    """The network, once it has shown that it takes an image of any size."""
    # Only names that timm itself defines: its other forms fetch a configuration from elsewhere.
    if ":" in name or not timm.is_model(name):
        raise unknown_name("timm backbone", name, timm.list_models())
    local = weights not in ("hub", "none")
    if local and not Path(weights).is_file():
        raise InputError(f"detector.weights: {weights} is not a file, 'hub' or 'none'.")
    for options in _ANY_SIZE:
        try:
            start = torch.get_rng_state()
            body = _load(name, weights, local, options).eval()
            if local:
                _require_loaded(body, name, weights, start, options)
            with torch.no_grad():
                body(torch.zeros(_SAMPLE))
            return body
        except (AssertionError, RuntimeError, TypeError) as error:
            failure = error
    raise InputError(f"The backbone {name} cannot give features for any image size.") from failure


def _require_loaded(
    body: nn.Module, name: str, weights: str, start: Tensor, options: dict[str, bool]
) -> None:
    """timm lets a file lack any tensor. One that it lacked still equals a twin's random start."""
    torch.set_rng_state(start)
    twin = _load(name, "none", False, options).state_dict()
    pairs = ((key, each) for key, each in body.named_parameters() if each.ndim > 1)
    if missing := [key for key, each in pairs if torch.equal(each, twin[key])]:
        raise InputError(
            f"Cannot load {name} with weights from {weights}: the file lacks {len(missing)} of "
            f"its tensors, such as {missing[0]}."
        )


def _load(name: str, weights: str, local: bool, options: dict[str, bool]) -> nn.Module:
    # timm warns that the classifier's weights go unused, which is the point of a backbone.
    log = logging.getLogger("timm.models._builder")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        return timm.create_model(
            name,
            pretrained=weights != "none",
            features_only=True,
            pretrained_cfg_overlay={"file": weights} if local else None,
            cache_dir=_hub_cache() if weights == "hub" else None,
            **options,
        )
    except TypeError:
        raise
    except Exception as error:  # the hub client, pickle and safetensors share no base class
        reason = str(error).strip().partition("\n")[0][:300]
        raise InputError(
            f"Cannot load {name} with weights from {weights}: {reason}\n"
            "Give a file with --set detector.weights=FILE, or use detector.weights=none."
        ) from error
    finally:
        log.setLevel(level)


def _hub_cache() -> Path | None:
    """Another place for downloads, where the hub's own cache is not there and cannot be made."""
    if os.access(HF_HUB_CACHE, os.R_OK) or can_write(Path(HF_HUB_CACHE)):
        return None
    folder = cache_folder() / "huggingface"
    os.environ.setdefault("HF_XET_CACHE", str(folder / "xet"))  # the downloader's own
    return folder
