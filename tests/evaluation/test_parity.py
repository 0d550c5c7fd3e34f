"""Our AP against the official scorers'."""

import gzip
import json

import numpy as np
import pytest

from gamblerlab import evaluate
from gamblerlab.evaluation.precision import AveragePrecision
from oracles import lvis_scores, pycocotools_scores
from support import awkward_case, read, write


def score(folder, truth, results, **options):
    return evaluate(write(folder / "t.json", truth), write(folder / "r.json", results), **options)


def assert_same(ours, theirs):
    summary, classes = theirs
    assert ours.summary == pytest.approx(summary, abs=1e-6)
    assert {row["id"]: row["AP"] for row in ours.class_rows} == pytest.approx(classes, abs=1e-6)


@pytest.mark.parametrize("seed", range(40))
def test_coco_ap_equals_pycocotools(tmp_path, seed):
    truth, results = awkward_case(seed)
    if seed % 4 == 0:
        results *= 15  # past the cap of 100
    assert_same(score(tmp_path, truth, results), pycocotools_scores(truth, results))


@pytest.mark.parametrize("seed", range(40))
def test_lvis_ap_equals_lvis(tmp_path, seed):
    truth, results = awkward_case(seed, lvis=True)
    cap = 300 if seed % 2 else 12
    ours = score(tmp_path, truth, results, max_detections=cap)
    assert_same(ours, lvis_scores(truth, results, tmp_path, cap))


def test_ap_fixed_caps_each_class_over_the_whole_dataset(tmp_path):
    truth, results = awkward_case(0, lvis=True)
    for each, value in zip(results, np.random.default_rng(0).random(len(results)), strict=True):
        each["score"] = value
    ranked = sorted(results, key=lambda each: -each["score"])
    kept = [
        each for id_ in (1, 3, 5, 8) for each in [r for r in ranked if r["category_id"] == id_][:20]
    ]
    ours = score(tmp_path, truth, results, protocol="lvis-fixed", max_detections=20, verify=True)
    assert ours.matches.capped == len(results) - len(kept) > 0
    assert_same(ours, lvis_scores(truth, kept, tmp_path, -1))
    assert ours.verification.agrees


@pytest.mark.parametrize("lvis", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_reweighting_equals_really_repeating_the_images(tmp_path, seed, lvis):
    truth, results = awkward_case(seed, lvis=lvis)
    images = len(truth["images"])
    counts = np.random.default_rng(seed).multinomial(images, [1 / images] * images, 3).T
    table = score(tmp_path, truth, results).matches
    metric = AveragePrecision(table)
    ours = metric.summarize(metric.precision(counts))

    for lane, own in enumerate(counts.T):
        times = {image["id"]: count for image, count in zip(truth["images"], own, strict=True)}

        def copies(records, key, times=times):
            return [r | {key: 10 * r[key] + copy} for r in records for copy in range(times[r[key]])]

        annotations = copies(truth["annotations"], "image_id")
        repeated = truth | {
            "images": copies(truth["images"], "id"),
            "annotations": [each | {"id": at} for at, each in enumerate(annotations, 1)],
        }
        found = copies(results, "image_id")
        theirs = (
            lvis_scores(repeated, found, tmp_path) if lvis else pycocotools_scores(repeated, found)
        )
        for name, value in theirs[0].items():
            expected = np.nan if value is None else value
            assert ours[name][lane] == pytest.approx(expected, abs=1e-6, nan_ok=True)


@pytest.mark.parametrize(
    ("truth", "results", "expected"),
    [
        ("cocoapi/truth.json", "cocoapi/results.json", (50.4581, 69.6973, 57.2982)),
        ("voc/test2007.json.gz", "voc/test2007_yolov2.json.gz", (36.5405, 65.8069, 36.7527)),
        ("voc/test2007.json.gz", "voc/test2007_yolov3.json.gz", (28.6049, 61.2236, 21.9838)),
    ],
)
def test_real_detectors(real, truth, results, expected):
    ours = evaluate(real / truth, real / results)
    assert list(ours.summary.values())[:3] == pytest.approx(expected, abs=5e-5)
    opener = gzip.open if truth.endswith(".gz") else open
    with opener(real / truth) as one, opener(real / results) as other:
        assert_same(ours, pycocotools_scores(json.load(one), json.load(other)))


def test_a_real_detectron2_folder_with_annotation_id_zero(real):
    ours = evaluate(real / "detectron2-run", real / "detectron2-run", verify=True)
    assert ours.summary["AP"] == pytest.approx(22.5253, abs=5e-5)
    assert ours.verification.summary["AP"] == pytest.approx(22.3970, abs=5e-5)
    assert ours.verification.agrees
    assert "id 0" in ours.verification.explanation


def test_real_lvis_labels(real, tmp_path):
    truth = read(real / "lvis/lvis_val_100.json")
    random = np.random.default_rng(0)
    images = {image["id"]: image for image in truth["images"]}
    results = [
        {
            "image_id": each["image_id"],
            "category_id": category,
            "bbox": (each["bbox"] + random.normal(0, 2, 4)).clip(0).tolist(),
            "score": round(random.random(), 2),
        }
        for each in truth["annotations"]
        for category in [each["category_id"]] * 3 + images[each["image_id"]]["neg_category_ids"][:3]
    ]
    ours = score(tmp_path, truth, results)
    assert ours.matches.capped > 0
    assert_same(ours, lvis_scores(truth, results, tmp_path))
