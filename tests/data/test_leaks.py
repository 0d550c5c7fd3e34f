import os
import shutil

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from gamblerlab import InputError, inspect, load_dataset, make_noisy_dataset
from gamblerlab.data import twins
from gamblerlab.data.leaks import refuse_leaks
from gamblerlab.data.locate import find_images
from gamblerlab.runs.sources import Sources, choose_sources
from support import write

BOXES = np.array([[0.2, 0.3, 0.2, 0.3], [0.7, 0.6, 0.3, 0.2], [0.4, 0.8, 0.1, 0.15]])


def photograph(seed):
    colours = np.random.default_rng(seed).integers(0, 256, (9, 12, 3), np.uint8)
    return Image.fromarray(colours).resize((240, 180), Image.Resampling.BICUBIC)


def add(folder, name, image, boxes):
    split, _, name = name.partition("/")
    rows = "\n".join("0 " + " ".join(map(str, box)) for box in boxes)
    write(folder / split / f"{name.rpartition('.')[0]}.txt", rows)
    image.save(folder / split / name)


@pytest.fixture
def data(tmp_path):
    """`val/v.jpg`, whose twins the tests add, among unrelated images."""
    write(tmp_path / "classes.txt", "thing")
    add(tmp_path, "val/v.jpg", photograph(0), BOXES)
    for seed in range(1, 9):
        name = f"{'val' if seed == 1 else 'train'}/{seed}.jpg"
        add(tmp_path, name, photograph(seed), BOXES * (1 - seed / 30))
    return tmp_path


@pytest.fixture(params=["all are decoded", "only suspects are"])
def either_size(request, monkeypatch):
    if request.param == "only suspects are":
        monkeypatch.setattr(twins, "ALL_IMAGES", 0)


def found(data):
    return {each.kind: each.count for each in inspect(data).problems if each.severity != "note"}


def refuse(data, insisted=False):
    train, val = load_dataset(data, "train"), load_dataset(data, "val")
    refuse_leaks(train, find_images(train), val, find_images(val), insisted=insisted)


@pytest.mark.parametrize("copy", [shutil.copy, os.link, os.symlink])
def test_copies_and_links_stop_training_unless_the_user_insists(data, either_size, copy, caplog):
    assert found(data) == {}
    copy(data / "val/v.jpg", data / "train/other.jpg")
    with pytest.raises(InputError, match=r"Found 1: val/v\.jpg and train/other\.jpg"):
        refuse(data)
    refuse(data, insisted=True)
    assert "flatters AP" in caplog.text


@pytest.mark.parametrize(
    ("change", "boxes"),
    [
        (lambda image: image, BOXES),
        (lambda image: image.resize((100, 100)), BOXES),
        (ImageOps.mirror, abs([1, 0, 0, 0] - BOXES)),
        (ImageOps.flip, abs([0, 1, 0, 0] - BOXES)),
        (lambda image: image.rotate(90, expand=True), abs([0, 1, 0, 0] - BOXES[:, [1, 0, 3, 2]])),
        (ImageOps.grayscale, BOXES),
        (lambda image: ImageEnhance.Brightness(image).enhance(1.25), BOXES),
    ],
)
def test_twins_under_any_name(data, either_size, change, boxes):
    add(data, "train/other.png", change(photograph(0)), boxes)
    assert found(data) == {"split-overlap": 1}


def test_a_twin_with_other_labels(data):
    add(data, "train/other.jpg", ImageOps.mirror(photograph(0)).resize((480, 360)), BOXES[:1])
    assert found(data) == {"split-overlap": 1}


def test_roboflow_names_need_some_likeness(data, either_size):
    add(data, "train/v_jpg.rf.0a1b.jpg", photograph(0).rotate(8), BOXES * 0.9)
    add(data, "train/1_jpg.rf.2c3d.jpg", photograph(20), BOXES[:1])
    assert found(data) == {"split-overlap": 1, "shared-source-name": 1}


def test_one_likeness_among_many_shared_names_is_chance(data):
    for at in range(10):
        add(data, f"val/n{at}_jpg.rf.0a.jpg", photograph(40 + at), BOXES[:1])
        other = photograph(60 + at) if at else photograph(40).rotate(8)
        add(data, f"train/n{at}_jpg.rf.1b.jpg", other, BOXES[1:])
    assert found(data) == {"shared-source-name": 10}


@pytest.mark.parametrize(("name", "step"), [("street_mp4-{}", 0), ("{:05}", 12)])
def test_frames_of_one_video_are_reported_and_training_goes_on(data, caplog, name, step):
    for at, split in enumerate(("train", "val")):
        frame = photograph(30)
        frame.paste("white", (50 + step * at, 50, 60 + step * at, 60))
        frame.putpixel((at, 0), (0, 0, 0))
        box = [(55 + step * at) / 240, 55 / 180, 10 / 240, 10 / 180]
        add(data, f"{split}/{name.format(at)}.png", frame, [box])
    refuse(data)
    assert found(data) == {"shared-scene": 1}
    assert "same video or scene" in caplog.text


def test_blank_images_give_nothing_away(data):
    for split in ("train", "val"):
        add(data, f"{split}/black.jpg", Image.new("L", (64, 64)), [])
        add(data, f"{split}/ramp.png", Image.linear_gradient("L"), [])
    assert found(data) == {}


def test_published_splits_hold_no_twins(real, scenes):
    for data in (real / "bccd", real / "aquarium", real / "coco-sample", scenes):
        assert not {"split-overlap", "shared-source-name"} & found(data).keys()


@pytest.fixture
def unsplit(tmp_path):
    """Ten photographs, each with a Roboflow version and a mirrored twin of another name."""
    write(tmp_path / "data/classes.txt", "thing\nother")
    for seed in range(10):
        image = photograph(seed)
        add(tmp_path, f"data/{seed}.jpg", image, BOXES)
        add(tmp_path, f"data/{seed}_jpg.rf.0a.jpg", image.rotate(30), BOXES)
        add(tmp_path, f"data/{seed}m.jpg", ImageOps.mirror(image), BOXES)
    return tmp_path / "data"


def test_twins_stay_on_one_side_of_a_held_out_fifth(unsplit):
    sources, whole = choose_sources(unsplit, None, None, None, None)
    val = sources.load_validation()
    held, kept = (
        {id_[0] for id_ in part.image_ids} for part in (val, sources.training_part(whole, val))
    )
    assert (len(val.image_ids), len(held), len(kept)) == (6, 2, 8)

    before = Sources(sources.train, sources.val, held_out=True)  # as runs were stored
    assert before.load_validation().image_ids != val.image_ids
    assert choose_sources(unsplit, None, None, None, None, before)[0] == before


def test_a_noisy_copy_is_validated_on_its_originals_labels(unsplit, tmp_path):
    noisy = tmp_path / "noisy.json"
    make_noisy_dataset(unsplit, noisy, rate=1, kind="drop")
    sources, whole = choose_sources(noisy, None, None, None, None)
    val = sources.load_validation(whole)
    assert (len(val.objects), len(sources.training_part(whole, val).image_ids)) == (18, 24)
    assert sources.val.found_in(noisy, renamed=True) is None
