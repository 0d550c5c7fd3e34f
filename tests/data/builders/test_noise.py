import numpy as np
import pandas as pd
import pytest

from gamblerlab import InputError, make_noisy_dataset
from support import coco, read, write

SHARES = np.array([0.7, 0.2, 0.1])


@pytest.fixture
def source(tmp_path):
    labels = np.repeat([5, 0, 9], (4000 * SHARES).round().astype(int)).tolist()
    boxes = [(at % 50, label, (2 + at % 60, 20, 30, 40)) for at, label in enumerate(labels)]
    document = coco(boxes, range(50), {9: "c", 5: "=1+1", 7: "unused", 0: "b"})
    for each in document["annotations"][::40]:
        each["iscrowd"] = 1
    for each in document["annotations"][::3]:
        each["area"] = 777.0  # a mask's
    return write(tmp_path / "source.json", document)


def differences(source, out):
    """Each changed or dropped annotation, before and after, by id."""
    after = {each["id"]: each for each in read(out)["annotations"]}
    pairs = ((each, after.get(each["id"])) for each in read(source)["annotations"])
    return {old["id"]: (old, new) for old, new in pairs if old != new}


@pytest.mark.parametrize(
    ("kind", "changed", "shares"),
    [("frequency", 1 - (SHARES**2).sum(), SHARES), ("uniform", 2 / 3, [1 / 3] * 3)],
)
def test_labels_follow_their_distribution_and_may_draw_themselves(
    source, tmp_path, kind, changed, shares
):
    noise = make_noisy_dataset(source, tmp_path / "a.json", rate=1, kind=kind)
    labels = [
        each["category_id"]
        for each in read(tmp_path / "a.json")["annotations"]
        if not each["iscrowd"]
    ]
    assert np.bincount(labels)[[5, 0, 9, 7]] / 3900 == pytest.approx([*shares, 0], abs=0.03)
    assert (noise.rate, noise.eligible, noise.drawn) == (100, 3900, 3900)
    assert noise.share == pytest.approx(100 * changed, abs=3)


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("frequency", {"category_id"}),
        ("uniform", {"category_id"}),
        ("jitter", {"bbox", "area"}),
        ("drop", set()),
    ],
)
def test_changes_are_nested_listed_and_confined(source, tmp_path, kind, fields):
    previous = {}
    for rate in (0, 0.1, 0.5):
        out = tmp_path / f"{rate}.json"
        noise = make_noisy_dataset(source, out, rate=rate, kind=kind, seed=3)
        changed = differences(source, out)
        assert noise.drawn / 3900 == pytest.approx(rate, abs=0.03)
        assert (noise.changed, bool(changed)) == (len(changed), rate > 0)
        assert pd.read_csv(tmp_path / f"{rate}.changes.csv")["annotation_id"].tolist() == list(
            changed
        )
        assert previous.items() <= changed.items()
        previous = changed
    assert not any(old["iscrowd"] for old, _ in changed.values())
    assert {
        key for old, new in changed.values() for key in new or () if old[key] != new[key]
    } == fields


def test_the_table_says_what_became_of_each_label(source, tmp_path):
    noise = make_noisy_dataset(source, tmp_path / "a.json", rate=0.3)
    expected = [
        [old["category_id"], new["category_id"]]
        for old, new in differences(source, tmp_path / "a.json").values()
    ]
    assert noise.changes[["category_id", "new_category_id"]].to_numpy().tolist() == expected
    assert set(pd.read_csv(tmp_path / "a.changes.csv")["name"]) == {"'=1+1", "b", "c"}


def test_jitter_is_bounded_stays_in_the_image_and_leaves_a_masks_area(source, tmp_path):
    make_noisy_dataset(source, tmp_path / "a.json", rate=1, kind="jitter", jitter=0.3)
    moves = []
    for old, new in differences(source, tmp_path / "a.json").values():
        (x, y, width, height), left = new["bbox"], old["bbox"][0]
        assert 0 <= x < x + width <= 100.001
        assert new["area"] == pytest.approx(777 if old["area"] == 777 else width * height)
        moves.append(
            [(x - left) / 30, (x + width - left - 30) / 30, (y - 20) / 40, (y + height - 60) / 40]
        )
    assert np.abs(moves).max(axis=0) == pytest.approx([0.3] * 4, abs=0.002)


@pytest.mark.parametrize("rate", [-0.1, 20, float("nan")])
def test_a_rate_is_a_probability(source, tmp_path, rate):
    with pytest.raises(InputError, match="from 0 to 1"):
        make_noisy_dataset(source, tmp_path / "a.json", rate=rate)
