from collections import Counter
from itertools import product

import numpy as np
import pandas as pd
import pytest

from gamblerlab import InputError, make_long_tail, make_subset
from gamblerlab.data.builders.long_tail import images_to_remove
from support import coco, read, write


def from_counts(path, counts):
    """A dataset with `counts[image][class]` boxes."""
    counts = np.asarray(counts)
    boxes = [
        (int(i), int(k), (5, 5, 9, 9)) for i, k in np.argwhere(counts) for _ in range(counts[i, k])
    ]
    names = {k: f"class {k}" for k in range(counts.shape[1])}
    return write(path, coco(boxes, range(len(counts)), names))


def images_of(path):
    return {image["id"] for image in read(path)["images"]}


@pytest.mark.parametrize("keep_classes", [False, True])
def test_subsets_are_exact_nested_and_name_what_vanished(tmp_path, keep_classes):
    counts = np.random.default_rng(0).random((200, 12)) < 0.5 ** np.arange(12)
    counts[np.arange(12), np.arange(12)] = True
    source, smaller = from_counts(tmp_path / "a.json", counts.astype(int)), set()
    for fraction, size in ((0.05, 10), (0.2, 40), (1, 200)):
        out = tmp_path / f"{fraction}.json"
        result = make_subset(source, out, fraction=fraction, keep_classes=keep_classes, seed=1)
        kept = images_of(out)
        assert len(kept) == result.images_after == size
        assert smaller < kept
        smaller = kept
        assert read(out)["annotations"] == [
            a for a in read(source)["annotations"] if a["image_id"] in kept
        ]
        left = counts[sorted(kept)].sum(axis=0)
        assert result.classes["after"].tolist() == left.tolist()
        assert result.vanished == [f"class {k}" for k in np.flatnonzero(left == 0)]
        assert bool(result.vanished) == (fraction < 1 and not keep_classes)


def test_keeping_every_class_may_take_more_images_and_says_so(tmp_path, caplog):
    source = from_counts(tmp_path / "a.json", [[1, 0, 0], [0, 1, 0], [1, 1, 0], [0, 0, 1]])
    make_subset(source, tmp_path / "b.json", fraction=0.01, keep_classes=True)
    assert images_of(tmp_path / "b.json") == {2, 3}
    assert "took 2 images, not 1" in caplog.text


def test_a_long_tail_worked_by_hand(tmp_path):
    # Image 0 holds half of the rare class, but images 1 and 2 cost the others a smaller share.
    counts = [[2, 0, 3], [1, 2, 0], [1, 2, 0], [0, 36, 3]]
    result = make_long_tail(
        from_counts(tmp_path / "a.json", counts), tmp_path / "b.json", classes=1
    )
    assert images_of(tmp_path / "b.json") == {0, 3}
    assert result.classes["after"].tolist() == [2, 36, 6]
    assert (tmp_path / "b.counts.csv").read_text().splitlines()[:3] == [
        "id,name,before,after,target",
        "0,class 0,4,2,2",
        "1,class 1,40,36,",
    ]
    assert read(tmp_path / "b.json")["info"]["gamblerlab"]["steps"][0]["rare"] == ["class 0"]
    with pytest.raises(InputError, match="3 classes with boxes, so 10 cannot"):
        make_long_tail(tmp_path / "a.json", tmp_path / "c.json")


@pytest.mark.parametrize("seed", range(25))
def test_the_choice_is_the_best_of_all_choices(seed):
    random = np.random.default_rng(seed)
    counts = random.integers(1, 9, (9, 6)) * (
        random.random((9, 6)) < [0.9, 0.3, 0.7, 0.3, 0.5, 0.3]
    )
    counts[0] += counts.sum(axis=0) == 0
    rare, others, totals = np.array([3, 1, 5]), [0, 2, 4], counts.sum(axis=0)
    target = (totals[rare] + 1) // 2

    def merit(remove):
        lost = np.asarray(remove) @ counts
        left = (totals - lost)[rare]
        return bool((left == 0).any()), abs(left - target).sum(), (lost / totals)[others].sum()

    image, category = np.nonzero(counts)
    ours = merit(images_to_remove((image, category, counts[image, category]), 9, rare, target))
    assert ours == pytest.approx(min(map(merit, product((0, 1), repeat=9))), rel=1e-4)


def test_coco_lt_on_the_real_counts(real):
    table = pd.read_csv(real / "coco-train2017/instances_per_image.csv.gz")
    image, category = (pd.factorize(table[name])[0] for name in ("image_id", "category_id"))
    count = table["instances"].to_numpy()
    totals = np.bincount(category, count).astype(int)
    rare = np.argsort(totals)[:10]
    target = (totals[rare] + 1) // 2
    remove = images_to_remove((image, category, count), image.max() + 1, rare, target)
    lost = np.bincount(category, count * remove[image])
    assert (totals - lost)[rare].tolist() == target.tolist()
    assert np.delete(lost, rare).sum() == pytest.approx(9961, rel=0.01)
    assert np.delete(lost / totals, rare).max() == pytest.approx(0.2, abs=0.01)


def test_a_real_long_tailed_dataset(real, tmp_path):
    result = make_long_tail(real / "taco/annotations.json.gz", tmp_path / "a.json")
    counts = Counter(each["category_id"] for each in read(tmp_path / "a.json")["annotations"])
    assert result.classes["after"].tolist() == [counts[id_] for id_ in result.classes["id"]]
    assert result.classes["target"].count() == 10
    assert not result.vanished
