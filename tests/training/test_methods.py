"""The published criteria, assigner and sampler, against their formulas."""

import math

import msgspec
import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot
from torchvision.ops import box_iou

from gamblerlab import load_dataset, study, train
from gamblerlab.data.locate import find_images
from gamblerlab.detector.anchors import anchor_shapes, decode_boxes, grid_anchors
from gamblerlab.detector.interface import Predictions, per_anchor
from gamblerlab.runs.folder import RunFolder
from gamblerlab.runs.settings import InputSettings, LossSettings
from gamblerlab.training.assigners import Assignment, ATSSAssigner, MaxIoUAssigner, Targets
from gamblerlab.training.distributed import World
from gamblerlab.training.harmonizing import HarmonizedCriterion
from gamblerlab.training.loader import Examples
from gamblerlab.training.method import make_sampler
from gamblerlab.training.quality import QualityFocalCriterion, VarifocalCriterion
from support import TINY, coco, read_lines, write, write_image

GIOU, CLASSES = LossSettings(box="giou", alpha=0.5), 4
GRIDS = [[12, 12], [6, 6], [3, 3], [2, 2], [1, 1]]
ANCHORS = grid_anchors(anchor_shapes(24.0, (1.0, 1.4), (1.0,)), GRIDS)


def some_boxes(count):
    corner = 50 * torch.rand(count, 2)
    boxes = torch.cat([corner, corner + 12 + 40 * torch.rand(count, 2)], dim=1)
    return Targets(boxes, torch.randint(CLASSES, (count,)))


def one_anchor(logits, label, box):
    """An anchor of 10 x 10 pixels that predicts itself."""
    anchors = [torch.tensor([[0.0, 0, 10, 10]])]
    found = Predictions(
        [torch.tensor(logits).view(1, -1, 1, 1)], [torch.zeros(1, 4, 1, 1)], anchors
    )
    return found, Assignment(torch.tensor([[label]]), torch.tensor([[box]]).float())


def test_losses_worked_by_hand():
    case = one_anchor([0.0, 0.0], 0, [0, 0, 10, 8])  # both probabilities are 0.5, and the IoU 0.8
    quality, varifocal, harmonized = (
        each(GIOU) for each in (QualityFocalCriterion, VarifocalCriterion, HarmonizedCriterion)
    )
    assert quality.class_losses(*case).item() == pytest.approx((0.3**2 + 0.5**2) * math.log(2))
    assert varifocal.class_losses(*case).item() == pytest.approx((0.8 + 0.75 / 4) * math.log(2))
    assert (quality.box_weights(*case), quality.box_losses(*case)) == pytest.approx((0.8, 0.2))
    leaning = QualityFocalCriterion(LossSettings(alpha=0.25)).class_losses(*case)
    assert leaning.item() == pytest.approx((0.5 * 0.3**2 + 1.5 * 0.5**2) * math.log(2))
    quality.remember(quality.observe(*case))
    assert quality.normaliser(torch.tensor(100)).item() == pytest.approx(53)
    assert harmonized.class_losses(*case).item() == 0
    harmonized.remember(harmonized.observe(*case))  # two logits in one of 30 bins
    assert harmonized.class_losses(*case).item() == pytest.approx(2 * math.log(2) / (2 * 30))


@pytest.mark.parametrize("kind", [QualityFocalCriterion, VarifocalCriterion, HarmonizedCriterion])
def test_each_loss_equals_its_dense_formula_in_value_and_gradient(kind):
    torch.manual_seed(0)
    logits = [(2 * torch.randn(2, 2 * CLASSES, *grid).double()).requires_grad_() for grid in GRIDS]
    found = Predictions(logits, [torch.randn(2, 8, *grid) / 2 for grid in GRIDS], ANCHORS)
    assignment = MaxIoUAssigner(0.4, 0.3)(ANCHORS, [some_boxes(5), some_boxes(0)])
    x, offsets = (
        torch.cat(list(map(per_anchor, levels, ANCHORS)), dim=1)
        for levels in (logits, found.offsets)
    )
    boxes = [decode_boxes(own, torch.cat(ANCHORS)) for own in offsets]
    iou = torch.stack([box_iou(*pair).diag() for pair in zip(boxes, assignment.boxes, strict=True)])
    hot, valid = (
        one_hot(assignment.labels + 2, CLASSES + 2)[..., 2:].double(),
        assignment.labels != -2,
    )
    assert (~valid).any()
    p, target = x.sigmoid(), hot if kind is HarmonizedCriterion else hot * iou[..., None]
    criterion = kind(GIOU)
    if kind is QualityFocalCriterion:
        weight = (p - target) ** 2
    elif kind is VarifocalCriterion:
        weight = torch.where(target > 0, target, 0.75 * p**2)
    else:
        bins = (30 * (p - target).abs()).long()
        weight = hot.sum() / (30 * torch.bincount(bins[valid].flatten())[bins])
        criterion.remember(criterion.observe(found, assignment))
    dense = (weight * binary_cross_entropy_with_logits(x, target, reduction="none")).sum(2) * valid
    ours, bets = criterion.class_losses(found, assignment), torch.rand(dense.shape)
    torch.testing.assert_close(ours, dense, rtol=1e-4, atol=1e-6)
    gradients = [torch.autograd.grad((bets * each).sum(), logits) for each in (ours, dense)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-6)


def test_atss_by_hand():
    # IoUs of 1, 1/3, 0 and 0 have a mean of 1/3 and a deviation of 0.47.
    anchors = [torch.tensor([[0.0, 0, 10, 10], [5, 0, 15, 10], [10, 0, 20, 10], [15, 0, 25, 10]])]
    found = ATSSAssigner(1)(anchors, [Targets(anchors[0][:1], torch.tensor([3])), some_boxes(0)])
    assert found.labels.tolist() == [[3, -1, -1, -1], [-1] * 4]


@pytest.mark.parametrize("seed", range(3))
def test_atss_equals_its_algorithm(seed):
    torch.manual_seed(seed)
    target, claims = some_boxes(6), {}
    flat = torch.cat(ANCHORS)
    centres = ((flat[:, :2] + flat[:, 2:]) / 2).round().tolist()
    levels = torch.arange(len(flat)).split(list(map(len, ANCHORS)))
    for box, category in zip(target.boxes, target.classes.tolist(), strict=True):
        middle, iou = ((box[:2] + box[2:]) / 2).tolist(), box_iou(box[None], flat)[0]
        distance = [math.dist(each, middle) for each in centres]
        near = [at for own in levels for at in sorted(own.tolist(), key=distance.__getitem__)[:18]]
        for at in near:
            inside = box[0] < centres[at][0] < box[2] and box[1] < centres[at][1] < box[3]
            if inside and iou[at] >= iou[near].mean() + iou[near].std():
                claims[at] = max(claims.get(at, (0, 0)), (float(iou[at]), category))
    labels = ATSSAssigner(2)(ANCHORS, [target]).labels[0]
    assert len(claims) > 10
    assert labels.tolist() == [claims.get(at, (0, -1))[1] for at in range(len(flat))]


def test_repeat_factors_and_dropping_empty_images():
    # Class 1 is in 8 of 10 images and class 2 in one, so that one comes sqrt(0.625 / 0.1) times.
    boxes = [(image, 1, (1, 1, 9, 9)) for image in range(8)] + [(0, 2, (1, 1, 9, 9))] * 3
    dataset, random = load_dataset(coco(boxes, range(10))), np.random.default_rng(0)
    settings = InputSettings(sampler="repeat-factor", repeat_threshold=0.625, drop_empty=True)
    sampler = make_sampler(settings, dataset, {})
    times = np.mean([np.bincount(sampler(random), minlength=10) for _ in range(1000)], axis=0)
    assert times == pytest.approx([2.5, *[1] * 7, 0, 0], abs=0.05)


def test_the_shorter_side_is_drawn_and_the_boxes_follow(tmp_path):
    write_image(tmp_path / "1.jpg", (200, 100))
    dataset = load_dataset(
        write(tmp_path / "a.json", coco([(1, 1, (50, 25, 100, 50))], size=(200, 100)))
    )
    settings = InputSettings(short_side=160, min_short_side=96)
    examples = Examples(find_images(dataset), settings, dataset)
    batch = examples[[(0, (seed,)) for seed in range(30)], World()]
    assert set(batch.sizes) == {(192, 96), (256, 128), (320, 160)}
    assert batch.boxes.tolist() == [[w / 4, h / 4, 0.75 * w, 0.75 * h] for w, h in batch.sizes]
    assert examples[[(0, None)], World()].sizes == [(320, 160)]
    with pytest.raises(ValueError, match="no crop"):
        msgspec.structs.replace(settings, crop=64).__post_init__()


@pytest.mark.parametrize(("criterion", "assigner"), [("quality-focal", "atss"), ("ghm", "max-iou")])
def test_running_statistics_survive_resuming_and_passes(scenes, tmp_path, criterion, assigner):
    chosen = TINY | {"loss.criterion": criterion, "loss.assigner": assigner, "schedule.steps": 4}
    chosen |= {
        "schedule.decay": "milestones",
        "schedule.warmup": 0,
        "input.sampler": "repeat-factor",
    }
    chosen |= {
        "detector.frozen_norm": True,
        "detector.norm_layers": False,
        "gambler.player": "loss",
    }
    chosen |= {"schedule.optimizer": "sgd", "runtime.precision": "float32"}
    train(scenes, tmp_path / "whole", settings=chosen)
    train(scenes, tmp_path / "passes", settings=chosen | {"runtime.images_per_pass": 1})
    for steps in (2, 4):
        train(
            scenes, tmp_path / "resumed", settings=chosen | {"schedule.steps": steps}, resume=True
        )
    whole, passes, resumed = (
        [line["loss"] for line in read_lines(tmp_path / name / "metrics.jsonl")]
        for name in ("whole", "passes", "resumed")
    )
    assert resumed == whole
    assert passes == pytest.approx(whole, rel=1e-4)


def test_an_own_sampler_is_an_arm_beside_the_baseline(scenes, tmp_path):
    code = "import numpy\ndef first(dataset): return lambda random: numpy.zeros(4, int)\n"
    design = write(tmp_path / "s.toml", "[arms.plain]\ngambler.enabled = false\n[arms.gambler]")
    own = f"{write(tmp_path / 'own.py', code)}:first"
    runs = study(design, scenes, tmp_path / "out", settings=TINY, seeds=1, samplers=[own]).runs
    run = RunFolder(tmp_path / "out/runs" / runs.set_index("arm")["run"]["first"])
    assert (list(run.record.own_parts), run.settings.gambler.enabled) == (["sampler"], False)
