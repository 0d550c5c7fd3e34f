"""A run is scored on what it was validated on, and pooled only with its own kind."""

import shutil

import numpy as np
import pytest
from PIL import Image

from gamblerlab import (
    InputError,
    WithheldError,
    compare,
    evaluate,
    make_noisy_dataset,
    report,
    train,
)
from gamblerlab.evaluation.own_runs import share_luck
from gamblerlab.runs.folder import RunFolder
from gamblerlab.studies import report as reporting
from support import TINY, coco, read, write, write_image

SHORT = TINY | {"schedule.steps": 1, "gambler.enabled": False}


@pytest.fixture(params=["new", "stored"])
def own(request, stored_runs, tmp_path):
    """Scenes and a run on them that has learned something, made today or by the first release."""
    scenes = shutil.copytree(stored_runs / "scenes", tmp_path / "scenes")
    run = shutil.copytree(stored_runs / "gambler", tmp_path / "old")
    if request.param == "new":
        settings = {"schedule.steps": 1, "schedule.rate": 0}
        train(scenes, tmp_path / "new", config=run / "config.toml", settings=settings, init=run)
        run = tmp_path / "new"
    return scenes, run


@pytest.mark.parametrize("factor", [2, 0.5])
def test_images_that_were_resized_afterwards_are_refused(own, factor):
    scenes, run = own
    labels = read(scenes / "annotations/instances_val.json")
    side = int(64 * factor)
    for each in labels["images"]:
        file = scenes / "val" / each["file_name"]
        Image.open(file).resize((side, side)).save(file)
        each |= {"width": side, "height": side}
    for each in labels["annotations"]:
        each["bbox"] = [factor * value for value in each["bbox"]]
    write(scenes / "annotations/instances_val.json", labels)
    with pytest.raises(InputError, match=r"images .* have changed"):
        evaluate(scenes, run)


def test_corrected_labels_rescore_it_and_the_output_says_so(own, tmp_path):
    scenes, run = own
    assert "changed" not in " ".join(evaluate(scenes, run).notes)
    labels = read(scenes / "annotations/instances_val.json")
    del labels["annotations"][::3]
    write(scenes / "annotations/instances_val.json", labels)
    scores = evaluate(scenes, run)
    plain = evaluate(labels, read(run / "results.json"), max_detections=20, as_is=True)
    assert scores.summary == plain.summary
    assert "labels have changed" in scores.notes[0]


def test_one_replaced_image_is_refused(scenes, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data")
    train(data, tmp_path / "run", settings=SHORT)
    write_image(next((data / "val").iterdir()), (64, 64))
    with pytest.raises(InputError, match="have changed"):
        evaluate(None, tmp_path / "run")
    shutil.rmtree(data / "val")
    assert evaluate(None, tmp_path / "run").images == 6


def test_the_results_file_of_a_held_out_run_is_scored_on_its_fifth(scenes, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data")
    (data / "annotations/instances_val.json").unlink()
    train(data, tmp_path / "run", settings=SHORT)
    assert evaluate(data, tmp_path / "run/results.json").images == 5
    with pytest.raises(InputError, match="held out a fifth") as error:
        evaluate(scenes / "annotations/instances_val.json", tmp_path / "run")
    assert "predict" not in str(error.value)


def test_a_run_on_crowds_keeps_enough_and_a_thesis_preset_says_that_it_did_not(tmp_path):
    boxes = [(1, 1, (12 * (at % 15), 12 * (at // 15), 10, 10)) for at in range(150)]
    for shade, split in enumerate(("train", "val")):
        write(tmp_path / f"data/{split}/_annotations.coco.json", coco(boxes, size=(192, 128)))
        pixels = np.random.default_rng(shade).integers(255, size=(128, 192, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"data/{split}/1.jpg")
    settings = SHORT | {"input.image_size": 192, "validation.min_score": 0.001}
    for preset in ("small", "thesis-small"):
        train(tmp_path / "data", tmp_path / preset, settings=settings | {"preset": preset})
    assert len(evaluate(None, tmp_path / "small", max_detections=500).matches.detections) == 450
    assert evaluate(None, tmp_path / "small").matches.protocol.cap == 100
    assert "kept only 100" in evaluate(None, tmp_path / "thesis-small").notes[0]
    with pytest.raises(InputError, match=r"kept only 100.*predict --max-detections"):
        evaluate(None, tmp_path / "thesis-small", max_detections=500)


@pytest.fixture(scope="module")
def runs(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    made = {
        "plain0": (scenes, {}),
        "plain1": (scenes, {"seed": 1, "runtime.keep": 2}),
        "again0": (scenes, {"validation.every": 7}),
        "gamma1": (scenes, {"seed": 1, "loss.gamma": 1}),
    }
    for seed in (0, 1):
        make_noisy_dataset(scenes, folder / f"{seed}.json", rate=0.5, seed=seed)
        made[f"noisy{seed}"] = folder / f"{seed}.json", {"seed": seed}
    for name, (data, settings) in made.items():
        train(data, folder / name, settings=SHORT | settings)
    return folder


@pytest.mark.parametrize(
    ("other", "cause"),
    [("gamma1", r"loss.gamma \(2.0 and 1.0\)"), ("noisy1", "training data"), ("again0", "seed 0")],
)
def test_only_seeds_of_one_method_share_a_side(runs, other, cause):
    with pytest.raises(InputError, match=cause):
        compare(None, [runs / "plain0", runs / other], runs / "plain1")


def test_seeds_may_draw_their_own_noise_and_two_sides_that_learned_nothing_get_no_verdict(
    runs,
):
    with pytest.raises(WithheldError, match="No side does better than chance"):
        compare(None, runs / "plain*", runs / "noisy*")


def test_runs_share_their_luck_by_seed_start_and_batches(runs, tiny_run):
    plain, noisy, other = (RunFolder(runs / name) for name in ("plain0", "noisy0", "plain1"))
    assert share_luck(plain, noisy)
    assert share_luck(plain, RunFolder(tiny_run))
    assert not share_luck(plain, other)


def test_a_report_does_not_pool_methods_and_shows_a_withheld_row(runs, tmp_path, monkeypatch):
    monkeypatch.setattr(reporting, "render", lambda *parts: "")
    with pytest.raises(InputError, match=r"3 methods.*training data"):
        report(runs)
    for name in ("plain0", "plain1", "noisy0", "noisy1"):
        shutil.copytree(runs / name, tmp_path / name)
    [row] = report(tmp_path).table.to_dict("records")
    assert (row["seeds"], row["baseline_seeds"], row["verdict"]) == (2, 2, "withheld")
