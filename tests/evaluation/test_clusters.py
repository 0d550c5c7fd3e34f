import numpy as np
import pytest

from gamblerlab import InputError, compare, evaluate, load_dataset
from gamblerlab.data.sequences import readings
from gamblerlab.evaluation.influence import influence
from gamblerlab.evaluation.precision import AveragePrecision
from support import detector, scattered, write

SCENES = scattered(0, images=60)
SIDES = detector(SCENES, 1), detector(SCENES, 2, error=0.06)


def filmed(frames, name, **fields):
    """Each scene repeated, with the same detections: no more evidence than before."""

    def repeated(records, key):
        return [each | {key: frames * each[key] + at} for each in records for at in range(frames)]

    images = repeated(SCENES["images"], "id")
    for each in images:
        place = divmod(each["id"], frames)
        each |= {"file_name": name(*place)} | {key: make(*place) for key, make in fields.items()}
    truth = SCENES | {"images": images, "annotations": repeated(SCENES["annotations"], "image_id")}
    return truth, *(repeated(side, "image_id") for side in SIDES)


def width(result):
    return result.headline["high"] - result.headline["low"]


@pytest.fixture(scope="module")
def honest_width():
    result = compare(SCENES, *SIDES)
    assert result.basis.unit == "images"
    assert result.summary.equals(compare(SCENES, *SIDES, cluster_by="none").summary)
    return width(result)


def scrambled(scene, frame):
    return "".join(np.random.default_rng([scene, frame]).choice(list("abcdefgh"), 12)) + ".jpg"


@pytest.mark.parametrize(
    ("name", "fields", "unit"),
    [
        (lambda scene, frame: f"clip{scene}_{frame}.jpg", {}, "videos"),
        (lambda scene, frame: f"t{frame}-cam{scene}.jpg", {}, "videos"),
        (lambda scene, frame: f"seq{scene}/img1/{frame:06}.jpg", {}, "videos"),
        (lambda scene, frame: f"{scene}_png.rf.{frame}f3a.jpg", {}, "twins"),
        (scrambled, {"video_id": lambda scene, frame: scene}, "videos"),
        (lambda scene, frame: f"{6 * scene + frame}.jpg", {}, "blocks"),
        (scrambled, {}, "blocks"),
    ],
)
def test_repeating_each_scene_does_not_narrow_the_interval(honest_width, name, fields, unit):
    result = compare(*filmed(6, name, **fields))
    assert result.basis.unit == unit
    assert width(result) == pytest.approx(honest_width, rel=0.3 if unit == "blocks" else 0.1)


def test_clusters_by_field_pattern_table_or_none(honest_width, tmp_path):
    case = filmed(
        6, lambda scene, frame: f"s{scene}x{frame}.jpg", place=lambda scene, frame: f"p{scene}"
    )
    rows = [f"{each['file_name']};{each['place']}" for each in case[0]["images"]]
    table = write(tmp_path / "clusters.csv", "\n".join(["File name;Scene", *rows, ";"]))
    for how in ("place", r"s(\d+)x", table, "video"):
        assert width(compare(*case, cluster_by=how)) == pytest.approx(honest_width, rel=0.1)
    assert width(compare(*case, cluster_by="none")) == pytest.approx(
        honest_width / 6**0.5, rel=0.15
    )
    for how, message in (
        ("plaec", "no cluster for 360 of 360"),
        ("s", "one cluster"),
        ("(", "pattern"),
    ):
        with pytest.raises(InputError, match=message):
            compare(*case, cluster_by=how)


def test_few_clusters_get_their_own_degrees_of_freedom():
    """A class's AP here is a mean over images, so its interval is Student's over the clusters."""
    truth = scattered(1, images=400, classes=1)
    results = detector(truth, 0, error=0, missed=0.3, false=0)
    clusters = {each["id"]: each["id"] % 4 for each in truth["images"]}
    low, high = evaluate(truth, results, resamples=4000, cluster_by=clusters).intervals["AP"]
    found, held = (
        np.bincount([each["image_id"] % 4 for each in own])
        for own in (results, truth["annotations"])
    )
    assert (high - low) / 2 == pytest.approx(
        3.182 * np.std(100 * found / held, ddof=1) / 2, rel=0.15
    )


def test_frames_are_ordered_by_their_numbers():
    names = ["b-10_jpg.rf.aa.jpg", "b-9_jpg.rf.zz.jpg", "a-2.jpg", "b-9_jpg.rf.bb.jpg"]
    truth = scattered(0, images=4)
    for each, name in zip(truth["images"], names, strict=True):
        each["file_name"] = name
    first = readings(load_dataset(truth))[0]
    assert [each.tolist() for each in (first.order, first.video, first.source)] == [
        [2, 1, 3, 0],
        [0, 0, 1, 0],
        [0, 1, 2, 1],
    ]


def test_influence_follows_what_doubling_an_image_does_to_ap():
    table = evaluate(SCENES, detector(SCENES, 3, error=0.1)).matches
    doubled = AveragePrecision(table)(1 + np.eye(60, dtype=np.int32))[0]
    assert np.corrcoef(doubled, influence(table)[0])[0, 1] > 0.9


def test_real_numbered_images_are_independent(real):
    files = [real / f"voc/test2007{name}.json.gz" for name in ("", "_yolov3", "_yolov2")]
    result = compare(*files, resamples=100)
    assert result.basis.unit == "images"
    assert "no detections in 158 images" in result.notes[0]
