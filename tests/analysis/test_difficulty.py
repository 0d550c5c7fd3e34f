import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pycocotools import mask

from gamblerlab import InputError, correlate, difficulty, load_dataset
from gamblerlab.analysis import properties
from gamblerlab.data import proposals
from gamblerlab.plots.difficulty import distributions
from support import coco, perfect, read, write


@pytest.fixture
def labels(tmp_path):
    """In the unit square, the first and third cats coincide, and the second is half of them."""
    cats = [
        (1, 1, (0, 0, 50, 40)),
        (1, 1, (25, 0, 25, 40)),
        (2, 1, (0, 0, 100, 80)),
        (2, 1, (100, 80, 20, 16)),
    ]
    document = coco(
        [*cats, (1, 2, (0, 0, 10, 8)), (3, 2, (50, 50, 10, 8)), (3, 1, (0, 0, 99, 79))],
        (1, 2, 3, 4),
    )
    document["images"][1] |= {"width": 200, "height": 160}
    document["annotations"][-1]["iscrowd"] = 1
    return write(tmp_path / "a.json", document)


def test_the_measures_worked_by_hand(labels):
    [result] = difficulty(labels)
    columns = ["instances_per_image", "cpl", "scale", "neighbours"]
    assert result.classes[columns].to_numpy() == pytest.approx(
        np.array([[2, 100 * 3 / 6, (25 + 12.5 + 25 + 1) / 4, 2 / 4], [1, 0, 1, 0]])
    )
    assert result.mean["cpl"] == 25
    assert np.isnan(result.mean["clutter"])
    assert "Clutter is left out" in result.notes[0]


@pytest.fixture
def boxes(tmp_path):
    miss = {"bbox": [80, 60, 10, 10]}
    ranked = [{"image_id": 1, "score": 0.1, "bbox": [0, 0, 50, 40]}]
    ranked += [{"image_id": 1, "score": 0.5, "category_id": 77} | miss] * 2
    ranked += [{"image_id": 2} | miss] * 4 + [{"image_id": 2, "bbox": [100, 80, 20, 32]}]
    ranked += [{"image_id": 3} | miss] * 1000 + [{"image_id": 3, "bbox": [50, 50, 10, 8]}] * 9
    return write(tmp_path / "boxes.json", ranked)


def test_clutter_worked_by_hand(labels, boxes):
    [result] = difficulty(labels, proposals=boxes)
    assert result.classes["clutter"].tolist() == pytest.approx(np.log2([(3 + 5) / 2, 1001]))
    assert "boxes.json" in result.proposals
    found = write(labels.with_name("found.json"), perfect(read(labels)))
    related = correlate(labels, found, found, proposals=boxes, resamples=20).classes
    assert related[["cpl", "neighbours", "clutter"]].equals(
        result.classes[["cpl", "neighbours", "clutter"]]
    )


@pytest.mark.parametrize("by", ["clutter", "cpl"])
def test_the_hardest_classes_as_a_dataset(labels, boxes, tmp_path, by):
    [result] = difficulty(labels, proposals=boxes, top=1, by=by)
    result.write_subset(tmp_path / "hard.json")
    subset = load_dataset(tmp_path / "hard.json")
    assert (subset.names, subset.image_ids, len(subset.objects)) == (["dog"], [1, 3], 2)
    assert difficulty(tmp_path / "hard.json")[0].mean["scale"] == result.mean["scale"]
    with pytest.raises(InputError, match="needs the images"):
        difficulty(labels, top=1)


def test_cpl_exactly_and_by_sampling(monkeypatch):
    random = np.random.default_rng(0)
    xywh = random.random((900, 4)) * [0.2, 0.2, 0.8, 0.8]
    expected = 100 * ((mask.iou(xywh, xywh, [0] * 900) >= 0.5).sum() - 900) / (900 * 899)
    corners = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])
    assert properties.chance_localization(corners, random) == pytest.approx((expected, 0))

    monkeypatch.setattr(properties, "MAX_EXACT", 10)
    monkeypatch.setattr(properties, "SAMPLED_PAIRS", 20_000)
    values, errors = np.array(
        [
            properties.chance_localization(corners, np.random.default_rng(seed))
            for seed in [0, *range(200)]
        ]
    ).T
    assert values[0] == values[1]
    assert values.mean() == pytest.approx(expected, abs=3 * errors[0] / 200**0.5)
    assert values.std() == pytest.approx(errors.mean(), rel=0.15)


def test_searching_finds_plain_objects_at_once_repeats_and_is_cached(tmp_path, monkeypatch):
    noise = np.random.default_rng(0).integers(0, 255, (20, 30, 3), np.uint8)
    for image in (1, 2):
        picture = Image.fromarray(noise[::image]).resize((600, 400))
        picture.paste((255, 0, 0), (120, 90, 420, 330))
        picture.save(tmp_path / f"{image}.jpg")
    objects = [
        (image, *own)
        for image in (1, 2)
        for own in ((1, (120, 90, 300, 240)), (2, (200, 200, 30, 30)))
    ]
    labels = write(tmp_path / "a.json", coco(objects, (1, 2), size=(600, 400)))
    results = []
    for cache in ("one", "other"):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / cache))
        results += difficulty(labels)
    plain, invisible = results[0].classes["clutter"]
    assert (plain < 6, invisible) == (True, np.log2(1001))
    assert "selective search" in results[0].proposals
    one, other = (
        [path.read_bytes() for path in sorted((tmp_path / name).rglob("*.npy"))]
        for name in ("one", "other")
    )
    assert (len(one), one) == (2, other)
    monkeypatch.setattr(proposals, "_search", None)
    assert difficulty(labels)[0].classes.equals(results[0].classes)


def test_distributions_mark_each_datasets_mean(labels):
    classes = difficulty(labels)[0].classes
    both = pd.concat(
        [classes.assign(dataset="$\\frac$"), classes[:1].assign(dataset="_b")], ignore_index=True
    )
    figure = distributions(both)
    figure.savefig(io.BytesIO())
    assert len(figure.axes) == 4
    assert [line.get_xdata()[0] for line in figure.axes[1].lines] == [25, 50]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == [
        "$\\frac$ (mean)",
        "_b (mean)",
    ]


def test_the_published_voc_2012_values(real):
    mean = difficulty(real / "voc/val2012.json.gz")[0].mean
    assert [mean["instances_per_image"], mean["neighbours"]] == pytest.approx(
        [1.690, 0.518], abs=5e-4
    )
    assert [mean["cpl"], mean["scale"]] == pytest.approx([8.74, 24.08], abs=5e-3)
