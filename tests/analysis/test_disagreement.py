import io

import pytest

from gamblerlab import viz_detections
from gamblerlab.plots import detections
from support import coco, perfect, write, write_image


def test_a_case_worked_by_hand(tmp_path):
    left, right = (5, 5, 30, 30), (60, 40, 30, 30)
    boxes = [(1, 1, left), (1, 2, right), (2, 1, left), (3, 1, left), (3, 1, right)]
    truth = coco(boxes, (1, 2, 3), {1: "$\\frac$", 2: "猫"})
    truth["annotations"][4]["iscrowd"] = 1
    found = perfect(truth)
    # The baseline is unsure of one object in image 1 and misnames the other. The method finds
    # image 2's object twice, and the crowd, which counts for nothing.
    baseline = [found[0] | {"score": 0.3}, found[1] | {"category_id": 1}, *found[2:4]]
    method = [*found, found[2] | {"score": 0.6}]
    for image in (1, 2):  # the third is never needed
        write_image(tmp_path / f"{image}.jpg")
    result = viz_detections(
        *(write(tmp_path / f"{at}.json", each) for at, each in enumerate((truth, baseline, method)))
    )

    assert result.errors.to_numpy().tolist() == [
        [1, 0, 0, 2, 1, 3],
        [2, 0, 1, 0, 0, -1],
        [3, 0, 0, 0, 0, 0],
    ]
    assert [[each.image.id for each in side] for side in (result.better, result.worse)] == [
        [1],
        [2],
    ]
    rows = result.confidence.set_index(["side", "threshold"])["mean_score"]
    assert [rows["baseline", 0.25], rows["baseline", 0.5], rows["method", 0.5]] == pytest.approx(
        [0.75, 0.9, 0.85]
    )

    figure = detections.side_by_side(result.better[0].boxes, result.better[0].image)
    figure.savefig(io.BytesIO())
    assert [ax.get_title() for ax in figure.axes] == [
        "Method: 0 misses, 0 false alarms",
        "Baseline: 2 misses, 1 false alarm",
        "Truth: 2 objects",
    ]
    differing = result.worse[0].boxes.query("differs")
    assert differing[["panel", "outcome", "score"]].to_numpy().tolist() == [
        ["method", "false alarm", 0.6]
    ]
    assert result.better[0].boxes["differs"].all()
    [alarm] = figure.axes[1].collections[1].get_paths()
    assert alarm.get_extents().bounds == right
