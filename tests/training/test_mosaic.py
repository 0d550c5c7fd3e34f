from itertools import islice

import numpy as np
import pytest
from PIL import Image

from gamblerlab import load_dataset
from gamblerlab.data.locate import find_images
from gamblerlab.runs.settings import InputSettings
from gamblerlab.training import decoded
from gamblerlab.training.distributed import World
from gamblerlab.training.draws import training_draws
from gamblerlab.training.loader import Examples
from support import coco, write

MOSAIC = {"image_size": 200, "short_side": 0, "crop": 96, "zoom": 1.3, "mosaic": 1.0}
NAMES = dict(enumerate("abcd"))


def squares(folder, side, **options):
    """Four black images, each with one square whose red tells its class."""
    for at in NAMES:
        image = Image.new("RGB", (200, 160))
        image.paste((130 + 40 * at, 0, 255), (60, 50, 60 + side, 50 + side))
        image.save(folder / f"{at}.jpg", "png")
    boxes = [(at, at, (60, 50, side, side)) for at in NAMES]
    dataset = load_dataset(write(folder / "a.json", coco(boxes, NAMES, NAMES, (200, 160))))
    return Examples(find_images(dataset), InputSettings(**MOSAIC), dataset, **options)


def test_each_tiles_boxes_lie_on_its_own_objects(tmp_path):
    examples, counts = squares(tmp_path, 16), []
    for seed in range(60):
        batch = examples[[(0, [seed], 1, 2, 3)], World()]
        red, _, blue = batch.pixels[0].numpy().astype(int)
        for box, category in zip(batch.boxes.tolist(), batch.classes.tolist(), strict=True):
            own = (abs(red - 130 - 40 * category) < 8) & (blue > 250)
            assert Image.fromarray(own).getbbox() == pytest.approx(box, abs=2.1)
        counts += batch.counts
    assert np.mean(counts) > 3


def test_an_object_too_large_for_a_tile_is_still_seen_whole(tmp_path):
    examples = squares(tmp_path, 90)
    batches = [examples[[(0, [seed], 1, 2, 3)], World()] for seed in range(100)]
    assert 70 < sum(each.classes.tolist() == [0] for each in batches) < 95


def test_a_broken_image_costs_only_its_own_tile(tmp_path):
    examples = squares(tmp_path, 16, forgiving=True)
    (tmp_path / "2.jpg").write_bytes(b"")
    batch = examples[[(0, [seed], 1, 2, 3) for seed in range(20)], World()]
    assert (set(batch.lost), set(batch.classes.tolist())) == ({2}, {0, 1, 3})


def test_the_other_images_are_the_samplers_and_are_not_decoded_again(tmp_path, monkeypatch):
    opened, read_image = [], decoded.read_image
    monkeypatch.setattr(
        decoded, "read_image", lambda file, size: opened.append(file) or read_image(file, size)
    )
    examples = squares(tmp_path, 16)
    draws = training_draws(lambda random: np.array([3, 1]), examples.frames, 2, 0, 0, 0)
    seen = {each for own in islice(draws, 9) for each in examples[own, World()].classes.tolist()}
    assert (seen, len(opened)) == ({1, 3}, 2)


@pytest.mark.parametrize(("power", "share"), [(0, 0.1), (0.5, 0.25), (1, 0.5)])
def test_crops_are_aimed_at_rare_classes_by_the_power_of_their_rarity(tmp_path, power, share):
    Image.new("RGB", (2000, 40)).save(tmp_path / "1.jpg")
    boxes = [(1, 1, (100 + at, 5, 9, 9)) for at in range(9)] + [(1, 2, (1900, 5, 9, 9))]
    dataset = load_dataset(write(tmp_path / "a.json", coco(boxes, size=(2000, 40))))
    settings = InputSettings(image_size=2000, crop=32, aim_at_rare=power)
    examples = Examples(find_images(dataset), settings, dataset)
    examples.images.keep(0)
    batch = examples[[(0, [seed]) for seed in range(1000)], World()]
    assert int(batch.classes.sum()) / 800 == pytest.approx(share, abs=0.05)  # 80% are aimed


def test_prediction_sees_the_same_pixels_with_mosaics_as_without(scenes):
    dataset = load_dataset(scenes)
    one, other = (
        Examples(
            find_images(dataset), InputSettings(image_size=40, zoom=1.3, mosaic=share), dataset
        )
        for share in (0, 1)
    )
    assert one[[(0, None)], World()].pixels.equal(other[[(0, None)], World()].pixels)
