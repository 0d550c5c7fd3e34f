"""Labels that lie among built copies, or behind links."""

import json
import shutil

import pytest

from gamblerlab import InputError, inspect, load_dataset, make_noisy_dataset
from gamblerlab.data.locate import find_images
from gamblerlab.runs.sources import choose_sources
from support import coco, read, write, write_image

TRUTH = coco([(at, 1, (5, 5, 20, 20)) for at in range(5)], range(5))


def sources_of(data):
    return choose_sources(data, None, None, None, None)


@pytest.mark.parametrize("labels", ["labels.json", "annotations/val.json", "export/labels.json"])
@pytest.mark.parametrize(
    "copy", ["noisy.json", "val_noisy.json.gz", "annotations/instances_val.json", "out/train.json"]
)
def test_a_built_copy_is_never_the_truth_nor_a_split(tmp_path, labels, copy):
    write(tmp_path / "old" / labels, TRUTH)
    make_noisy_dataset(tmp_path / "old", tmp_path / "old" / copy, rate=1, kind="drop")
    data = (tmp_path / "old").rename(tmp_path / "moved")
    assert load_dataset(data, default="val").split.labels == data / labels
    assert len(inspect(data).splits) == 1
    assert len(load_dataset(data / copy).objects) == 0


def test_a_copy_may_stand_in_for_a_training_set_but_not_for_the_truth(tmp_path):
    data = write(tmp_path / "data/val.json", TRUTH).parent
    make_noisy_dataset(data, data / "train_from_val.json", rate=1, kind="drop")
    assert len(inspect(data).splits) == 1
    make_noisy_dataset(write(tmp_path / "train.json", TRUTH), data / "train.json", rate=0.5)
    assert [part.name for part in inspect(data).splits] == ["train", "val"]


def test_a_copy_whose_keys_were_sorted_is_still_known(tmp_path):
    write(tmp_path / "labels.json", TRUTH | {"about": "x" * 10**6})
    make_noisy_dataset(tmp_path, tmp_path / "val.json", rate=1, kind="drop")
    write(tmp_path / "val.json", json.dumps(read(tmp_path / "val.json"), sort_keys=True, indent=1))
    assert len(load_dataset(tmp_path, default="val").objects) == 5


def test_a_copy_that_took_its_originals_place_does_not_validate(tmp_path):
    labels = write(tmp_path / "labels.json", TRUTH)
    make_noisy_dataset(labels, tmp_path / "noisy.json", rate=0.5, kind="drop")
    (tmp_path / "noisy.json").replace(labels)
    with pytest.raises(InputError, match="built copy itself"):
        sources_of(labels)


@pytest.mark.parametrize("named", ["", "annotations/instances_train.json"])
def test_label_files_that_are_links_into_a_store(scenes, tmp_path, named):
    data = shutil.copytree(scenes, tmp_path / "data")
    for at, file in enumerate(sorted(data.glob("annotations/*"))):
        file.symlink_to(file.rename(tmp_path / f"blob{at}"))
    sources, whole = sources_of(data / named)
    assert not sources.held_out
    assert [len(find_images(each)) for each in (whole, sources.load_validation())] == [24, 6]


def test_a_link_from_afar_finds_the_images_and_splits_of_its_target(scenes, tmp_path):
    (tmp_path / "mine.json").symlink_to(scenes / "annotations/instances_train.json")
    sources, whole = sources_of(tmp_path / "mine.json")
    assert [len(find_images(each)) for each in (whole, sources.load_validation())] == [24, 6]


def test_a_linked_description(tmp_path):
    write_image(tmp_path / "data/images/a.jpg")
    (tmp_path / "data/data.yaml").symlink_to(write(tmp_path / "blob", "train: images\nnc: 1"))
    assert load_dataset(tmp_path / "data/data.yaml").image_ids == ["a"]
