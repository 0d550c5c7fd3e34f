import json
import logging
import shutil

import filelock
import pytest
import safetensors.torch
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from gamblerlab import InputError, evaluate, train
from gamblerlab.errors import DivergenceError
from gamblerlab.training.checkpoints import open_checkpoint
from support import TINY, awkward_case, coco, read, read_lines, write, write_image


def weights(run, prefix="detector."):
    return open_checkpoint(run).tensors(prefix)


def test_the_run_folder(tiny_run):
    lines = read_lines(tiny_run / "metrics.jsonl")
    turns = [("gambler", 1), ("gambler", 2), ("detector", 1), ("detector", 2), ("detector", 3)]
    turns += [("gambler", 3), ("gambler", 4), ("detector", 4), ("detector", 5), ("detector", 6)]
    assert [(line["phase"], line["step"]) for line in lines] == turns
    assert all(line["seconds"] > 0 for line in lines)
    assert [line["step"] for line in read_lines(tiny_run / "validation.jsonl")] == [3, 6]
    saved = sorted(path.name for path in (tiny_run / "checkpoints").iterdir())
    assert saved == ["step-000003.safetensors", "step-000006.safetensors"]
    curve = EventAccumulator(str(tiny_run / "tensorboard")).Reload().Tensors("detector/loss")
    assert [event.step for event in curve] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_lambda_zero_is_the_baseline_bit_for_bit(scenes, tmp_path, precision):
    arms = {"baseline": {"gambler.enabled": False}, "zero": {"gambler.lambda": 0}, "one": {}}
    for arm, chosen in arms.items():
        train(scenes, tmp_path / arm, settings=TINY | chosen | {"runtime.precision": precision})
    baseline, zero, one = (weights(tmp_path / arm) for arm in arms)
    assert all(torch.equal(zero[name], baseline[name]) for name in baseline)
    assert not all(torch.equal(one[name], baseline[name]) for name in baseline)


def test_a_runs_own_config_repeats_it_with_or_without_workers(tiny_run, scenes, tmp_path):
    state = torch.get_rng_state()
    train(scenes, tmp_path / "a", config=tiny_run / "config.toml", settings={"runtime.workers": 1})
    torch.testing.assert_close(weights(tmp_path / "a", ""), weights(tiny_run, ""), rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), state)
    train(scenes, tmp_path / "b", config=tiny_run / "config.toml", settings={"seed": 1})
    assert read(tmp_path / "b/results.json") != read(tiny_run / "results.json")


@pytest.mark.parametrize("image_size", [33, 75])
def test_odd_sizes_a_batch_of_one_and_images_with_no_boxes(tmp_path, image_size):
    sizes = [(101, 37), (9, 230), (1, 1), (53, 53), (77, 31)]
    document = coco([(0, 1, (5, 5, 30, 20))], range(len(sizes)))
    for image, size in zip(document["images"], sizes, strict=True):
        image["width"], image["height"] = size
        write_image(tmp_path / image["file_name"], size)
    labels = write(tmp_path / "labels.json", document)
    chosen = {"schedule.batch_size": 1, "input.image_size": image_size, "gambler.beta": 0}
    train(labels, tmp_path / "run", val=labels, settings=TINY | chosen)
    lines = [line for line in read_lines(tmp_path / "run/metrics.jsonl") if "box_loss" in line]
    assert all(line["loss"] > 0 for line in lines)
    assert {line["box_loss"] == 0 for line in lines} == {True, False}


def test_results_carry_the_validation_sets_own_numbering(tiny_run, scenes, tmp_path):
    val = read(scenes / "annotations/instances_val.json")
    for each in val["categories"]:
        each["id"] = 6 - each["id"]
    for each in val["annotations"]:
        each["category_id"] = 6 - each["category_id"]
    for each in val["images"]:
        each["file_name"] = str(scenes / "val" / each["file_name"])
    train(scenes, tmp_path / "run", val=write(tmp_path / "val.json", val), settings=TINY)
    expected = [r | {"category_id": 6 - r["category_id"]} for r in read(tiny_run / "results.json")]
    assert expected
    assert read(tmp_path / "run/results.json") == expected


def test_a_training_file_finds_the_validation_file_beside_it(tiny_run, scenes, tmp_path):
    train(scenes / "annotations/instances_train.json", tmp_path / "run", settings=TINY)
    assert read(tmp_path / "run/results.json") == read(tiny_run / "results.json")


def test_with_no_validation_split_the_same_images_are_held_out_for_every_seed(
    scenes, tmp_path, caplog
):
    shutil.copytree(scenes / "train", tmp_path / "images")
    labels = shutil.copy(scenes / "annotations/instances_train.json", tmp_path / "labels.json")
    caplog.set_level(logging.INFO)
    runs = [
        train(labels, tmp_path / f"run{seed}", settings=TINY | {"seed": seed}) for seed in (0, 1)
    ]
    assert runs[0].matches.truth.image_ids == runs[1].matches.truth.image_ids
    assert "Training on 19 images with 6 classes, and validating on 5" in caplog.text
    assert evaluate(labels, tmp_path / "run0").summary == runs[0].summary


def test_validating_on_training_images_takes_an_explicit_choice(tmp_path):
    write_image(tmp_path / "data/images/a.jpg")
    write(tmp_path / "data/data.yaml", "train: images\nval: images\nnames: [cat]")
    with pytest.raises(InputError, match="are training images too"):
        train(tmp_path / "data", tmp_path / "run", settings=TINY)


def test_a_copy_of_a_validation_image_is_not_trained_on_unasked(scenes, tmp_path, caplog):
    data = shutil.copytree(scenes, tmp_path / "data")
    shutil.copy(min((data / "val").iterdir()), min((data / "train").iterdir()))
    with pytest.raises(InputError, match=r"copies .* Found 1: val/"):
        train(data, tmp_path / "run", settings=TINY)
    assert not (tmp_path / "run").exists()
    insisted = train(data, tmp_path / "run", settings=TINY, val_split="val")
    assert "flatters AP" in caplog.text
    assert train(data, tmp_path / "run", resume=True).summary == insisted.summary


def test_faults_in_validation_data_stop_the_run_before_it_starts(scenes, tmp_path):
    truth, _ = awkward_case(0, lvis=True)
    del truth["images"][0]["not_exhaustive_category_ids"]
    missing = coco([], names={1: "disc"})
    for document, message in ((truth, "not_exhaustive"), (missing, "Images are missing")):
        with pytest.raises(InputError, match=message):
            train(scenes, tmp_path / "run", val=write(tmp_path / "v.json", document), settings=TINY)
        assert not (tmp_path / "run").exists()


def test_divergence_stops_with_advice_and_keeps_the_last_good_checkpoint(scenes, tmp_path):
    chosen = {
        "schedule.rate": 1e4,
        "schedule.steps": 60,
        "runtime.save_every": 1,
        "runtime.keep": 2,
    }
    with pytest.raises(DivergenceError, match=r"Lower schedule\.rate"):
        train(scenes, tmp_path / "run", settings=TINY | chosen)
    assert all(each.isfinite().all() for each in weights(tmp_path / "run", "").values())
    assert len(list((tmp_path / "run/checkpoints").iterdir())) <= 2
    assert not (tmp_path / "run/results.json").exists()


def test_running_out_of_memory_gets_advice(scenes, tmp_path):
    class Greedy(torch.nn.Module):
        def __init__(self, classes, anchors):
            super().__init__()

        def forward(self, game):
            return torch.empty(1 << 56)

    with pytest.raises(InputError, match=r"ran out of memory.*images_per_pass"):
        train(scenes, tmp_path / "run", settings=TINY, weighting=Greedy)


def test_nothing_is_overwritten(tiny_run, scenes, tmp_path):
    with pytest.raises(InputError, match="--resume"):
        train(scenes, tiny_run, settings=TINY)
    for out in (scenes, write(tmp_path / "file", "mine")):
        with pytest.raises(InputError, match="is not a run"):
            train(scenes, out, settings=TINY, resume=True)
    (tmp_path / "busy").mkdir()
    with (
        filelock.FileLock(tmp_path / "busy/.lock"),
        pytest.raises(InputError, match="Another process"),
    ):
        train(scenes, tmp_path / "busy", settings=TINY)


def test_resuming_needs_the_same_settings_and_labels_but_not_the_same_place(
    tiny_run, scenes, tmp_path
):
    run, data = (
        shutil.copytree(tiny_run, tmp_path / "run"),
        shutil.copytree(scenes, tmp_path / "data"),
    )
    with pytest.raises(InputError, match=r"gambler\.beta is 0\.1, not 1\.0"):
        train(data, run, settings={"gambler.beta": 1}, resume=True)
    assert train(data, run, resume=True).to_json() == read(tiny_run / "evaluation.json")
    labels = read(data / "annotations/instances_train.json")
    labels["annotations"][0]["bbox"][0] += 1
    write(data / "annotations/instances_train.json", labels)
    with pytest.raises(InputError, match="other images or labels"):
        train(data, run, resume=True)


def test_starting_from_another_run_carries_classes_over_by_name(tiny_run, scenes, tmp_path):
    still = TINY | {"schedule.rate": 0, "gambler.rate": 0, "schedule.steps": 1, "seed": 5}
    train(scenes, tmp_path / "same", settings=still, init=tiny_run)
    for name in ("detector.pyramid.extra_blocks.p6.", "gambler.outputs."):
        torch.testing.assert_close(weights(tmp_path / "same", name), weights(tiny_run, name))

    write_image(tmp_path / "1.jpg")
    labels = write(
        tmp_path / "a.json", coco([(1, 1, (5, 5, 30, 30))], names={1: "new", 2: "triangle"})
    )
    train(labels, tmp_path / "other", val=labels, settings=still, init=tiny_run)
    new, old = (weights(run)["classify.3.weight"] for run in (tmp_path / "other", tiny_run))
    assert torch.equal(new[1::2], old[2::6])
    with pytest.raises(InputError, match="holds another network"):
        train(scenes, tmp_path / "wide", settings=still | {"detector.width": 32}, init=tiny_run)


def test_another_weighting_stands_where_the_gambler_does(scenes, tmp_path):
    class Uniform(torch.nn.Module):
        def __init__(self, classes, anchors):
            super().__init__()

        def forward(self, game):
            expected.append(8 * game.losses.mean().item())
            return torch.full_like(game.losses, 1 / game.losses.shape[1])

    expected = []
    train(scenes, tmp_path / "run", settings=TINY, weighting=Uniform)
    lines = read_lines(tmp_path / "run/metrics.jsonl")
    assert [line["phase"] for line in lines] == ["detector"] * 6
    assert [line["winnings"] for line in lines] == pytest.approx(expected, rel=1e-5)
    with pytest.raises(InputError, match="another weighting"):
        train(scenes, tmp_path / "run", resume=True)


def test_foreign_and_future_checkpoints_are_refused(tiny_run, tmp_path):
    torch.save({"a": torch.zeros(1)}, tmp_path / "pickle.pt")
    safetensors.torch.save_file({}, tmp_path / "bare.safetensors")
    safetensors.torch.save_file({}, tmp_path / "new.safetensors", {"format_version": "2"})
    for name in ("pickle.pt", "bare.safetensors"):
        with pytest.raises(InputError, match="not a whole gamblerlab checkpoint"):
            open_checkpoint(tmp_path / name)
    write(tmp_path / "run/run.json", json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="format version 2"):
        open_checkpoint(tmp_path / "new.safetensors")
    with pytest.raises(InputError, match="format version 99"):
        evaluate(None, tmp_path / "run")


@pytest.mark.parametrize(
    ("preset", "data", "figure"),
    [("thesis-coco", "coco-sample", "APl"), ("thesis-lvis", "lvis/lvis_val_12.json", "APr")],
)
def test_the_thesis_presets_take_real_updates(real, tmp_path, preset, data, figure):
    chosen = {"schedule.steps": 2, "schedule.batch_size": 1, "input.image_size": 320}
    chosen |= {"preset": preset, "gambler.gambler_updates": 1, "runtime.save_every": 1}
    assert figure in train(real / data, tmp_path / "run", settings=chosen).summary
    assert [line["phase"][0] for line in read_lines(tmp_path / "run/metrics.jsonl")] == list("gdd")
    first, last = (weights(path) for path in sorted((tmp_path / "run/checkpoints").iterdir()))
    moved = {name for name in first if not torch.equal(first[name], last[name])}
    assert {"backbone.body.layer2.0.conv1.weight", "classify.8.bias", "regress.8.weight"} <= moved
    assert not any(".bn" in name or "layer1" in name for name in moved)


def test_without_detectron2_the_message_says_how_to_get_it(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr("gamblerlab.detector.d2.find_spec", lambda name: None)
    with pytest.raises(InputError, match="conda-forge"):
        train(scenes, tmp_path / "run", detectron2_config=tmp_path / "a.yaml")
