"""The parts of AP, and precision-recall curves, against plain implementations."""

from dataclasses import replace

import numpy as np
import pytest

from gamblerlab.data.load import load_dataset
from gamblerlab.evaluation.causes import Diagnosis
from gamblerlab.evaluation.curves import PrecisionCurves
from gamblerlab.evaluation.inputs import load_benchmark
from gamblerlab.evaluation.parts import Parts, choose_target
from gamblerlab.evaluation.precision import AveragePrecision, once_each
from oracles import run_lvis, run_pycocotools
from plain_tide import plain_parts
from shapes import HEIGHT, WIDTH, masked_case
from support import awkward_case


def matched(truth, results, **options):
    benchmark = load_benchmark(load_dataset(truth), {"results": results}, as_is=True, **options)
    return benchmark.match(benchmark.results[0])


def parts_of(table, metric="AP", **changes):
    target = replace(choose_target(table.truth, table.protocol, metric), **changes)
    return Parts(Diagnosis(table), target)


@pytest.mark.parametrize("rules", ["coco", "lvis", "coco masks", "lvis masks"])
@pytest.mark.parametrize("seed", range(6))
def test_parts_equal_a_plain_implementations(tmp_path, seed, rules):
    lvis, masks = "lvis" in rules, (HEIGHT, WIDTH) if "masks" in rules else None
    truth, results = (masked_case if masks else awkward_case)(seed, lvis=lvis)
    results = results[: 35 if seed % 2 else None]  # so that some objects are missed
    results.sort(key=lambda each: each["image_id"])  # lvis numbers them image by image
    iou_type, threshold = "segm" if masks else "bbox", (0, 0, 3, 5, 0, 8)[seed]
    if lvis:
        scorer = run_lvis(truth, results, tmp_path, iou_type=iou_type)
    else:
        scorer = run_pycocotools(truth, results, iou_type)
    table = matched(truth, results, iou_type=iou_type)
    for area in range(4):
        theirs = plain_parts(truth, results, scorer, threshold, area, masks)
        ours = parts_of(table, thresholds=[threshold], area=area)(once_each(table))[:, 0]
        mean = np.mean(list(theirs.values()), axis=0) if theirs else np.full(13, np.nan)
        assert ours[13 * area : 13 * (area + 1)] == pytest.approx(mean, abs=1e-9, nan_ok=True)
        classes = ours[-7 * len(table.truth.names) :].reshape(-1, 7)
        for id_, own in zip(table.truth.category_ids, classes, strict=True):
            expected = theirs.get(id_, np.full(7, np.nan))[:7]
            assert own == pytest.approx(expected, abs=1e-9, nan_ok=True)


@pytest.mark.parametrize("protocol", ["coco", "lvis", "lvis-fixed", "voc07", "voc"])
@pytest.mark.parametrize("seed", range(10))
def test_parts_sum_to_the_gap_in_every_scope_class_and_resample(seed, protocol):
    truth, results = awkward_case(seed, lvis="lvis" in protocol)
    table = matched(truth, results, protocol=protocol, max_detections=4 if seed % 3 == 0 else None)
    counts = np.random.default_rng(seed).poisson(1, (7, 9)).astype(np.int32)
    parts, precision = parts_of(table), AveragePrecision(table)
    values = parts(counts)
    scores = np.flatnonzero(["score" in figure.kind for figure in parts.figures])
    lost = np.array([values[row + 1 : row + 7].sum(axis=0) for row in scores])
    assert lost == pytest.approx(100 - values[scores], abs=1e-9, nan_ok=True)
    official = precision(counts)[[each.name not in ("AP50", "AP75") for each in precision.figures]]
    assert values[scores] == pytest.approx(official, abs=1e-9, nan_ok=True)


@pytest.mark.parametrize("seed", range(6))
def test_reweighting_equals_really_repeating_the_images(seed):
    truth, results = awkward_case(seed, lvis=seed % 2 == 1)
    counts = np.random.default_rng(seed).multinomial(7, [1 / 7] * 7)
    times = {image["id"]: count for image, count in zip(truth["images"], counts, strict=True)}

    def copies(records, key):
        return [r | {key: 10 * r[key] + copy} for r in records for copy in range(times[r[key]])]

    images, annotations = copies(truth["images"], "id"), copies(truth["annotations"], "image_id")
    repeated = truth | {"images": images, "annotations": annotations}
    table = matched(repeated, copies(results, "image_id"))
    ours = parts_of(matched(truth, results))(counts[:, None])
    assert ours == pytest.approx(parts_of(table)(once_each(table)), abs=1e-9, nan_ok=True)


@pytest.mark.parametrize("seed", range(6))
def test_curves_equal_pycocotools_precision_array(seed):
    truth, results = awkward_case(seed)
    table, theirs = matched(truth, results), run_pycocotools(truth, results).eval["precision"]
    theirs = np.where(theirs < 0, np.nan, 100 * theirs)[..., -1]
    for threshold, area in np.ndindex(10, 4):
        ours = PrecisionCurves(table, threshold, area).by_class(once_each(table))[..., 0]
        np.testing.assert_allclose(ours.T, theirs[threshold, ..., area], atol=1e-9)
