import json
import math

import numpy as np
import pytest
from typer.testing import CliRunner

from gamblerlab import InputError, evaluate, load_dataset, make_noisy_dataset
from gamblerlab.data.checks import BEARS_ON_SCORES
from gamblerlab_cli.main import app
from support import coco, perfect, read, write, write_image

BOX = (1, 1, (5, 5, 20, 20))


def bearing(data):
    problems = load_dataset(data).problems
    return {each.kind: each.count for each in problems if each.kind in BEARS_ON_SCORES}


@pytest.mark.parametrize(
    "box",
    [
        {"bbox": []},
        {"bbox": None},
        {},
        {"bbox": [None] * 4},
        {"bbox": [math.inf, math.inf, -math.inf, -math.inf], "area": math.inf},
        {"bbox": [0, 0, 0, 0]},
    ],
)
def test_an_annotation_without_a_box_is_an_empty_box(tmp_path, box):
    truth = coco([BOX])
    results = write(tmp_path / "results.json", perfect(truth))
    truth["annotations"].append({"id": 2, "image_id": 1, "category_id": 1} | box)
    file = write(tmp_path / "a.json", json.dumps(truth, indent=1))
    assert load_dataset(file).objects.boxes.tolist() == [[5, 5, 25, 25], [0, 0, 0, 0]]
    assert bearing(file) == {"empty-box": 1}
    assert evaluate(file, results).summary["AP"] == pytest.approx(100 * 51 / 101)
    make_noisy_dataset(file, tmp_path / "copy.json", rate=0)
    copied = read(tmp_path / "copy.json")["annotations"][1]
    assert (copied["bbox"], copied["area"]) == ([0, 0, 0, 0], 0)


@pytest.mark.parametrize(("box", "message"), [([], "none has any other"), ([5, 5, 9], "lack a")])
def test_a_box_cut_short_or_no_box_at_all_is_refused(box, message):
    truth = coco([BOX])
    truth["annotations"][0]["bbox"] = box
    with pytest.raises(InputError, match=message):
        load_dataset(truth)


@pytest.mark.parametrize("seed", range(5))
def test_repeats_are_counted_as_a_set_counts_them(seed):
    rows = np.random.default_rng(seed).integers(1, 3, (90, 6)).tolist()
    truth = coco([(row[0], row[1], 9 * np.array(row[2:])) for row in rows], (1, 2))
    truth = json.loads(json.dumps(truth, default=int))
    assert bearing(truth) == {"duplicate-box": 90 - len(set(map(tuple, rows)))}


def test_an_ignore_flag_is_reported_where_it_changes_something():
    truth = coco([(1, 1, (at, 5, 20, 20)) for at in range(3)])
    for each, flags in zip(truth["annotations"], [(1, 0), (1, 1), ("0", 0)], strict=True):
        each["ignore"], each["iscrowd"] = flags
    assert bearing(truth) == {"ignore-flag": 1}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", lambda count: coco([], names={at: str(at) for at in range(count)})),
        ("classes.txt", lambda count: "\n".join(map(str, range(count)))),
        ("data.yaml", lambda count: f"nc: {count}"),
        ("data.yaml", lambda count: f"names: {list(range(count if count > 50_000 else 2))}"),
    ],
)
def test_the_limit_on_classes(tmp_path, name, content):
    write_image(tmp_path / "1.jpg")
    write(tmp_path / name, content(21_841))
    assert load_dataset(tmp_path).names
    write(tmp_path / name, content(100_000))
    with pytest.raises(InputError, match="classes, more than the limit of 50,000"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(("image", "status"), [(1, 0), (7, 1)])
def test_inspect_fails_on_an_error_after_printing(tmp_path, image, status):
    file = write(tmp_path / "a.json", coco([(image, 1, (5, 5, 0, 9))]))
    text, as_json = (
        CliRunner().invoke(app, ["inspect", str(file), *more]) for more in ([], ["--json"])
    )
    assert (text.exit_code, as_json.exit_code) == (status, status)
    assert "Scoring needs none" in text.stdout
    assert json.loads(as_json.stdout)["annotations"] == 1
