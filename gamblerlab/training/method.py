"""A training method from its settings. Only this module knows the parts by name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

from gamblerlab.data.dataset import Dataset
from gamblerlab.errors import InputError
from gamblerlab.gambler import Gambler
from gamblerlab.gambler.controls import OnForeground, OnLoss
from gamblerlab.gambler.tipster import Tipster
from gamblerlab.runs.settings import GamblerSettings, InputSettings, LossSettings, Settings
from gamblerlab.training.assigners import Assigner, ATSSAssigner, MaxIoUAssigner
from gamblerlab.training.criteria import Criterion, FocalCriterion
from gamblerlab.training.hardware import Hardware
from gamblerlab.training.harmonizing import HarmonizedCriterion
from gamblerlab.training.quality import QualityFocalCriterion, VarifocalCriterion
from gamblerlab.training.samplers import RepeatFactor, Sampler, Shuffle, with_boxes_only
from gamblerlab.training.weightings import Adversary, Adviser, Weighting

# What builds each of a user's own parts, by kind: "sampler" from the training set, and
# "assigner", "criterion" and "weighting" from the counts of classes and of anchors per cell.
OwnParts = Mapping[str, Callable[..., Any]]
_CRITERIA: dict[str, Callable[[LossSettings], Criterion]] = {
    "focal": FocalCriterion,
    "quality-focal": QualityFocalCriterion,
    "varifocal": VarifocalCriterion,
    "ghm": HarmonizedCriterion,
}


@dataclass(frozen=True)
class Method:
    assigner: Assigner
    criterion: Criterion
    weighting: Weighting | None
    reads_all_offsets: bool = True  # or else only the foreground's

    @property
    def modules(self) -> dict[str, nn.Module]:
        """What a checkpoint holds of it, by the prefix of the tensors' names."""
        modules: dict[str, nn.Module] = {"assigner": self.assigner, "criterion": self.criterion}
        return modules | ({"gambler": self.weighting.network} if self.weighting else {})


def check_own_parts(settings: Settings, own: OwnParts) -> None:
    if "weighting" in own and not has_gambler(settings):
        raise InputError(
            "A weighting takes the Gambler's place: leave out --no-gambler and gambler.player."
        )


def has_gambler(settings: Settings) -> bool:
    """Whether the thesis's own Gambler plays, which needs no labels to bet."""
    return settings.gambler.enabled and settings.gambler.player == "adversary"


def make_sampler(settings: InputSettings, dataset: Dataset, own: OwnParts) -> Sampler:
    sampler: Sampler = Shuffle(len(dataset.image_ids))
    if "sampler" in own:
        sampler = own["sampler"](dataset)
    elif settings.sampler == "repeat-factor":
        sampler = RepeatFactor(dataset, settings.repeat_threshold)
    return with_boxes_only(sampler, dataset) if settings.drop_empty else sampler


def make_method(
    settings: Settings, classes: int, anchors: int, hardware: Hardware, own: OwnParts
) -> Method:
    def choose(kind: str, base: type, default: nn.Module) -> Any:
        part = own[kind](classes, anchors) if kind in own else default
        if not isinstance(part, base):
            raise InputError(f"Your {kind} must be a {base.__module__}.{base.__name__}.")
        return hardware.place(part)  # type: ignore[type-var]

    weighting: Weighting | None = None
    if "weighting" in own:
        weighting = Adversary(own["weighting"](classes, anchors), settings.gambler, hardware)
    elif settings.gambler.enabled:
        weighting = _make_weighting(settings.gambler, classes, anchors, hardware)
    loss = settings.loss
    assigner: Assigner = MaxIoUAssigner(loss.foreground_iou, loss.background_iou)
    if loss.assigner == "atss":
        assigner = ATSSAssigner(anchors)
    return Method(
        choose("assigner", Assigner, assigner),
        choose("criterion", Criterion, _CRITERIA[loss.criterion](loss)),
        weighting,
        reads_all_offsets="assigner" in own or "criterion" in own or isinstance(weighting, Adviser),
    )


def _make_weighting(
    settings: GamblerSettings, classes: int, anchors: int, hardware: Hardware
) -> Weighting:
    options: dict[str, Any] = {
        "beta": settings.beta,
        "image_mode": settings.image_mode,
        "width": settings.width,
        "input_width": settings.input_width,
        "shared_input": settings.shared_input,
    }
    match settings.player:
        case "adversary":
            return Adversary(Gambler(classes, anchors, **options), settings, hardware)
        case "foreground":
            return Adversary(OnForeground(settings.beta), settings, hardware)
        case "loss":
            return Adversary(OnLoss(), settings, hardware)
        case "tipster":
            return Adviser(Tipster(classes, anchors, **options), settings, hardware)
