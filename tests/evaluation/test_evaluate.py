"""Scoring the files that users bring."""

import shutil

import pytest

from gamblerlab import InputError, evaluate
from gamblerlab.evaluation import verification
from support import awkward_case, coco, perfect, read, voc_xml, write

BOXES = [(1, 1, (10, 10, 40, 40)), (1, 2, (50, 30, 35, 35)), (2, 1, (20, 5, 50, 60))]


@pytest.fixture
def score(tmp_path):
    return lambda truth, results, **options: evaluate(
        write(tmp_path / "truth.json", truth), write(tmp_path / "found.json", results), **options
    )


def test_a_case_worked_by_hand(score):
    # Hit, false alarm, hit: precision is 1 up to recall 0.5 (51 points), and then 2/3 (50).
    truth = coco(BOXES[::2], (1, 2))
    results = [
        each | {"score": value} for each, value in zip(perfect(truth), (0.9, 0.7), strict=True)
    ]
    results.append({"image_id": 1, "category_id": 1, "bbox": [60, 0, 35, 35], "score": 0.8})
    evaluation = score(truth, results)
    assert evaluation.summary["AP"] == pytest.approx(100 * (51 + 50 * 2 / 3) / 101)
    assert evaluation.matches.row.tolist() == [0, 2, 1]
    assert evaluation.matches.hit[:, 0].tolist() == [1023, 0, 1023]
    assert evaluation.classes["instances"].tolist() == [2, 0]


@pytest.mark.parametrize("ids", [(0, 1, 2), (7, 7, 7), (None, None, None)])
def test_annotation_ids_do_not_matter_and_verify_says_why(score, ids):
    truth = coco(BOXES, (1, 2))
    for annotation, id_ in zip(truth["annotations"], ids, strict=True):
        annotation["id"] = id_
    evaluation = score(truth, perfect(truth), verify=True)
    assert evaluation.summary["AP"] == 100
    assert evaluation.verification.agrees
    assert "numbered from 1" in evaluation.verification.explanation


def test_verify_can_disagree(score, monkeypatch):
    truth = coco(BOXES, (1, 2))
    original = verification.write_detections
    monkeypatch.setattr(
        verification, "write_detections", lambda path, found, *ids: original(path, found[:1], *ids)
    )
    assert not score(truth, perfect(truth), verify=True).verification.agrees


@pytest.mark.parametrize("lvis", [False, True])
def test_verify_follows_the_cap(score, lvis):
    evaluation = score(*awkward_case(1, lvis=lvis), max_detections=3, verify=True)
    assert "agrees to within" in evaluation.verification.explanation
    assert evaluation.verification.summary == pytest.approx(evaluation.summary)


@pytest.mark.parametrize("ids", [("a", "b c"), (2**40, 2**63 + 5), (0, "0x")])
def test_any_image_ids(score, ids):
    truth = coco([(ids[image - 1], *rest) for image, *rest in BOXES], ids)
    evaluation = score(truth, perfect(truth), verify=True)
    assert evaluation.summary["AP"] == 100
    assert evaluation.verification.agrees


@pytest.mark.parametrize("spelling", ["{}", "{}.jpg"])
def test_results_may_spell_an_image_id_as_text_or_as_its_file(score, spelling):
    truth = coco(BOXES, (1, 2))
    results = [each | {"image_id": spelling.format(each["image_id"])} for each in perfect(truth)]
    assert score(truth, results).summary["AP"] == 100


def test_whole_numbers_written_as_floats(score):
    truth = coco(BOXES, (1, 2))
    results = [
        each | {key: float(each[key]) for key in ("image_id", "category_id")}
        for each in perfect(truth)
    ]
    assert score(truth, results).summary["AP"] == 100


def test_what_is_undefined_is_none_and_empty_results_score_zero(score):
    evaluation = score(coco(BOXES[:1]), [], verify=True)
    assert evaluation.summary == {"AP": 0, "AP50": 0, "AP75": 0, "APs": None, "APm": 0, "APl": None}
    assert [row["AP"] for row in evaluation.class_rows] == [0, None]


def test_the_cap_is_a_setting_and_says_when_it_bit(score):
    truth = coco([(1, 1, (10 * at, 0, 8, 8)) for at in range(150)], size=(1500, 80))
    capped = score(truth, perfect(truth))
    assert capped.summary["AP"] == pytest.approx(100 * 67 / 101)
    assert "removed 50" in capped.notes[0]
    assert "cannot reach 100" in capped.notes[1]
    lifted = score(truth, perfect(truth), max_detections=150)
    assert (lifted.summary["AP"], lifted.notes) == (100, [])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda r: r | {"image_id": 9}, "another split"),
        (lambda r: r | {"category_id": r["category_id"] - 1}, "contiguous class indices from 0"),
        (lambda r: r | {"score": float("nan")}, "NaN or infinite"),
        (lambda r: r | {"score": "nan"}, "NaN or infinite"),
        (lambda r: r | {"bbox": [0, 0, float("inf"), 1]}, "NaN or infinite"),
        (lambda r: r | {"bbox": [value / 100 for value in r["bbox"]]}, "normalised"),
        (lambda r: r | {"bbox": [40, 40, 90, 75]}, "xyxy"),
        (lambda r: r | {"bbox": [1, 2, 3]}, r"\$\[0\].bbox"),
        (lambda r: {key: r[key] for key in r if key != "score"}, "score"),
    ],
)
def test_wrong_results_name_their_cause(score, change, message):
    truth = coco(BOXES, (1, 2))
    with pytest.raises(InputError, match=message) as error:
        score(truth, [change(each) for each in perfect(truth)])
    assert "found.json" in str(error.value)


def test_class_indices_that_happen_to_be_valid_ids_are_caught(score):
    boxes = [(image, 1 + image % 2, (10, 10, 30, 30)) for image in range(30)]
    truth = coco(boxes, range(30), {0: "animals", 1: "cat", 2: "dog"})
    with pytest.raises(InputError, match=r"one too low|indices from 1"):
        score(truth, [each | {"category_id": each["category_id"] - 1} for each in perfect(truth)])
    swapped = [each | {"category_id": 3 - each["category_id"]} for each in perfect(truth)]
    with pytest.raises(InputError, match="'cat' lies on 'dog'"):
        score(truth, swapped)
    assert score(truth, swapped, as_is=True).summary["AP"] == 0


def test_lvis_without_its_lists_is_refused_unless_scored_as_coco(score):
    truth, results = awkward_case(0, lvis=True)
    del truth["images"][2]["neg_category_ids"]
    with pytest.raises(InputError, match="1 images lack neg_category_ids"):
        score(truth, results)
    assert "APr" not in score(truth, results, protocol="coco").summary


def test_difficult_voc_objects_are_neither_required_nor_punished(tmp_path):
    objects = [("cat", 1, 1, 40, 40), ("cat", 51, 1, 90, 40, "<difficult>1</difficult>")]
    write(tmp_path / "voc/Annotations/007.xml", voc_xml(objects))
    easy = {"image_id": "007", "category_id": 1, "bbox": [0, 0, 40, 40], "score": 0.5}
    hard = {"image_id": 7, "category_id": 1, "bbox": [50, 0, 40, 40], "score": 0.9}
    for results in ([easy], [easy, hard, hard]):
        evaluation = evaluate(tmp_path / "voc", write(tmp_path / "r.json", results), verify=True)
        assert evaluation.summary["AP"] == 100
        assert evaluation.verification.agrees


def test_a_run_knows_its_own_data(tiny_run, scenes):
    stored = read(tiny_run / "evaluation.json")
    assert evaluate(None, tiny_run).to_json() == stored
    assert evaluate(scenes, tiny_run).to_json() == stored
    assert evaluate(scenes, tiny_run / "results.json").to_json() == stored


def test_a_run_is_not_scored_on_other_images_that_share_its_ids(tiny_run, scenes, tmp_path):
    other = read(scenes / "annotations/instances_val.json")
    other["images"][0]["file_name"] = "another.jpg"
    with pytest.raises(InputError, match="predict"):
        evaluate(write(tmp_path / "test.json", other), tiny_run)


def test_results_without_data_or_from_an_unfinished_run(tiny_run, tmp_path):
    with pytest.raises(InputError, match="Name the dataset"):
        evaluate(None, shutil.copy(tiny_run / "results.json", tmp_path))
    shutil.copytree(tiny_run, tmp_path / "run", ignore=shutil.ignore_patterns("results.json"))
    with pytest.raises(InputError, match="has not finished"):
        evaluate(None, tmp_path / "run")


@pytest.mark.parametrize("extra", [{}, {"note": "},{"}, {"parts": [{"a": 1}, {"b": 2}]}])
def test_reading_in_pieces_changes_nothing(score, monkeypatch, extra):
    truth, results = awkward_case(0)
    whole = score(truth, results)
    monkeypatch.setattr("gamblerlab.data.results.coco._PIECE_BYTES", 300)
    results = results[:40] + [each | extra for each in results[40:]]
    assert score(truth, results).matches.row.tolist() == whole.matches.row.tolist()
    del results[99]["score"]
    with pytest.raises(InputError, match=r"\$\[99\]"):
        score(truth, results)


def test_file_numbers_in_place_of_image_ids_are_refused(tmp_path):
    """Files are numbered 1 to 30, and ids follow their order as text: 1, 10, 11 and so on."""
    numbers = sorted(range(1, 31), key=str)
    truth = coco([(at, 1, (3 * at, 5, 4, 40)) for at in range(1, 31)], range(1, 31))
    for image, number in zip(truth["images"], numbers, strict=True):
        image["file_name"] = f"{number}.jpg"
    labels, right = write(tmp_path / "t.json", truth), perfect(truth)
    assert evaluate(labels, write(tmp_path / "r.json", right)).summary["AP"] == pytest.approx(100)
    wrong = [each | {"image_id": number} for each, number in zip(right, numbers, strict=True)]
    with pytest.raises(InputError, match=r"numbers in the file names.*corrected, 30 would"):
        evaluate(labels, write(tmp_path / "r.json", wrong))
