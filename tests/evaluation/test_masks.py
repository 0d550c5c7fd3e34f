"""Mask AP against the official scorers'."""

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from gamblerlab import evaluate
from gamblerlab.data.load import load_dataset
from gamblerlab.data.masks import pack_masks
from gamblerlab.errors import InputError
from gamblerlab.evaluation.verification import verify_scores
from oracles import lvis_scores, pycocotools_scores
from shapes import masked_case
from support import write


def score_masks(data, results):
    return evaluate(data, results, iou_type="segm", as_is=True)


@pytest.mark.parametrize("lvis", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_mask_ap_equals_the_official_scorers(tmp_path, seed, lvis):
    truth, results = masked_case(seed, lvis=lvis)
    if seed % 3 == 0:  # detections are then sized by their masks
        results = [{key: each[key] for key in each if key != "bbox"} for each in results]
    ours = score_masks(truth if seed % 2 else write(tmp_path / "t.json", truth), results)
    if lvis:
        theirs, _ = lvis_scores(truth, results, tmp_path, iou_type="segm")
    else:
        theirs, _ = pycocotools_scores(truth, results, "segm")
    assert ours.summary["AP"] > 0
    assert ours.summary == pytest.approx(theirs, abs=1e-6)
    if seed == 0:
        assert verify_scores(ours).agrees


def test_the_coco_apis_own_example(real):
    ours = evaluate(real / "cocoapi/truth.json", real / "cocoapi/masks.json")
    assert list(ours.summary.values())[:3] == pytest.approx([31.9545, 56.2288, 29.8927], abs=5e-5)


def test_boxes_and_areas_are_those_of_the_pixels():
    random = np.random.default_rng(0)
    pixels = random.random((5, 7, 300)) < np.linspace(0, 1, 300) ** 3
    rles = coco_mask.encode(np.asfortranarray(pixels, np.uint8))
    masks = pack_masks(rles, np.tile([7, 5], (300, 1)), "masks")
    assert masks.area.tolist() == pixels.sum(axis=(0, 1)).tolist()
    for box, own in zip(masks.boxes.tolist(), pixels.transpose(2, 0, 1), strict=True):
        y, x = own.nonzero()
        assert box == ([x.min(), y.min(), x.max() + 1, y.max() + 1] if len(x) else [0] * 4)


def test_masks_follow_their_boxes_through_a_selection_whatever_their_ids():
    truth, _ = masked_case(0)
    whole = load_dataset(truth)
    for each in truth["annotations"]:
        each["id"] = 7
    keep = np.arange(len(whole.image_ids)) % 2 == 1
    expected = load_dataset(masked_case(0)[0]).masks.area[keep[whole.objects.image]]
    assert load_dataset(truth).select(keep).masks.area.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        ({"size": [64, 64], "counts": [4096]}, "64 x 64 pixels, but its image is 170 x 150"),
        ({"size": [150, 170], "counts": [5, 5]}, "do not add up"),
        ({"size": [150, 170], "counts": [-5, 25505]}, "mask 3"),
        ({"size": [150, 170], "counts": "not runs"}, "do not add up"),
        ({"size": [150, 170]}, "no 'counts'"),
        ([[0, 0, 5, 5, 1e9, 5]], "far outside"),
        ([[0, 0, 5, 5, np.nan, 5]], "NaN"),
        ([0, 0, 5, 5, 9, 5], "mask 3"),
        (None, r"\[3\].segmentation"),
    ],
)
def test_a_bad_mask_is_refused(mask, cause):
    truth, results = masked_case(0)
    results[3]["segmentation"] = mask
    with pytest.raises(InputError, match=cause):
        score_masks(truth, results)


def test_true_boxes_without_masks_are_refused():
    truth, results = masked_case(0)
    truth["annotations"][2]["segmentation"] = []
    with pytest.raises(InputError, match="1 of 42 true boxes have no mask"):
        score_masks(truth, results)
