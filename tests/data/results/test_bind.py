"""Ordinary slips are refused with their cause, and honest detectors are not."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from gamblerlab import InputError, WithheldError, compare, evaluate
from gamblerlab_cli.main import app
from support import coco, detector, perfect, scattered, voc_xml, write

TRUTH = scattered(0, images=120)
GOOD, OTHER = detector(TRUTH, 1), detector(TRUTH, 2)


def without(results, lost):
    return [each for each in results if not lost(each["image_id"])]


@pytest.mark.parametrize(
    "lost", [lambda id_: id_ % 10 == 3, lambda id_: id_ > 108, lambda id_: id_**2 % 23 < 3]
)
def test_a_lost_shard_withholds_the_verdict_unless_told_what_to_do(lost):
    partial = without(OTHER, lost)
    for call in (lambda: compare(TRUTH, GOOD, partial), lambda: evaluate(TRUTH, partial)):
        with pytest.raises(WithheldError, match=r"shard.*--common-images"):
            call()
    common = compare(TRUTH, GOOD, partial, common_images=True, resamples=50)
    rest = TRUTH | {
        "images": [each for each in TRUTH["images"] if not lost(each["id"])],
        "annotations": without(TRUTH["annotations"], lost),
    }
    expected = compare(rest, without(GOOD, lost), partial, resamples=50)
    assert common.summary.equals(expected.summary)
    assert f"Only the {len(rest['images'])} of 120 images" in common.notes[0]
    assert compare(TRUTH, GOOD, partial, as_is=True).headline["method"] < common.headline["method"]


def test_a_shard_lost_from_a_thresholded_file_is_known_by_its_pattern():
    sure = [each for each in OTHER if each["score"] > 0.6]
    assert compare(TRUTH, GOOD, sure, resamples=20).headline["difference"] < -5
    with pytest.raises(WithheldError, match="shard"):
        compare(TRUTH, GOOD, without(sure, lambda id_: id_ % 4 == 1))


def test_a_few_lost_images_are_said_and_withhold_only_a_verdict_that_hangs_on_them():
    truth = scattered(1, images=1000)
    good, poor = detector(truth, 1), detector(truth, 2, error=0.1)
    cut = without(good, lambda id_: id_ % 25 == 0)
    result = compare(truth, poor, cut, resamples=100)
    assert result.headline["verdict"] == "better"
    assert "no detections in 40 images" in result.notes[0]
    with pytest.raises(WithheldError, match="hangs on"):
        compare(truth, good, cut, resamples=100)


def test_a_detector_of_one_class_has_not_lost_the_other_classes_images():
    truth = scattered(2, images=600)
    results = [
        each for each in detector(truth, 0, missed=0, false=0) * 2 if each["category_id"] == 1
    ]
    assert evaluate(truth, results).classes["AP"].tolist()[1:] == [0, 0]


def test_an_image_that_is_named_with_no_boxes_is_not_lost():
    outputs = {each["id"]: {"boxes": [], "scores": [], "labels": []} for each in TRUTH["images"]}
    for each in without(GOOD, lambda id_: id_ % 3 == 0):
        x, y, width, height = each["bbox"]
        values = [x, y, x + width, y + height], each["score"], each["category_id"]
        for column, value in zip(outputs[each["image_id"]].values(), values, strict=True):
            column.append(value)
    assert 20 < evaluate(TRUTH, outputs).summary["AP"] < 50


def test_the_command_gives_a_withheld_verdict_as_json_and_fails(tmp_path):
    contents = TRUTH, GOOD, without(OTHER, lambda id_: id_ > 100)
    truth, one, other = (write(tmp_path / f"{at}.json", each) for at, each in enumerate(contents))
    done = CliRunner().invoke(app, f"compare {truth} --baseline {one} --method {other} --json")
    said = json.loads(done.stdout)
    assert (done.exit_code, said["verdict"]) == (1, "withheld")
    assert "2.json has no detections in 20 images" in said["reason"]


def test_results_for_another_split_name_it(tmp_path):
    test = scattered(5, images=40)
    write(tmp_path / "valid/_annotations.coco.json", scattered(6, images=40))
    write(tmp_path / "test/_annotations.coco.json", test)
    results = detector(test, 0)
    for data in (tmp_path, tmp_path / "valid/_annotations.coco.json"):
        with pytest.raises(InputError, match="--split test"):
            evaluate(data, results)
    scores = evaluate(tmp_path, results, split="test")
    assert f"on test: 40 images and {len(test['annotations'])} true boxes" in scores.sentences[0]
    with pytest.raises(WithheldError, match="no better than chance"):
        evaluate(scattered(6, images=40), results)


@pytest.mark.parametrize(("images", "classes"), [(60, 3), (5, 1)])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x, y, w, h: [x + w / 2, y + h / 2, w, h], "centres"),
        (lambda x, y, w, h: [x, y, x + w, y + h], "xyxy"),
        (lambda x, y, w, h: [y, x, h, w], r"\[y, x"),
        (lambda x, y, w, h: [2 * x, 2 * y + 80, 2 * w, 2 * h], "letterboxed to 640 x 640"),
        (lambda x, y, w, h: [1.3 * x, y * 416 / 240, 1.3 * w, h * 416 / 240], "stretched to 416"),
        (lambda x, y, w, h: [x / 2, y / 2, w / 2, h / 2], "0.5 times"),
        (lambda x, y, w, h: [1.37 * x, 2.9 * y, 1.37 * w, 2.9 * h], "times too wide"),
    ],
)
def test_boxes_in_another_form_or_scale(images, classes, change, cause):
    truth = scattered(3, images, classes)
    results = [each | {"bbox": change(*each["bbox"])} for each in detector(truth, 0, error=0.03)]
    with pytest.raises(InputError, match=cause):
        evaluate(truth, results)


@pytest.mark.parametrize("order", [[3, 1, 4, 2, 6, 5, 8, 7], [1, 2, 3, 4, 5, 8, 7, 6]])
def test_classes_in_another_order(order):
    truth = scattered(4, classes=8)
    results = [
        each | {"category_id": order[each["category_id"] - 1]} for each in detector(truth, 0)
    ]
    with pytest.raises(InputError, match=r"another order \('class \d' lies on"):
        evaluate(truth, results)
    named = [
        each | {"category_name": f"class {order.index(each['category_id']) + 1}"}
        for each in results
    ]
    assert evaluate(truth, named).summary == evaluate(truth, detector(truth, 0)).summary


def test_one_class_numbered_from_zero_on_two_images():
    truth = coco([(1, 1, (5, 5, 30, 30)), (2, 1, (9, 9, 30, 30))], (1, 2), {0: "all", 1: "cat"})
    with pytest.raises(InputError, match="one too low"):
        evaluate(truth, [each | {"category_id": 0} for each in perfect(truth)])


def test_a_voc_folders_declared_order_is_shown_beside_its_own(tmp_path):
    results = []
    for at in range(4):
        write(
            tmp_path / f"Annotations/{at}a.xml",
            voc_xml([("zebra", 1, 1, 30, 30), ("ant", 51, 1, 80, 30)]),
        )
        results += [
            {"image_id": f"{at}a", "category_id": id_, "bbox": [x, 0, 30, 30], "score": 1}
            for id_, x in ((1, 0), (2, 50))
        ]
    write(tmp_path / "labelmap.txt", "background:0,0,0::\nzebra:1,1,1::\nant:2,2,2::")
    with pytest.raises(InputError, match=r"from 1 into zebra, ant .*follow ant, zebra"):
        evaluate(tmp_path, results)


def test_ids_are_said_to_start_from_zero_only_where_that_fits():
    truth = scattered(4, names={10: "a", 20: "b", 30: "c"})
    for each in truth["annotations"]:
        each["category_id"] *= 10
    results = [each | {"category_id": each["category_id"] // 10} for each in detector(truth, 0)]
    with pytest.raises(InputError, match="indices from 1, not"):
        evaluate(truth, [each for each in results if each["category_id"] < 3])


def test_chance_withholds_a_verdict_but_an_unsure_or_empty_file_still_scores():
    noise = detector(TRUTH, 3, missed=1, false=8)
    unsure = [each | {"score": each["score"] / 5} for each in noise]
    assert "no better than chance" in evaluate(TRUTH, unsure).notes[0]
    with pytest.raises(WithheldError, match="no better than chance"):
        compare(TRUTH, GOOD, unsure)
    assert compare(TRUTH, [[]], GOOD, resamples=20).headline["baseline"] == 0
    assert evaluate(TRUTH, []).notes == ["The results are empty, so they score 0."]
    with pytest.raises(WithheldError, match="No side does better than chance"):
        compare(TRUTH, [[]], [[]])


@pytest.mark.parametrize("seed", range(40))
def test_honest_detectors_are_judged(seed):
    random = np.random.default_rng(seed)
    truth = scattered(seed, random.choice([4, 30, 150]), random.choice([1, 3, 12]))
    results = detector(
        truth, seed, *random.uniform([0.02, 0], [0.2, 0.8]), random.choice([0, 1, 9])
    )
    cut = random.choice([0, 0.3, 0.6, 0.85])
    results = [each for each in results if each["score"] > cut]
    assert compare(truth, detector(truth, 99), [results], resamples=20).headline["method"] >= 0


def test_faults_in_the_labels_that_move_the_score_are_said():
    truth = coco([(1, 1, (5, 5, 30, 30)), (1, 1, (5, 5, 30, 30)), (1, 2, (0, 0, 0, 0))])
    truth["annotations"][0]["ignore"] = 1
    notes = " ".join(evaluate(truth, perfect(truth)[:1]).notes)
    assert all(word in notes for word in ("repeated", "ignore", "[0, 0, 0, 0]"))
