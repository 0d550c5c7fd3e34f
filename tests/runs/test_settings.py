import logging

import pytest

from gamblerlab import InputError, load_dataset
from gamblerlab.runs.resolve import flatten, parse_assignments, read_toml, resolve
from support import coco, write

THESIS = {
    "input.short_side": 800,
    "input.image_size": 1333,
    "input.flip": True,
    "input.zoom": 1,
    "input.crop": 0,
    "detector.backbone": "resnet50.tv_in1k",
    "detector.anchor_size": 32,
    "detector.anchor_ratios": (1,),
    "loss.box": "smooth-l1",
    "schedule.optimizer": "sgd",
    "schedule.rate": 0.01,
    "schedule.momentum": 0.9,
    "schedule.weight_decay": 1e-4,
    "schedule.warmup": 1000,
    "schedule.clip_norm": 10,
    "gambler.beta": 0.1,
    "gambler.lambda": 1,
    "gambler.rate": 1e-4,
    "gambler.gambler_updates": 20,
    "gambler.detector_updates": 40,
}


@pytest.mark.parametrize(
    ("preset", "batch", "steps", "milestones"),
    [
        ("thesis-coco", 16, 90_000, (70_000, 80_000)),
        ("thesis-lvis", 8, 180_000, (140_000, 160_000)),
    ],
)
def test_the_thesis_presets(preset, batch, steps, milestones):
    settings = resolve({"preset": preset})
    assert {key: flatten(settings)[key] for key in THESIS} == THESIS
    schedule = settings.schedule
    assert (schedule.batch_size, schedule.steps, schedule.milestones) == (batch, steps, milestones)


def test_a_smaller_batch_scales_rates_and_schedule_and_says_so(caplog):
    caplog.set_level(logging.INFO)
    settings = resolve({"preset": "thesis-coco", "schedule.batch_size": 4})
    schedule = settings.schedule
    assert (schedule.rate, settings.gambler.rate) == (0.0025, 5e-5)
    assert (schedule.steps, schedule.warmup, schedule.milestones) == (
        360_000,
        4000,
        (280_000, 320_000),
    )
    assert "schedule.rate 0.01 to 0.0025" in caplog.text


def test_chosen_values_are_never_scaled():
    chosen = {"schedule.batch_size": 4, "schedule.rate": 0.01, "schedule.steps": 900}
    schedule = resolve({"preset": "thesis-coco"} | chosen).schedule
    assert (schedule.rate, schedule.steps, schedule.milestones) == (0.01, 900, (700, 800))


def test_values_from_toml_and_the_command_line(tmp_path):
    file = write(tmp_path / "a.toml", '\ufeffpreset = "thesis-lvis"\r\n[gambler]\r\nlambda = 2\r\n')
    pairs = ["gambler.image_mode=conv", "detector.anchor_ratios = [0.5, 2]", "gambler.beta=1e-2"]
    settings = resolve(read_toml(file) | parse_assignments([*pairs, "gambler.shared_input=False"]))
    game = settings.gambler
    assert (game.lambda_, game.image_mode, game.beta, game.shared_input) == (2, "conv", 0.01, False)
    assert (settings.detector.anchor_ratios, settings.schedule.batch_size) == ((0.5, 2), 8)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("gambler.lamda=2", "Did you mean 'gambler.lambda'"),
        ("beta=2", "Did you mean 'gambler.beta'"),
        ("gambler=2", "Unknown setting"),
        ("preset=thesis", "Did you mean 'thesis-"),
        ("gambler.beta=-1", "gambler.beta = -1"),
        ("gambler.beta=nan", "gambler.beta = nan"),
        ("schedule.steps=many", "schedule.steps = 'many'"),
        ("gambler.image_mode=convs", "conv, downsample, none"),
        ("loss.background_iou=0.9", "must not exceed"),
        ("seed", "key=value"),
    ],
)
def test_mistakes(assignment, message):
    with pytest.raises(InputError, match=message):
        resolve(parse_assignments([assignment]))


@pytest.mark.parametrize(
    ("chosen", "key", "expected"),
    [
        ({"input.crop": 0}, "input.mosaic", 0),
        ({"input.crop": 0, "input.mosaic": 0.5}, "input.mosaic", 0.5),
        ({"preset": "thesis-coco", "loss.criterion": "quality-focal"}, "loss.alpha", 0.5),
        ({"loss.alpha": 0.3}, "loss.alpha", 0.3),
        ({"detector.weights": "none"}, "detector.frozen_norm", False),
    ],
)
def test_a_part_of_the_preset_steps_aside_for_a_choice(chosen, key, expected):
    assert flatten(resolve(chosen))[key] == expected


def dataset_of(folder, images, side):
    boxes = [(image, 1, (0, 0, side, 10)) for image in range(images)]
    return load_dataset(write(folder / "a.json", coco(boxes, range(images))))


def test_a_small_dataset_gets_fewer_steps_unless_they_are_chosen(tmp_path):
    most = resolve({}).schedule.steps
    steps = [
        resolve({}, dataset_of(tmp_path, images, 10)).schedule.steps for images in (2, 200, 9000)
    ]
    assert steps == [most / 4, 32 * 200 / 8, most]
    assert resolve({"schedule.steps": 5000}, dataset_of(tmp_path, 2, 10)).schedule.steps == 5000


@pytest.mark.parametrize(
    ("side", "chosen", "expected"),
    [(30, {}, (480, 224)), (70, {}, (320, 224)), (70, {"input.image_size": 640}, (640, 448))],
)
def test_crops_always_have_room_for_the_objects(tmp_path, side, chosen, expected):
    settings = resolve(chosen, dataset_of(tmp_path, 5, side)).input
    assert (settings.image_size, settings.crop) == expected
