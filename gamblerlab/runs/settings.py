"""Every setting of a run, typed and bounded. The defaults are the thesis's on COCO.

A default never changes, and a new setting's is the behaviour from before it existed. Stored work
that lacks the setting then means what it meant, and keeps its identity in a study.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

Count = Annotated[int, Meta(ge=0, le=10**9)]
Positive = Annotated[int, Meta(ge=1, le=10**9)]
Width = Annotated[int, Meta(ge=1, le=2048)]
Amount = Annotated[float, Meta(ge=0, le=1e30)]
Factor = Annotated[float, Meta(gt=0, le=1e4)]
Share = Annotated[float, Meta(ge=0, le=1)]
OpenShare = Annotated[float, Meta(gt=0, lt=1)]
Factors = Annotated[tuple[Factor, ...], Meta(min_length=1, max_length=16)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class InputSettings(Section, frozen=True):
    image_size: Annotated[int, Meta(ge=32, le=8192)] = 1333
    short_side: Annotated[int, Meta(ge=0, le=8192)] = 800
    crop: Annotated[int, Meta(ge=0, le=8192)] = 0
    flip: bool = True
    zoom: Annotated[float, Meta(ge=1, le=10)] = 1.0
    min_short_side: Annotated[int, Meta(ge=0, le=8192)] = 0
    drop_empty: bool = False
    sampler: Literal["shuffle", "repeat-factor"] = "shuffle"
    repeat_threshold: Share = 0.001
    mosaic: Share = 0.0
    aim_at_rare: Share = 0.0

    def __post_init__(self) -> None:
        if self.min_short_side > self.short_side or (self.min_short_side and self.crop):
            raise ValueError("min_short_side needs a short_side at least as long, and no crop")


class DetectorSettings(Section, frozen=True):
    backbone: str = "resnet50.tv_in1k"
    weights: str = "hub"
    frozen_stride: Count = 4
    frozen_norm: bool = True
    width: Annotated[int, Meta(ge=16, le=2048, multiple_of=16)] = 256
    head_depth: Annotated[int, Meta(ge=0, le=32)] = 4
    norm_layers: bool = False
    anchor_size: Factor = 32.0
    anchor_scales: Factors = (1.0, 2 ** (1 / 3), 2 ** (2 / 3))
    anchor_ratios: Factors = (1.0,)
    detectron2: str = ""  # a detectron2 network as plain JSON, in place of all of the above


class LossSettings(Section, frozen=True):
    foreground_iou: OpenShare = 0.5
    background_iou: OpenShare = 0.4
    alpha: OpenShare = 0.25
    gamma: Annotated[float, Meta(ge=0, le=10)] = 2.0
    box: Literal["smooth-l1", "giou"] = "smooth-l1"
    box_weight: Amount = 1.0
    criterion: Literal["focal", "quality-focal", "varifocal", "ghm"] = "focal"
    assigner: Literal["max-iou", "atss"] = "max-iou"

    def __post_init__(self) -> None:
        if self.background_iou > self.foreground_iou:
            raise ValueError("background_iou must not exceed foreground_iou")


class ScheduleSettings(Section, frozen=True):
    steps: Positive = 90_000
    max_epochs: Count = 0
    batch_size: Annotated[int, Meta(ge=1, le=65_536)] = 16
    optimizer: Literal["sgd", "adamw", "muon"] = "sgd"
    rate: Amount = 0.01
    backbone_factor: Amount = 1.0
    momentum: Annotated[float, Meta(ge=0, lt=1)] = 0.9
    weight_decay: Amount = 1e-4
    clip_norm: Factor = 10.0
    warmup: Count = 1000
    decay: Literal["milestones", "cosine"] = "milestones"
    milestones: tuple[Count, ...] = (70_000, 80_000)
    milestone_factor: Share = 0.1


class GamblerSettings(Section, frozen=True):
    enabled: bool = True
    player: Literal["adversary", "tipster", "foreground", "loss"] = "adversary"
    sharpness: Annotated[float, Meta(ge=0, le=1000)] = 8.0
    lambda_: Amount = msgspec.field(default=1.0, name="lambda")
    beta: Amount = 0.1
    loss: Literal["focal", "cross-entropy"] = "focal"
    flow: Literal["both", "loss", "bets"] = "both"
    image_mode: Literal["downsample", "none", "conv"] = "downsample"
    width: Annotated[int, Meta(ge=1, le=256)] = 64
    input_width: Width = 32
    shared_input: bool = True
    rate: Amount = 1e-4
    gambler_updates: Count = 20
    detector_updates: Positive = 40


class ValidationSettings(Section, frozen=True):
    every: Count = 10_000
    protocol: Literal["auto", "coco", "lvis", "lvis-fixed"] = "auto"
    max_detections: Count = 0
    fit_crowds: bool = False
    min_score: OpenShare = 0.05
    box_voting: bool = False


class RuntimeSettings(Section, frozen=True):
    """How the work is carried out. These may change when a run is resumed."""

    device: Annotated[str, Meta(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    workers: Annotated[int, Meta(ge=-1, le=256)] = -1
    images_per_pass: Count = 0
    save_every: Positive = 2000
    keep: Positive = 5


class Settings(Section, frozen=True):
    preset: str = "thesis-coco"
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    input: InputSettings = InputSettings()
    detector: DetectorSettings = DetectorSettings()
    loss: LossSettings = LossSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    gambler: GamblerSettings = GamblerSettings()
    validation: ValidationSettings = ValidationSettings()
    runtime: RuntimeSettings = RuntimeSettings()
