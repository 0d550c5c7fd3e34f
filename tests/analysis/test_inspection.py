import pytest
from PIL import Image

from gamblerlab import InputError, inspect
from support import coco, write, write_image


def counts(report):
    return {problem.kind: problem.count for problem in report.problems}


def test_counts_worked_by_hand(tmp_path):
    boxes = [
        (1, 1, (0, 0, 9, 9)),
        (1, 1, (20, 0, 9, 9)),
        (1, 2, (0, 0, 9, 9)),
        (2, 1, (0, 0, 9, 9)),
    ]
    write(tmp_path / "train/_annotations.coco.json", coco(boxes, (1, 2)))
    write(tmp_path / "valid/_annotations.coco.json", coco(boxes[1:3], names={2: "cat", 1: "dog"}))
    for name in ("train/1.jpg", "train/2.jpg", "valid/1.jpg"):
        write_image(tmp_path / name)
    report = inspect(tmp_path)
    summary = report.to_json()
    assert [summary[key] for key in ("images", "annotations", "categories", "problems")] == [
        3,
        6,
        2,
        [],
    ]
    assert report.sentences == ["Images: 3, boxes: 6, classes: 2, errors: 0, warnings: 0."]
    assert report.classes.to_numpy().tolist() == [[1, "cat", 4, 3], [2, "dog", 2, 2]]
    assert report.categories_per_image["images"].tolist() == [0, 1, 2]
    assert inspect(tmp_path, split="val").to_json()["images"] == 1


def test_every_problem_is_found_in_one_pass(tmp_path):
    boxes = [
        (1, 1, (5, 5, 0, 9)),
        (1, 1, (95, 5, 9, 9)),
        (99, 1, (5, 5, 9, 9)),
        (1, 99, (5, 5, 9, 9)),
    ]
    boxes += [(2, 1, (5, 5, 9, 9))] * 101
    document = coco(boxes, range(1, 7))
    document["annotations"][0]["id"] = 0
    document["annotations"][1]["id"] = 50
    del document["annotations"][5]["area"]
    document["images"][0]["file_name"] = "C:\\photos\\1.jpg"
    exif = Image.Exif()
    exif[0x0112] = 6
    write_image(tmp_path / "1.jpg", (80, 100), exif=exif)
    Image.new("L", (100, 80)).save(tmp_path / "2.jpg")
    write_image(tmp_path / "3.jpg", (10, 10))
    write(tmp_path / "4.jpg", "")
    report = inspect(write(tmp_path / "a.json", document))
    assert report.to_json()["annotations"] == 105
    assert counts(report) == {
        "unknown-image": 1,
        "unknown-category": 1,
        "annotation-id-zero": 1,
        "duplicate-annotation-id": 1,
        "missing-field": 1,
        "empty-box": 1,
        "past-edge": 1,
        "missing-image": 2,
        "unreadable-image": 1,
        "size-mismatch": 1,
        "exif-rotation": 1,
        "image-mode": 1,
        "crowded-image": 1,
        "duplicate-box": 100,
        "empty-image": 4,
        "unused-category": 1,
        "foreign-path": 1,
    }
    assert all(1 <= len(problem.examples) <= 3 for problem in report.problems)


def test_problems_between_splits(tmp_path):
    write_image(tmp_path / "1.jpg")
    boxes = [(1, 1, (5, 5, 9, 9)), (1, 2, (5, 5, 9, 9))]
    write(tmp_path / "train.json", coco(boxes))
    write(tmp_path / "val.json", coco(boxes, names={1: "cat", 2: "wolf"}))
    write(tmp_path / "test.json", '{"images": NaN}')
    assert counts(inspect(tmp_path)) == {
        "unreadable": 1,
        "category-conflict": 1,
        "split-overlap": 1,
    }
    with pytest.raises(InputError, match="NaN"):
        inspect(tmp_path / "test.json")


def test_real_data(real):
    bccd, taco = inspect(real / "bccd"), inspect(real / "taco/annotations.json.gz")
    assert [bccd.to_json()[key] for key in ("images", "annotations", "categories")] == [
        364,
        4888,
        3,
    ]
    assert sum(each.count for each in bccd.problems if each.kind == "empty-box") == 2
    assert {"duplicate-annotation-id", "past-edge"} <= set(counts(taco))
