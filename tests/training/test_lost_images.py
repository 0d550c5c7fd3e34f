"""Images that are broken from the start, and images that break or go while a run is under way."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gamblerlab import InputError, evaluate, load_dataset, predict, train
from gamblerlab.data import decoding
from gamblerlab.data.images import ImageFile
from gamblerlab.data.locate import find_images
from gamblerlab.errors import Interrupted
from gamblerlab.runs.folder import RunFolder
from gamblerlab.training import loop
from support import TINY, read, read_lines, write

# With a worker no image is kept in memory, and these batches take in all 24 images twice.
SETTINGS = TINY | {"runtime.workers": 1, "schedule.batch_size": 8, "gambler.enabled": False}


@pytest.fixture
def data(scenes, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    return shutil.copytree(scenes, tmp_path / "data")


def images(data, split):
    return sorted((data / split).iterdir())


def cut_short(*paths):
    for path in paths:
        path.write_bytes(path.read_bytes()[:-60])


def delist(labels, name):
    document = read(labels)
    [gone] = [each for each in document["images"] if each["file_name"].endswith(name)]
    document["images"].remove(gone)
    document["annotations"] = [a for a in document["annotations"] if a["image_id"] != gone["id"]]
    write(labels, document)


def train_with(mishap, data, run, settings=SETTINGS):
    """`mishap` happens during the first update."""
    update = loop.update

    def unlucky(state, *rest):
        if not any(state.updates.values()):
            mishap()
        return update(state, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "update", unlucky)
        return train(data, run, settings=settings)


def start(data, run):
    with pytest.raises(Interrupted):
        train_with(lambda: signal.raise_signal(signal.SIGTERM), data, run)


@pytest.mark.parametrize("split", ["train", "val"])
def test_broken_pixels_are_found_before_the_first_update(data, tmp_path, split):
    broken = images(data, split)[2]
    cut_short(broken)
    assert find_images(load_dataset(data, split))  # the header is sound
    with pytest.raises(InputError, match=f"cut short or damaged.*Found 1: .*{broken.name}"):
        train(data, tmp_path / "run", settings=TINY)
    assert not (tmp_path / "run").exists()


def test_a_sound_image_is_checked_once_until_it_changes(data, monkeypatch):
    decoded, check = [], decoding._fault
    monkeypatch.setattr(
        decoding, "_fault", lambda file, known: decoded.append(file) or check(file, known)
    )
    files = find_images(load_dataset(data))
    assert decoding.undecodable(files) == decoding.undecodable(files[::-1]) == []
    assert len(decoded) == len(files)
    path, before = files[3].path, files[3].path.stat()
    cut_short(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    for _ in range(2):
        [fault] = decoding.undecodable(files)
        assert path.name in fault
    assert decoded[len(files) :] == [files[3]] * 2


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 2}])
def test_jpegs_are_judged_as_decoding_each_would_judge_them(tmp_path, monkeypatch, options):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    random, files, broken = np.random.default_rng(0), [], []
    for at in range(400):
        path = tmp_path / f"{at}.jpg"
        Image.fromarray(random.integers(0, 255, (48, 64, 3), np.uint8)).save(path, **options)
        content = bytearray(path.read_bytes())
        start, length = random.integers([20, 1], [len(content), 200])
        kinds = [content[start : start + length], b"", random.bytes(length), bytes(int(length))]
        content[start : start + length] = kinds[at % 4]
        path.write_bytes(content[:start] if at % 7 == 6 else content)
        files.append(ImageFile(path, (64, 48), False))
        try:
            decoding.read_image(files[-1])
        except InputError:
            broken.append(str(path))
    assert 60 < len(broken) < 250
    assert [fault.partition(" cannot")[0] for fault in decoding.undecodable(files)] == broken


def test_a_run_goes_on_without_images_that_break_and_takes_them_back(
    data, scenes, tmp_path, caplog
):
    run, broken = tmp_path / "run", [images(data, split)[2] for split in ("train", "val")]
    scores = train_with(lambda: cut_short(*broken), data, run)
    assert read(run / "run.json")["lost"] == [path.name for path in broken]
    assert "Going on without" in caplog.text
    assert evaluate(None, run).summary == evaluate(data, run).summary == scores.summary

    labels = shutil.copytree(scenes, tmp_path / "fewer") / "annotations/instances_val.json"
    delist(labels, broken[1].name)
    predict(run, labels, tmp_path / "found.json")
    found, expected = read(run / "results.json"), read(tmp_path / "found.json")
    assert {each["image_id"] for each in found} == set(load_dataset(labels).image_ids)
    assert [each["image_id"] for each in found] == [each["image_id"] for each in expected]
    with pytest.raises(InputError, match="cannot be decoded"):
        predict(run, data, split="val")

    shutil.copy(scenes / "val" / broken[1].name, broken[1])
    assert len(train(data, run, resume=True).matches.truth.image_ids) == 6
    assert len(evaluate(None, run).matches.truth.image_ids) == 6


def test_a_run_stops_rather_than_learn_from_a_disk_that_has_gone(data, tmp_path):
    run, folder = tmp_path / "run", data / "train"
    with pytest.raises(InputError, match="of the 24 training images are gone"):
        train_with(lambda: folder.rename(data / "away"), data, run)
    assert len(read_lines(run / "metrics.jsonl")) <= 2  # the batch in hand, and the one ahead


@pytest.mark.parametrize("removal", ["file", "file and labels", "pixels"])
def test_a_run_resumes_without_removed_images(data, tmp_path, removal):
    run = tmp_path / "run"
    start(data, run)
    gone = {split: images(data, split)[1] for split in ("train", "val")}
    for split, path in gone.items():
        cut_short(path)
        if "file" in removal:
            path.unlink()
        if "labels" in removal:
            delist(data / f"annotations/instances_{split}.json", path.name)
    scores = train(data, run, resume=True)
    assert len(scores.matches.truth.image_ids) == 5
    assert set(RunFolder(run).record.lost) == {path.name for path in gone.values()}
    assert evaluate(data, run).summary == train(data, run, resume=True).summary == scores.summary


def test_other_changes_do_not_pass_beside_a_removal(data, tmp_path):
    run, labels = tmp_path / "run", data / "annotations/instances_train.json"
    start(data, run)
    for path in images(data, "train")[:3]:
        delist(labels, path.name)
    with pytest.raises(InputError, match=r"3 of the 24 training images .* at most 2"):
        train(data, run, resume=True)
    document = read(labels)
    document["annotations"][0]["bbox"][0] += 1
    write(labels, document)
    with pytest.raises(InputError, match="other images or labels"):
        train(data, run, resume=True)


def test_removing_a_held_out_image_puts_no_training_image_in_its_place(data, tmp_path):
    shutil.copytree(data / "train", tmp_path / "lone/images")
    labels = shutil.copy(data / "annotations/instances_train.json", tmp_path / "lone/labels.json")
    run = tmp_path / "run"
    start(labels, run)
    gone, *others = RunFolder(run).validation_set().files
    delist(labels, gone)
    assert train(labels, run, resume=True).matches.truth.files == others
    assert evaluate(None, run).matches.truth.files == others


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_yolo_run_resumes_though_label_files_outlive_their_images(data, tmp_path, damage):
    yolo, run = tmp_path / "yolo", tmp_path / "run"
    write(yolo / "data.yaml", "train: train/images\nval: val/images\nnames: [disc]")
    for split in ("train", "val"):
        for image in shutil.copytree(data / split, yolo / split / "images").iterdir():
            write(yolo / split / "labels" / f"{image.stem}.txt", "0 0.5 0.5 0.4 0.4")
    start(yolo, run)
    for split in ("train", "val"):
        damage(images(yolo / split, "images")[1])
    scores = train(yolo, run, val_split="val", resume=True)
    assert (len(scores.matches.truth.image_ids), len(RunFolder(run).record.lost)) == (5, 2)
    assert evaluate(yolo, run).summary == evaluate(None, run).summary == scores.summary
