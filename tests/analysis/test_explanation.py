"""`explain`, on cases worked by hand, on planted damage and on real detectors."""

import gzip
import json

import numpy as np
import pytest
from typer.testing import CliRunner

from damage import plant
from gamblerlab import WithheldError, compare, evaluate, explain
from gamblerlab.analysis import operating
from gamblerlab.errors import InputError
from gamblerlab.evaluation.causes import CAUSES
from gamblerlab_cli.main import app
from shapes import masked_case
from support import coco, perfect, write, write_image

QUICK = {"resamples": 40}


def detection(image, category, box, score):
    return {"image_id": image, "category_id": category, "bbox": list(box), "score": score}


def by_cause(found, column="lost"):
    return dict(zip(found.parts["cause"], found.parts[column], strict=True))


def only(**parts):
    return pytest.approx(dict.fromkeys(CAUSES, 0) | parts, abs=1e-9)


def scenes(images=60, seed=0):
    """Each image holds a cat and a dog, far apart."""
    random = np.random.default_rng(seed)
    boxes = [
        (
            image,
            category,
            (x + random.integers(60), random.integers(300), *random.integers(20, 90, 2)),
        )
        for image in range(1, images + 1)
        for category, x in ((1, 0), (2, 250))
    ]
    boxes = [(image, category, list(map(int, box))) for image, category, box in boxes]
    return coco(boxes, range(1, images + 1), size=(640, 400))


def detector(truth, seed, missed=0.0, confused=0.0):
    random, results = np.random.default_rng(seed), []
    for each in perfect(truth):
        chance, score = random.random(2)
        category = 3 - each["category_id"] if chance < confused else each["category_id"]
        if chance < 1 - missed:
            results.append(each | {"category_id": category, "score": score})
    return results


def test_two_errors_by_hand():
    """A false alarm above the only hit, of two boxes. 51 of the 101 recall points are reached."""
    truth = coco([(1, 1, (0, 0, 10, 10)), (1, 1, (30, 0, 10, 10))])
    results = [detection(1, 1, (60, 50, 10, 10), 0.9), detection(1, 1, (0, 0, 10, 10), 0.8)]
    found = explain(truth, results, as_is=True)
    score, no_alarm, no_miss = 50 * 51 / 101, 100 * 51 / 101, 50
    assert found.total["value"] == pytest.approx(score)
    assert by_cause(found, "alone") == only(background=no_alarm - score, missed=no_miss - score)
    background = (no_alarm - score + 100 - no_miss) / 2
    assert by_cause(found) == only(background=background, missed=100 - score - background)
    assert found.parts["low"].isna().all()
    assert found.sentence == (
        "The detector scores 25.25 AP; of the 74.75 points that it lacks, it loses 37.62 to false "
        "alarms on the background and 37.13 to missed objects."
    )
    assert found.cases[["cause", "cost"]].to_numpy().tolist() == [
        ["background", 25],
        ["missed", 50],
    ]


def test_no_detections_and_no_errors(tmp_path):
    truth = scenes()
    nothing, flawless = (explain(truth, each, **QUICK) for each in ([[]], perfect(truth)))
    assert by_cause(nothing) == only(missed=100)
    assert nothing.operating_points["recall"].tolist() == [0]
    assert by_cause(flawless) == only()
    assert "no kind of error" in flawless.sentence
    # Of 120 objects none went wrong, which leaves room for about 6 in 120 on other images.
    assert flawless.parts["high"].between(3, 5).all()
    both = explain(truth, [[]], perfect(truth), **QUICK)
    assert by_cause(both, "difference") == only(missed=100)
    assert both.changed == {"gained": 120, "lost": 0}
    nothing.save(tmp_path)
    with pytest.raises(WithheldError):
        explain(truth, [[]], [[]], **QUICK)


def test_a_wholly_missed_class_stays_in_the_mean_whatever_strays_into_it():
    truth = scenes()
    truth["categories"].append({"id": 3, "name": "never labelled"})
    cats = [each for each in perfect(truth) if each["category_id"] == 1]
    strays = [detection(1, category, (600, 0, 20, 20), 0.3) for category in (2, 3)]
    for results in (cats, cats + strays):
        found = explain(truth, results, **QUICK)
        assert by_cause(found) == by_cause(found, "alone") == only(missed=50)
    absent = found.to_json()["classes"][2]
    assert absent["instances"] == 0
    assert np.isnan([part["lost"] for part in absent["parts"]]).all()
    assert any("class with no true box" in note for note in found.notes)


def test_a_detection_that_lvis_ignores_is_no_false_alarm_but_can_be_mended():
    truth = scenes(2)
    for image in truth["images"]:
        image |= {"neg_category_ids": [], "not_exhaustive_category_ids": []}
    truth["categories"].append({"id": 3, "name": "unchecked"})
    results = perfect(truth)
    stray = detection(1, 3, (600, 0, 20, 20), 1.0)
    results[0]["category_id"] = 3
    found = explain(truth, [stray, *results], as_is=True, **QUICK)
    assert by_cause(found) == only(classification=100 * 50 / 101 / 2)


def test_a_detection_past_the_cap_mends_nothing():
    truth = coco([(1, 1, (0, 0, 10, 10)), (1, 1, (30, 0, 10, 10))])
    results = [detection(1, 1, (0, 0, 10, 10), 0.9), detection(1, 1, (35, 0, 10, 10), 0.8)]
    lost = 100 * 50 / 101
    assert by_cause(explain(truth, results, as_is=True)) == only(localization=lost)
    assert by_cause(explain(truth, results, as_is=True, max_detections=1)) == only(missed=lost)


def test_a_difference_is_compares_and_goes_to_its_causes():
    truth = scenes(150)
    baseline = [detector(truth, seed, missed=0.3) for seed in range(3)]
    method = [detector(truth, seed, confused=0.2) for seed in range(3, 6)]
    found = explain(truth, baseline=baseline, method=method, **QUICK)
    overall = compare(truth, baseline, method, **QUICK).headline
    for key in ("baseline", "method", "difference", "low", "high"):
        assert found.total[key] == pytest.approx(overall[key], abs=1e-9)
    assert found.parts["difference"].sum() == pytest.approx(overall["difference"], abs=1e-9)
    verdicts = {"classification": "worse", "missed": "better"}
    assert by_cause(found, "verdict") == dict.fromkeys(CAUSES, "unclear") | verdicts
    assert "from classification" in found.sentence
    assert "duplicates" not in found.sentence
    steps = found.tables()["waterfall"]["level"]
    assert steps.iloc[-2] == pytest.approx(steps.iloc[-1])
    bars = found.plot("waterfall").axes[0].patches
    assert [bar.get_width() for bar in bars] == pytest.approx(found.parts["difference"].tolist())


def test_a_lost_shard_is_not_put_down_to_missed_objects():
    truth = scenes(150)
    results = detector(truth, 0)
    short = [each for each in results if each["image_id"] > 30]
    with pytest.raises(WithheldError, match="--common-images"):
        explain(truth, results, short, **QUICK)
    assert by_cause(explain(truth, results, short, common_images=True, **QUICK), "method") == only()


def test_clusters_widen_the_intervals():
    truth = scenes(120)
    results = [
        each for each in detector(truth, 0) if each["image_id"] > 40 or each["category_id"] == 1
    ]
    widths = [
        np.ptp(
            explain(truth, results, cluster_by=by, resamples=200).parts[["low", "high"]].iloc[-1]
        )
        for by in ("none", {image: (image - 1) // 10 for image in range(1, 121)})
    ]
    assert widths[1] > 2 * widths[0]


def test_masks_and_sizes_explain_their_own_figure():
    truth, results = masked_case(1)
    options = {"iou_type": "segm", "as_is": True}
    summary = evaluate(truth, results, **options).summary
    for metric in ("AP75", "APm"):
        found = explain(truth, results, metric=metric, **options, **QUICK)
        assert found.parts["lost"].sum() == pytest.approx(100 - summary[metric], abs=1e-9)
        assert f"mask {metric}" in found.sentence


def test_confusions_and_calibration_by_hand():
    places = [(0, 0, 10, 10), (20, 0, 10, 10), (40, 0, 10, 10), (60, 0, 10, 10), (80, 0, 10, 10)]
    truth = coco(list(zip([1] * 5, [1, 1, 1, 2, 2], places, strict=True)))
    results = [
        detection(1, 1, places[0], 0.95),
        detection(1, 2, places[0], 0.91),  # on a cat that is found already
        detection(1, 2, places[1], 0.75),  # a cat taken for a dog
        detection(1, 2, places[3], 0.73),
        detection(1, 1, places[2], 0.71),
        detection(1, 1, (0, 50, 10, 10), 0.15),  # below the best threshold
        detection(1, 1, (20, 50, 10, 10), 0.01),  # too low to count in calibration
    ]
    found = explain(truth, results, as_is=True)
    pairs = {(row.true, row.predicted): row.count for row in found.confusion.itertuples()}
    assert pairs == {
        ("cat", "cat"): 2, ("cat", "dog"): 1, ("dog", "dog"): 1, ("dog", None): 1, (None, "dog"): 1,
    }  # fmt: skip
    [point] = found.operating_points.to_dict("records")
    assert point["threshold"] == 0.71
    assert point["calibration_error"] == pytest.approx((2 * 43 + 3 * (73 - 200 / 3) + 15) / 6)


def test_a_case_costs_what_fixing_it_alone_would_gain():
    """Cats rank: a loose box, a hit, a repeat, a hit. A dog's box lies on the fourth cat."""
    places = [(20 * at, 0, 10, 10) for at in range(4)]
    truth = coco([(1, 1, place) for place in places])
    boxes = [(5, 0, 10, 10), places[1], places[1], places[2]]
    results = [detection(1, 1, box, 0.9 - at / 10) for at, box in enumerate(boxes)]
    results.append(detection(1, 2, places[3], 0.1))
    cases = explain(truth, results, as_is=True).cases.set_index("cause")
    assert cases["annotation_id"].to_dict() == {
        "classification": 4,
        "localization": 1,
        "duplicate": 2,
    }
    assert cases["cost"]["classification"] == pytest.approx(25 * 3 / 5)
    assert cases["cost"]["duplicate"] == pytest.approx(25 * (2 / 3 - 2 / 4))
    assert cases["cost"]["localization"] == pytest.approx(25 * (1 + 1 + 3 / 4 - 1 / 2 - 2 / 4))


def test_each_fold_is_judged_at_the_others_threshold():
    """Alone, image 0 would cut at 0.8 and image 1 at 0.5, and both would be flawless."""
    outcomes = operating.Outcomes(
        np.array([1, 0, 0, 1]), np.array([0.9, 0.8, 0.6, 0.5]), np.array([1, 1, 0, 1], bool)
    )
    point = operating.operating_point(outcomes, np.array([0, 1, 1]), np.arange(2))
    thirds = dict.fromkeys(("precision", "recall", "F1"), 200 / 3)
    assert point == pytest.approx({"threshold": 0.5} | thirds)


def test_the_command_saves_crops_of_the_cases(tmp_path):
    truth = scenes(12)
    truth["categories"][0]["name"] = "a$\\b$ <b>"
    for image in truth["images"]:
        write_image(tmp_path / image["file_name"], (640, 400))
    data, out = write(tmp_path / "truth.json", truth), tmp_path / "why"
    old, new = (
        write(tmp_path / f"{seed}.json", detector(truth, seed, 0.2, 0.2)) for seed in (0, 1)
    )
    sides = ["--baseline", old, "--method", new]
    line = ["explain", data, *sides, "--resamples", 40, "--examples", 1, "--json", "--out", out]
    content = json.loads(CliRunner().invoke(app, list(map(str, line))).stdout)
    keys = {"baseline", "method", "baseline_alone", "method_alone", "difference", "low", "high"}
    assert [part["cause"] for part in content["parts"] if keys <= part.keys()] == list(CAUSES)
    assert {case["cause"] for case in content["cases"]} >= {"gained", "lost", "missed"}
    drawn = {file.stem for file in out.glob("*.png")}
    assert drawn >= {"waterfall", "curves", "confusion", "reliability", "cases-changed"}
    assert drawn <= {file.stem for file in out.glob("*.csv")}
    said = CliRunner().invoke(app, ["explain", str(data), str(old), "--resamples", "40"]).stdout
    assert said.splitlines()[-1].startswith("The detector scores")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "AP55"}, "Did you mean"),
        ({"metric": "AR100"}, "not recall"),
        ({"baseline": []}, "or"),
    ],
)
def test_slips_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        explain(scenes(3), perfect(scenes(3)), **options)


def test_real_detectors_against_tidecv(real):
    """The figures are tidecv 1.0.1's. It caps each image at 100 detections, and COCO each class."""
    files = [real / f"voc/test2007{name}.json.gz" for name in ("", "_yolov2", "_yolov3")]
    found = explain(*files, metric="AP50", **QUICK)
    tide = [2.660, 9.551, 0.779, 0.126, 2.409, 5.673]
    assert found.parts["baseline_alone"].tolist() == pytest.approx(tide, abs=0.01)
    assert found.parts["baseline"].sum() == pytest.approx(100 - 65.8069, abs=1e-4)
    assert found.parts["difference"].sum() == pytest.approx(61.2236 - 65.8069, abs=1e-4)


@pytest.fixture(scope="module")
def yolo(real):
    truth, results = (
        json.loads(gzip.decompress((real / f"voc/test2007{name}.json.gz").read_bytes()))
        for name in ("", "_yolov2")
    )
    truth["images"] = truth["images"][:600]
    kept = {image["id"] for image in truth["images"]}
    truth["annotations"] = [each for each in truth["annotations"] if each["image_id"] in kept]
    return truth, [each for each in results if each["image_id"] in kept]


@pytest.mark.parametrize("cause", CAUSES)
def test_planted_damage_is_put_down_to_its_kind(yolo, cause):
    truth, results = yolo
    damaged = plant(cause, truth, results, np.random.default_rng(0))
    found = explain(truth, results, damaged, metric="AP50", as_is=True, **QUICK)
    assert found.total["difference"] < -3
    assert by_cause(found, "difference")[cause] < 0.8 * found.total["difference"]
    assert by_cause(found, "verdict")[cause] == "worse"
