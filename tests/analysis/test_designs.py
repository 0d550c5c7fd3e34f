"""Paired seeds, slices, margins and plans."""

import json

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

from gamblerlab import InputError, compare, evaluate
from gamblerlab.analysis.power import plan
from gamblerlab.evaluation.uncertainty import Estimate
from gamblerlab_cli.main import app
from support import coco, detector, scattered, write

TRUTH = scattered(0, images=200)
for image in TRUTH["images"]:
    image |= {"night": image["id"] % 2 == 0, "camera": image["id"] % 4}
    image["file_name"] = (
        f"{'abcdefg'[image['id'] % 7]}{'_dark' if image['night'] else ''}/{image['id']}.jpg"
    )
BASELINE = detector(TRUTH, 1)


def test_with_seeds_alone_pairing_is_the_paired_t_test():
    """Every image is the same, so resampling changes nothing."""
    truth = coco([(image, 1, (0, 0, 50, 50)) for image in range(20)], range(20))

    def run(ap):
        box = [0, 0, 50, 50 * (0.47 + ap / 200)]
        return [
            {"image_id": image, "category_id": 1, "bbox": box, "score": ap / 100}
            for image in range(20)
        ]

    baseline, method = [20, 50, 70], [30, 70, 80]
    sides = [list(map(run, side)) for side in (baseline, method)]
    result = compare(truth, *sides, paired=True, resamples=20)
    assert result.seeds["value"].tolist() == pytest.approx(baseline + method)
    expected = stats.ttest_rel(method, baseline).confidence_interval()
    assert [result.headline["low"], result.headline["high"]] == pytest.approx(expected)
    assert "paired by seed" in result.scope
    assert "baseline 20.00, 50.00, 70.00" in " ".join(result.remarks)
    assert compare(truth, *sides, resamples=20).headline["low"] < -30
    with pytest.raises(InputError, match="as many runs"):
        compare(truth, sides[0], sides[1][:2], paired=True)


def test_slices_by_field_pattern_list_and_file_equal_the_part_scored_alone(tmp_path):
    method = detector(TRUTH, 2, error=lambda id_: 0.05 if id_ % 2 else 0.12)
    even = list(range(2, 201, 2))
    listed = write(tmp_path / "night.txt", "\n".join(f"{id_}.jpg" for id_ in even))
    ways = ["night", "camera=0,2", "*_dark/*", "_dark", ",".join(map(str, even)), even, listed]
    slices = {str(at): way for at, way in enumerate(ways)} | {"day": "night=false"}
    table = compare(TRUTH, BASELINE, method, slices=slices, resamples=100).slices
    night = TRUTH | {
        "images": TRUTH["images"][1::2],
        "annotations": [each for each in TRUTH["annotations"] if each["image_id"] in even],
    }
    alone = evaluate(night, [each for each in method if each["image_id"] in even]).summary["AP"]
    assert table["method"][:-1].tolist() == pytest.approx([alone] * len(ways))
    assert table["verdict"].tolist() == ["worse"] * len(ways) + ["unclear"]
    assert table["q"].tolist() == pytest.approx(stats.false_discovery_control(table["p"]))
    for way, message in (
        ("dusk", "no file name is like"),
        ("camera", "camera=1"),
        ("2,999", "'999'"),
    ):
        with pytest.raises(InputError, match=message):
            compare(TRUTH, BASELINE, method, slices={"x": way})


@pytest.mark.parametrize(
    ("options", "outcome", "status"),
    [
        ("--margin 8 --require no-worse", "no worse", 0),
        ("--margin 0.1 --require no-worse", "unclear", 3),
        ("--margin 8 --require better", "no worse", 3),
        ("--metric AR100", "unclear", 0),
    ],
)
def test_a_margin_is_a_verdict_and_require_an_exit_status(tmp_path, options, outcome, status):
    contents = TRUTH, BASELINE, detector(TRUTH, 2)
    truth, one, other = (write(tmp_path / f"{at}.json", each) for at, each in enumerate(contents))
    command = f"compare {truth} --baseline {one} --method {other} --resamples 100 --json {options}"
    done = CliRunner().invoke(app, command)
    said = json.loads(done.stdout)
    assert (said[said["metric"]]["verdict"], done.exit_code) == (outcome, status)
    assert (said["plan"] is not None) == (outcome == "unclear")


def known(images, seeds):
    """Variances that are known exactly."""
    return Estimate(*np.array([[0], [images], [1e6], [seeds], [1e6], [0.0]]))


def test_plans_follow_the_textbook_where_the_variances_are_known():
    by_images = plan(known(1, 0), runs=1, images=500, detect=1)
    assert (by_images.limit, by_images.seeds) == ("images", None)
    assert by_images.images == pytest.approx(500 * 2.8016**2, rel=0.01)
    by_seeds = plan(known(0, 1), runs=3, images=500, detect=1)
    assert (by_seeds.limit, by_seeds.seeds, by_seeds.images) == ("seeds", 24, None)
    seeds, images = plan(known(1, 1), runs=3, images=500, detect=1).both
    assert 2.8016 * np.sqrt(3 / seeds + 500 / images) == pytest.approx(1, abs=0.01)


def test_the_interval_of_one_detector_is_that_of_its_side_in_a_comparison():
    row = compare(TRUTH, BASELINE, detector(TRUTH, 2), resamples=200).headline
    scores = evaluate(TRUTH, BASELINE, resamples=200)
    assert scores.intervals["AP"] == pytest.approx((row["baseline_low"], row["baseline_high"]))
