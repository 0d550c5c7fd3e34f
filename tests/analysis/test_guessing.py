import numpy as np
import pytest
from pycocotools import mask

from gamblerlab import InputError, guesses
from gamblerlab.plots import difficulty as plots
from support import awkward_case, coco, perfect, voc_xml, write

HERE, THERE = (5, 5, 30, 30), (60, 40, 30, 30)


def ranked(image, *pairs):
    return [
        {"image_id": image, "category_id": category, "bbox": box, "score": 1 - at / 10}
        for at, (category, box) in reversed(list(enumerate(pairs)))
    ]


def test_curves_and_the_upper_bound_worked_by_hand(tmp_path):
    truth = write(
        tmp_path / "t.json",
        coco([(1, 1, HERE), (1, 2, THERE), (2, 1, HERE), (2, 1, THERE)], (1, 2)),
    )
    one = write(
        tmp_path / "one.json", ranked(1, (1, THERE), (1, HERE)) + ranked(2, (2, HERE), (1, THERE))
    )
    other = write(tmp_path / "other.json", ranked(1, (2, THERE)))
    result = guesses(truth, [one, other], max_guesses=2)
    assert result.pairs == 3
    assert result.curves["guesses"].tolist() == [1, 2, 1, 2, 2, 4]
    assert (result.curves["classification"] * 0.03).tolist() == pytest.approx([1, 2, 1, 1, 2, 3])
    assert (result.curves["localization"] * 0.03).tolist() == pytest.approx([0, 2, 1, 1, 1, 3])
    bound = plots.guess_curves(result.curves).axes[1].lines[2]
    assert bound.get_xydata() == pytest.approx(np.array([[2, 100 / 3], [4, 100]]))


@pytest.mark.parametrize("seed", range(5))
def test_against_the_definition_in_plain_loops(tmp_path, seed):
    truth, results = awkward_case(seed)
    objects = [each for each in truth["annotations"] if not each["iscrowd"]]
    pairs = {(each["image_id"], each["category_id"]) for each in objects}
    curves = guesses(write(tmp_path / "t.json", truth), write(tmp_path / "r.json", results)).curves
    for row in curves.itertuples():
        right = []
        for image, category in pairs:
            top = sorted((r for r in results if r["image_id"] == image), key=lambda r: -r["score"])
            named = [r["bbox"] for r in top[: row.guesses] if r["category_id"] == category]
            own = [
                o["bbox"] for o in objects if (o["image_id"], o["category_id"]) == (image, category)
            ]
            right.append(
                (bool(named), bool(named) and mask.iou(named, own, [0] * len(own)).max() >= 0.5)
            )
        assert [row.classification, row.localization] == pytest.approx(100 * np.mean(right, axis=0))


def test_the_crossing_point(tmp_path):
    # The three classes have CPL 0, 100/3 and 100. One method finds the first, the other the rest.
    places = {3: [HERE, THERE, (5, 45, 30, 30)], 1: [HERE, HERE, THERE], 2: [HERE] * 3}
    boxes = [(10 * k + at, k, box) for k, own in places.items() for at, box in enumerate(own)]
    truth = coco(boxes, [image for image, *_ in boxes], {1: "a", 2: "b", 3: "c"})
    files = [
        write(tmp_path / f"{name}.json", each)
        for name, each in (
            ("t", truth),
            ("small", perfect(truth)[:3]),
            ("large", perfect(truth)[3:]),
        )
    ]
    result = guesses(files[0], files[1:])
    assert result.classes["cumulative"].tolist() == pytest.approx(
        [100, 50, 100 / 3, 0, 50, 200 / 3]
    )
    assert result.crossings.to_numpy().tolist() == [["small", "large", 100, 2]]
    assert (
        plots.cumulative_accuracy(result.classes, result.crossings).lines[-1].get_xdata()[0] == 100
    )


class TestIlsvrc:
    @pytest.fixture
    def score(self, tmp_path):
        for number, synset in ((2, "n01000000"), (1, "n09000000"), (3, "n09000000")):
            write(
                tmp_path / f"val/ILSVRC2012_val_{number:08}.xml",
                voc_xml([(synset, 11, 11, 50, 50)]),
            )
        labels = write(
            tmp_path / "map.txt", "n09000000 1 fox\nn05000000 2 absent\nn01000000 3 cat\n"
        )

        def score(text, **options):
            curves = guesses(
                tmp_path / "val", write(tmp_path / "s.txt", text), **{"labels": labels} | options
            ).curves
            return (
                (curves[["classification", "localization"]][:2] * 0.03).round(6).to_numpy().tolist()
            )

        return score

    def test_located_guesses(self, score, tmp_path):
        text = "\ufeff2 11 11 50 50 1 11 11 50 50\r\n3 60 60 70 70\r\n\r\n"
        assert score(text) == [[1, 0], [2, 1]]
        assert score(text, exclude=write(tmp_path / "black.txt", "2\n3\n")) == [[0, 0], [3, 3]]
        assert score("1 11 11 50 50\n1 11 11 50 50\nn09000000 1 1 5 5") == [[2, 1], [2, 1]]

    def test_bare_labels(self, score):
        (first, located), (second, _) = score("1 3 2 2 1\n1 3 2 2 2\n2 2 3 3 1\n")
        assert (first, second, np.isnan(located)) == (1, 2, True)

    def test_mistakes(self, score):
        with pytest.raises(InputError, match="--labels"):
            score("1\n1\n1\n", labels=None)
        with pytest.raises(InputError, match="has 2 lines"):
            score("1\n1\n")
        with pytest.raises(InputError, match="Found 1: line 2"):
            score("1 1 1 9 9\n1 1 1 9 9 3 1\n1 1 1 9 9\n")
