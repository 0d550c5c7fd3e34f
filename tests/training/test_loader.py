import multiprocessing
from itertools import islice

import numpy as np
import pytest
import torch
from PIL import Image

from gamblerlab import load_dataset
from gamblerlab.data.locate import find_images
from gamblerlab.runs.settings import InputSettings, RuntimeSettings
from gamblerlab.training import decoded
from gamblerlab.training.distributed import World
from gamblerlab.training.draws import training_draws
from gamblerlab.training.hardware import choose_hardware
from gamblerlab.training.loader import Examples, fitted_size, load_batches
from gamblerlab.training.samplers import Shuffle
from support import coco, write, write_image


def examples_of(folder, document, settings):
    dataset = load_dataset(write(folder / "a.json", document))
    return Examples(find_images(dataset), settings, dataset)


@pytest.mark.parametrize(
    ("size", "expected"),
    [((640, 480), (1067, 800)), ((480, 640), (800, 1067)), ((1000, 300), (1333, 400))],
)
def test_the_thesis_image_size(size, expected):
    assert fitted_size(size, InputSettings()) == expected


@pytest.mark.parametrize("crop", [0, 96])
@pytest.mark.parametrize("cached", [False, True])
def test_boxes_stay_on_their_objects_in_every_view(tmp_path, crop, cached):
    picture = Image.new("RGB", (777, 501))
    picture.paste((255, 0, 0), (100, 210, 340, 400))
    picture.save(tmp_path / "1.jpg", quality=95)
    settings = InputSettings(image_size=150, short_side=0, zoom=1.8, crop=crop)
    examples = examples_of(
        tmp_path, coco([(1, 2, (100, 210, 240, 190))], size=picture.size), settings
    )
    if cached:
        examples.images.keep(0)
    corners = set()
    for seed in [None, *([at] for at in range(60))]:
        batch = examples[[(0, seed)], World()]
        if batch.counts == [1]:
            red = Image.fromarray(batch.pixels[0, 0].numpy() > 128).getbbox()
            assert batch.boxes[0].tolist() == pytest.approx(red, abs=1.5)
            corners.add(red)
    assert len(corners) > 40


def test_a_dataset_too_large_for_memory_is_kept_in_part_and_looks_the_same(scenes, monkeypatch):
    monkeypatch.setattr(decoded, "SHRUNK_BYTES", 0)
    dataset, settings = load_dataset(scenes), InputSettings(image_size=40, short_side=0, zoom=1.3)
    plain, kept = (Examples(find_images(dataset), settings, dataset) for _ in range(2))
    kept.images.keep(3 * 4 * plain.files[0].size[0] * plain.files[0].size[1])
    for seed in range(3):
        order = [(at, [seed, at]) for at in range(6)], World()
        assert torch.equal(kept[order].pixels, plain[order].pixels)
    assert (list(kept.images.kept), plain.images.kept) == ([0, 1, 2], {})


def test_crowds_and_empty_boxes_are_dropped_and_overhanging_ones_clipped(tmp_path):
    write_image(tmp_path / "1.jpg")
    boxes = [(5, 5, 0, 9), (120, 5, 9, 9), (90, -5, 20, 15), (5, 5, 50, 50)]
    document = coco([(1, 1, box) for box in boxes])
    document["annotations"][-1]["iscrowd"] = 1
    batch = examples_of(tmp_path, document, InputSettings(image_size=100))[[(0, None)], World()]
    assert batch.boxes.tolist() == [[90, 0, 100, 10]]
    assert batch.pixels.shape == (1, 3, 96, 128)


def test_streams_cover_every_image_keep_shapes_apart_and_restart_anywhere():
    sizes = [(4, 3)] * 6 + [(3, 4)] * 4

    def first(count, seed=0, stream=0, start=0):
        return list(
            islice(training_draws(Shuffle(len(sizes)), sizes, 2, seed, stream, start), count)
        )

    indices = np.array([[index for index, *_ in batch] for batch in first(5)])
    assert sorted(indices.flat) == list(range(10))
    assert ((indices < 6).sum(axis=1) != 1).all()
    assert first(12)[7:] == first(5, start=7)
    assert first(5, stream=1) != first(5) != first(5, seed=1)


def test_workers_give_the_same_batches_in_order_and_start_no_process(scenes):
    dataset = load_dataset(scenes)
    examples = Examples(find_images(dataset), InputSettings(image_size=64, zoom=1.5), dataset)
    draws = list(islice(training_draws(Shuffle(24), examples.frames, 2, 0, 0, 0), 15))
    alone, helped = (
        load_batches(examples, draws, choose_hardware(RuntimeSettings("cpu", workers=workers)))
        for workers in (0, 3)
    )
    before = multiprocessing.active_children()
    for one, other in zip(alone, helped, strict=True):
        assert torch.equal(one.pixels, other.pixels)
        assert torch.equal(one.boxes, other.boxes)
        assert not other.pixels.is_shared()
        assert multiprocessing.active_children() == before
