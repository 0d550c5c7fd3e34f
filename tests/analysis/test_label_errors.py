import copy
import json
import math

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from gamblerlab import (
    InputError,
    compare,
    find_label_errors,
    fix_labels,
    load_dataset,
    make_noisy_dataset,
)
from gamblerlab.studies import cross_validation
from gamblerlab_cli.main import app
from support import TINY, detector, read, scattered, write

CLEAN = scattered(0, images=300, names={1: "a", 2: "=b", 3: "猫"})
SETS = [detector(CLEAN, seed, error=0.02, missed=0.02) for seed in (1, 2)]
WRONG = {"missing": 0, "spurious": 10, "mislabelled": 20, "loose": 30, "repeated": 40}


def damaged():
    """Ten errors of each kind, far apart."""
    labels = copy.deepcopy(CLEAN)
    boxes = labels["annotations"]
    picked = {kind: boxes[15 * start : 15 * (start + 10) : 15] for kind, start in WRONG.items()}
    for each in picked["mislabelled"]:
        each["category_id"] = each["category_id"] % 3 + 1
    for each, wider in zip(picked["loose"], np.linspace(1.5, 2.4, 10), strict=True):
        each["bbox"][2] *= wider
    boxes += [each | {"id": 5000 + each["id"]} for each in picked["repeated"]]
    boxes += [
        each | {"id": 5000 + each["id"], "bbox": [250, 5, 60, 25]} for each in picked["spurious"]
    ]
    labels["annotations"] = [each for each in boxes if each not in picked["missing"]]
    return labels, picked


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    folder, (labels, picked) = tmp_path_factory.mktemp("errors"), damaged()
    errors = find_label_errors(write(folder / "val.json", labels), SETS)
    errors.save(folder)
    return folder, errors, picked


def test_each_kind_is_found_as_itself_and_counted(case):
    _, errors, picked = case
    top = errors.findings[:60]
    for kind, own in picked.items():
        found = set(top["image_id"][top["kind"] == kind])
        assert len(found & {each["image_id"] for each in own}) >= 8, kind
    assert 35 <= (errors.findings["probability"] > 0.5).sum() <= 55
    assert errors.counts["estimated"].sum() == pytest.approx(50, rel=0.3)
    faulty = {each["image_id"] for own in picked.values() for each in own}
    assert len(faulty & set(errors.images["image_id"][:50])) >= 44


def test_small_objects_may_be_overlooked_where_no_large_one_is():
    """The detector is surer of large objects, so nothing real looks like the surest planted."""
    found = [
        each | {"score": each["score"] * min(1, math.prod(each["bbox"][2:]) / 4000)}
        for each in detector(CLEAN, 0, error=0.02, missed=0.02, false=0)
    ]
    found += [each | {"score": each["score"] / 20} for each in SETS[0][-900:]]  # faint false alarms
    small = sorted(CLEAN["annotations"], key=lambda each: math.prod(each["bbox"][2:]))[:300:5]
    labels = CLEAN | {"annotations": [each for each in CLEAN["annotations"] if each not in small]}
    missing = find_label_errors(labels, found).counts.set_index("kind")["estimated"]["missing"]
    assert missing == pytest.approx(len(small), rel=0.5)


def test_an_object_that_is_detected_as_two_classes_is_added_once():
    seconds = [
        each | {"category_id": each["category_id"] % 3 + 1, "score": 0.95 * each["score"]}
        for each in SETS[0]
    ]
    missing = find_label_errors(damaged()[0], SETS[0] + seconds).findings.query("kind == 'missing'")
    assert len(missing) >= 8
    assert not missing.duplicated(["image_id", "new_x", "new_y"]).any()


def test_a_class_that_the_detector_always_misnames_is_not_surely_mislabelled():
    labels = copy.deepcopy(CLEAN)
    labels["categories"].append({"id": 4, "name": "rare"})
    for each in labels["annotations"][::40]:
        each["category_id"] = 4
    assert (
        find_label_errors(labels, SETS, as_is=True)
        .findings.query("name == 'rare' and probability > 0.5")
        .empty
    )


def test_clean_labels_are_not_given_the_planted_rate():
    errors = find_label_errors(CLEAN, SETS)
    assert errors.counts["estimated"].sum() < 12
    assert errors.counts["likely"].sum() <= 3


def test_fixing_restores_the_labels_leaves_the_source_and_compare_says_so(case, tmp_path):
    folder, before = case[0], (case[0] / "val.json").read_bytes()
    fixes = fix_labels(
        folder / "val.json", folder / "findings.csv", tmp_path / "fixed.json", min_probability=0.5
    )
    assert (folder / "val.json").read_bytes() == before
    assert len(pd.read_csv(tmp_path / "fixed.changes.csv")) == len(fixes.changes)
    fixed = read(tmp_path / "fixed.json")["annotations"]
    assert len({each["id"] for each in fixed}) == len(fixed)
    sides = [
        [each | {"score": 1} for each in own]
        for own in (read(folder / "val.json")["annotations"], fixed)
    ]
    restored = compare(CLEAN, *sides, metric="AP75", resamples=20).headline
    assert 100 - restored["method"] < 0.4 * (100 - restored["baseline"])
    notes = compare(tmp_path / "fixed.json", *SETS, resamples=20).notes
    assert "favour such detectors" in " ".join(notes)


def test_the_table_as_a_spreadsheet_saves_it(case, tmp_path):
    folder = case[0]
    table = pd.read_csv(folder / "findings.csv").assign(
        accept=lambda own: np.where(own.index % 2, "No", "TRUE")
    )
    table.to_csv(tmp_path / "plain.csv", index=False)
    table[::-1].to_csv(
        tmp_path / "excel.csv",
        index=False,
        sep=";",
        decimal=",",
        encoding="cp1252",
        errors="replace",
        lineterminator="\r\n",
    )
    results = []
    for name in ("plain", "excel"):
        fixes = fix_labels(folder / "val.json", tmp_path / f"{name}.csv", tmp_path / f"{name}.json")
        assert len(fixes.changes) == (len(table) + 1) // 2
        results.append(
            sorted(
                str({**each, "id": 0}) for each in read(tmp_path / f"{name}.json")["annotations"]
            )
        )
    assert results[0] == results[1]


def test_fixing_refuses_other_labels_no_decision_and_its_own_source(case, tmp_path):
    data, findings = case[0] / "val.json", case[0] / "findings.csv"
    with pytest.raises(InputError, match="other labels"):
        fix_labels(
            write(tmp_path / "val.json", CLEAN), findings, tmp_path / "a.json", min_probability=0.5
        )
    with pytest.raises(InputError, match="is accepted"):
        fix_labels(data, findings, tmp_path / "a.json")
    with pytest.raises(InputError, match="is an input"):
        fix_labels(data, findings, data, min_probability=0.5, overwrite=True)
    pd.read_csv(findings).assign(accept="maybe").to_csv(tmp_path / "odd.csv")
    with pytest.raises(InputError, match="line 2: accept cannot be 'maybe'"):
        fix_labels(data, tmp_path / "odd.csv", tmp_path / "a.json")


@pytest.mark.parametrize("excuse", ["crowd", "not exhaustive"])
def test_what_was_never_meant_to_be_labelled_is_not_missing(excuse):
    labels, picked = damaged()
    images = {each["image_id"] for each in picked["missing"]}
    for each in picked["missing"] if excuse == "crowd" else ():
        labels["annotations"].append(each | {"bbox": [0, 0, 320, 240], "iscrowd": 1})
    for each in labels["images"] if excuse != "crowd" else ():
        partial = [1, 2, 3] if each["id"] in images else []
        each |= {"neg_category_ids": [1, 2, 3], "not_exhaustive_category_ids": partial}
    found = find_label_errors(labels, SETS[0]).findings
    assert not images & set(found.query("kind == 'missing' and probability > 0.3")["image_id"])
    assert (found["kind"] == "mislabelled").sum() >= 8


def test_new_kinds_of_noise_and_scoring_against_their_logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, count = write(tmp_path / "clean.json", CLEAN), len(CLEAN["annotations"])
    for kind in ("spurious", "repeated", "drop"):
        noise = make_noisy_dataset(data, f"{kind}.json", rate=0.03, kind=kind)
        data, count = f"{kind}.json", count + (-1 if kind == "drop" else 1) * noise.changed
        assert len(load_dataset(data).objects) == count
    logs = " ".join(f"--noise-log {kind}.changes.csv" for kind in ("spurious", "repeated", "drop"))
    write(tmp_path / "r.json", detector(CLEAN, 0, error=0.02, missed=0))
    said = json.loads(
        CliRunner().invoke(app, f"find-label-errors drop.json r.json {logs} --json").stdout
    )
    planted, likely = said["planted"], sum(each["likely"] for each in said["counts"])
    assert planted["errors"] == sum(len(pd.read_csv(log)) for log in logs.split()[1::2])
    assert likely > 10
    assert planted["precision"] > 70
    assert planted["recall"] * planted["errors"] == pytest.approx(
        planted["precision"] * likely, rel=0.1
    )
    assert {"image_id", "kind", "annotation_id", "category_id", "bbox", "probability"} <= said[
        "findings"
    ][0].keys()


def test_a_run_is_refused_on_its_own_training_images(tiny_run, scenes):
    with pytest.raises(InputError, match="was trained on these images"):
        find_label_errors(scenes, tiny_run, split="train")


def test_cross_validation_judges_no_image_that_it_saw_and_resumes(
    stored_runs, tmp_path, monkeypatch
):
    scenes = stored_runs / "scenes"
    settings = TINY | {"gambler.enabled": False, "schedule.steps": 2}
    first = find_label_errors(scenes, work=tmp_path, folds=2, settings=settings)
    for fold in (1, 2):
        seen, judged = (
            {each["id"] for each in read(next(tmp_path.glob(f"*/{name}-{fold}.json")))["images"]}
            for name in ("rest", "fold")
        )
        assert (len(seen), len(judged), len(seen | judged)) == (12, 12, 24)
    monkeypatch.setattr("gamblerlab.training.loop.update", None)
    assert find_label_errors(scenes, work=tmp_path, folds=2, settings=settings).images.equals(
        first.images
    )


def test_twins_share_a_fold(scenes, monkeypatch):
    monkeypatch.setattr(cross_validation, "twin_pairs", lambda *given: [(0, 5), (5, 9), (2, 3)])
    for seed in range(5):
        fold = cross_validation.assign_folds(load_dataset(scenes), 3, None, seed)
        assert (fold[0], fold[0], fold[2]) == (fold[5], fold[9], fold[3])
