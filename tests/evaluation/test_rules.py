"""VOC's protocols, average recall, and what an evaluation says of itself."""

import gzip
import json

import numpy as np
import pytest

from gamblerlab import evaluate
from gamblerlab.errors import InputError
from gamblerlab.evaluation.recall import AverageRecall
from oracles import lvis_recall, pycocotools_recall, voc_scores
from support import awkward_case, coco, perfect, voc_xml, write


def assert_as_the_devkit(truth, results, protocol):
    ours = evaluate(truth, results, protocol=protocol)
    theirs = voc_scores(truth, results, eleven_points=protocol == "voc07")
    assert {row["id"]: row["AP"] for row in ours.class_rows} == pytest.approx(theirs, abs=1e-9)
    mean = np.mean([each for each in theirs.values() if each is not None])
    assert ours.summary == pytest.approx({"AP": mean, "AP50": mean}, abs=1e-9)


@pytest.mark.parametrize("protocol", ["voc07", "voc"])
@pytest.mark.parametrize("seed", range(15))
def test_voc_ap_follows_the_devkit(seed, protocol):
    truth, results = awkward_case(seed)
    for each in truth["annotations"][::7]:
        each["difficult"] = 1
    assert_as_the_devkit(truth, results * (15 if seed == 0 else 1), protocol)


@pytest.mark.parametrize(("detector", "protocol"), [("yolov2", "voc07"), ("yolov3", "voc")])
def test_voc_ap_of_real_detectors(real, detector, protocol):
    truth, results = (
        json.loads(gzip.decompress((real / f"voc/test2007{name}.json.gz").read_bytes()))
        for name in ("", f"_{detector}")
    )
    for each in truth["annotations"][::6]:
        each["difficult"] = 1
    assert_as_the_devkit(truth, results, protocol)


def test_voc_rules_by_hand(tmp_path):
    """A hit, a false alarm within a difficult box, one on it, and the second hit of three."""
    hard = ("cat", 51, 1, 90, 40, "<difficult>1</difficult>")
    boxes = [("cat", 1, 1, 10, 10), ("cat", 21, 1, 30, 10), ("cat", 1, 41, 10, 50), hard]
    write(tmp_path / "Annotations/a.xml", voc_xml(boxes))
    found = [[0, 0, 10, 10], [55, 5, 10, 10], [50, 0, 40, 40], [20, 0, 10, 5]]
    results = [
        {"image_id": "a", "category_id": 1, "bbox": box, "score": 0.9 - at / 10}
        for at, box in enumerate(found)
    ]
    whole, eleven = (evaluate(tmp_path, results, protocol=name) for name in ("voc", "voc07"))
    assert whole.summary["AP"] == pytest.approx(100 * (1 + 2 / 3) / 3)
    assert eleven.summary["AP"] == pytest.approx(100 * (4 + 3 * 2 / 3) / 11)
    assert whole.recall == {}
    assert whole.class_rows[0]["AP75"] is whole.to_json()["max_detections"] is None
    with pytest.raises(InputError, match="VOC's rules"):
        evaluate(tmp_path, results, protocol="voc", verify=True)


@pytest.mark.parametrize("lvis", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_average_recall_equals_the_official_scorers(tmp_path, seed, lvis):
    truth, results = awkward_case(seed, lvis=lvis)
    theirs = lvis_recall(truth, results, tmp_path) if lvis else pycocotools_recall(truth, results)
    assert evaluate(truth, results).recall == pytest.approx(theirs, abs=1e-6)


def test_recall_counts_an_image_as_often_as_it_is_drawn():
    truth = coco([(1, 1, (0, 0, 9, 9)), (1, 1, (20, 0, 9, 9)), (2, 1, (0, 0, 9, 9))], (1, 2))
    recall = AverageRecall(evaluate(truth, perfect(truth)[:2]).matches)
    values = recall(np.array([[1, 2, 0], [1, 1, 2]], np.int32))
    assert [figure.name for figure in recall.figures[:2]] == ["AR1", "AR10"]
    assert values[:2] == pytest.approx(np.array([[100 / 3, 40, 0], [200 / 3, 80, 0]]))


def test_an_evaluation_says_what_it_covers_and_what_cost_nothing():
    truth = coco([(1, 1, (0, 0, 9, 9)), (2, 1, (0, 0, 9, 9))], (1, 2, 3))
    stray = perfect(truth)[0] | {"category_id": 2}
    ours = evaluate(truth, perfect(truth) + [stray] * 5)
    expected = {"AP": 100, "AR100": 100, "images": 3, "instances": 2, "iou_type": "bbox"}
    assert ours.to_json().items() >= expected.items()
    assert "5 detections are of a class with no true box (dog)" in ours.notes[-1]
    assert "3 images, 2 true boxes): AP 100.00" in repr(ours)
