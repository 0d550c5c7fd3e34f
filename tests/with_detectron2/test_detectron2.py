"""detectron2 as the oracle and as a backend. These run only where it is installed."""

import json

import numpy as np
import pytest
import torch
from detectron2 import model_zoo
from detectron2.config import get_cfg
from detectron2.data import DatasetCatalog, DatasetMapper, MetadataCatalog
from detectron2.data.datasets import load_coco_json
from detectron2.data.detection_utils import read_image
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_model
from detectron2.structures import Boxes, ImageList, Instances
from detectron2.utils.events import EventStorage

from gamblerlab import InputError, diagnose, predict, register_dataset, train, viz_bets
from gamblerlab.detector.decoding import decode
from gamblerlab.detector.interface import Predictions
from gamblerlab.detector.losses import box_losses
from gamblerlab.detector.retinanet import RetinaNet
from gamblerlab.gambler import anchor_losses
from gamblerlab.runs.settings import DetectorSettings
from gamblerlab.training.assigners import MaxIoUAssigner, Targets
from gamblerlab.training.checkpoints import open_checkpoint
from support import read, read_lines, write

CLASSES = 5
CONFIG = f"""
_BASE_: {model_zoo.get_config_file("Base-RetinaNet.yaml")}
MODEL:
  DEVICE: cpu
  PIXEL_STD: [57.4, 57.1, 58.4]
  BACKBONE: {{FREEZE_AT: 0}}
  RESNETS: {{DEPTH: 18, RES2_OUT_CHANNELS: 64}}
  FPN: {{OUT_CHANNELS: 32}}
  ANCHOR_GENERATOR: {{ASPECT_RATIOS: [[1.0]]}}
  RETINANET: {{NUM_CLASSES: {CLASSES}, NUM_CONVS: 1, SMOOTH_L1_LOSS_BETA: 0.1}}
"""
SETTINGS = {
    "input.image_size": 160,
    "input.short_side": 160,
    "schedule.steps": 6,
    "schedule.batch_size": 2,
    "gambler.width": 2,
    "gambler.gambler_updates": 2,
    "validation.min_score": 0.005,
    "runtime.device": "cpu",
    "runtime.precision": "float32",
}


def config_from(path):
    config = get_cfg()
    config.merge_from_file(str(path))
    return config


@pytest.fixture(scope="module")
def config_file(tmp_path_factory):
    return write(tmp_path_factory.mktemp("config") / "small.yaml", CONFIG)


@pytest.mark.parametrize("size", [(640, 640), (416, 608)])
def test_anchors_labels_losses_and_detections_on_the_same_logits(config_file, size):
    torch.manual_seed(0)
    theirs, images = build_model(config_from(config_file)), torch.zeros(3, 3, *size)
    with torch.no_grad():
        features = [theirs.backbone(images[:1])[name] for name in theirs.head_in_features]
    anchors = theirs.anchor_generator(features)
    logits = [1.5 * torch.randn(3, 3 * CLASSES, *each.shape[2:]) - 5 for each in features]
    offsets = [0.3 * torch.randn(3, 3 * 4, *each.shape[2:]) for each in features]
    detector = RetinaNet(
        DetectorSettings(backbone="test_resnet", weights="none", width=16), CLASSES
    )
    ours = Predictions(logits, offsets, detector.anchors(images))
    torch.testing.assert_close(ours.anchors, [each.tensor for each in anchors], rtol=0, atol=0)

    targets = []
    for count in (40, 0, 3):
        corner = 300 * torch.rand(count, 2)
        boxes = torch.cat([corner, corner + 4 + 250 * torch.rand(count, 2) ** 2], dim=1)
        targets.append(Targets(boxes, torch.randint(CLASSES, (count,))))
    instances = [
        Instances(size, gt_boxes=Boxes(each.boxes), gt_classes=each.classes) for each in targets
    ]
    assignment = MaxIoUAssigner(0.5, 0.4)(ours.anchors, targets)
    labels, boxes = assignment.labels, assignment.boxes
    their_labels, their_boxes = theirs.label_anchors(anchors, instances)
    renamed = torch.tensor([*range(CLASSES), -1, CLASSES])[labels]
    assert torch.equal(renamed, torch.stack(their_labels))
    assert torch.equal(boxes[labels >= 0], torch.stack(their_boxes)[labels >= 0])

    # detectron2 divides by a running mean of the foreground count; start it at this batch's.
    theirs.loss_normalizer = foreground = int((labels >= 0).sum())
    with EventStorage():
        expected = theirs.forward_training(None, features, [logits, offsets], instances)
    torch.testing.assert_close(
        anchor_losses(logits, labels).sum() / foreground, expected["loss_cls"]
    )
    torch.testing.assert_close(
        box_losses(ours, labels, boxes, "smooth-l1").sum() / foreground, expected["loss_box_reg"]
    )

    copies = [[each.clone() for each in part] for part in (logits, offsets)]
    for image, found in enumerate(
        theirs.forward_inference(ImageList(images, [size] * 3), features, copies)
    ):
        assert len(found) == 100
        wanted = found.pred_boxes.tensor, found.scores, found.pred_classes
        torch.testing.assert_close(decode(ours, image, 0.05, 100), wanted, rtol=1e-5, atol=1e-4)


@pytest.fixture(scope="module")
def run(scenes, config_file, tmp_path_factory):
    out = tmp_path_factory.mktemp("d2") / "run"
    train(scenes, out, settings=SETTINGS, detectron2_config=config_file)
    return out


def test_the_weights_give_the_same_detections_in_plain_detectron2(run, scenes):
    for image in sorted((scenes / "val").iterdir())[:3]:
        theirs = DefaultPredictor(config_from(run / "detectron2/config.yaml"))(
            read_image(str(image), "BGR")
        )
        theirs, ours = theirs["instances"], predict(run, image)
        assert len(ours) == len(theirs) > 10
        assert ours["score"].tolist() == pytest.approx(theirs.scores.tolist(), abs=1e-6)
        corners = ours[["x", "y", "width", "height"]].to_numpy() @ (np.eye(4) + np.eye(4, k=2))
        table = np.column_stack([corners, ours["category_id"] - 1])
        expected = np.column_stack([theirs.pred_boxes.tensor, theirs.pred_classes])
        assert abs(table[:, None] - expected).max(axis=2).min(axis=1).max() < 0.02


def test_bets_and_diagnosis_need_no_yaml_and_no_pickle(run, monkeypatch):
    monkeypatch.setattr(torch, "load", None)
    monkeypatch.setattr("fvcore.common.config.CfgNode.load_yaml_with_base", None)
    assert viz_bets(run, hardest=1)[0].anchors["bet"].sum() == pytest.approx(1)
    assert diagnose(run, batches=1).winnings["value"][2] > 1
    assert (
        json.loads(open_checkpoint(run).header.settings.detector.detectron2)["MODEL.RESNETS.DEPTH"]
        == 18
    )


def test_starting_from_detectron2_weights_and_resuming(run, scenes, config_file, tmp_path):
    still = SETTINGS | {"schedule.rate": 0, "schedule.steps": 1, "seed": 1}
    options = {"detectron2_config": config_file, "detectron2_weights": run / "detectron2/model.pth"}
    train(scenes, tmp_path / "run", settings=still, **options)
    assert read(tmp_path / "run/results.json") == read(run / "results.json")
    (tmp_path / "run/evaluation.json").unlink()
    assert train(scenes, tmp_path / "run", resume=True).to_json() == read(run / "evaluation.json")


@pytest.mark.parametrize(
    "parts",
    [
        {"preset": "small", "input.crop": 96},
        {"loss.criterion": "varifocal", "loss.assigner": "atss"},
        {"loss.criterion": "ghm", "gambler.player": "tipster"},
    ],
)
def test_the_published_methods_train_its_network(scenes, config_file, tmp_path, parts):
    chosen = SETTINGS | parts | {"schedule.steps": 3}
    train(scenes, tmp_path / "run", settings=chosen, detectron2_config=config_file)
    last = read_lines(tmp_path / "run/metrics.jsonl")[-1]
    assert min(last["class_loss"], last["box_loss"], last["gradient_norm"]) > 0
    assert not open_checkpoint(tmp_path / "run").header.settings.validation.box_voting


def test_mistakes(run, scenes, config_file, tmp_path):
    torch.save({"model": {"other": torch.zeros(1)}}, tmp_path / "other.pth")
    faster = model_zoo.get_config_file("Base-RCNN-FPN.yaml")
    cases = {
        "not RetinaNet": {"detectron2_config": faster},
        "not a detectron2 YAML": {"detectron2_config": write(tmp_path / "a.yaml", "MODEL: {X: 1}")},
        "no weights for this": {
            "detectron2_config": config_file,
            "detectron2_weights": tmp_path / "other.pth",
        },
        "pass --detectron2-config": {"config": run / "config.toml"},
    }
    for message, options in cases.items():
        with pytest.raises(InputError, match=message):
            train(scenes, tmp_path / "run", settings=SETTINGS, **options)


def test_a_registered_dataset_equals_detectron2s_own_reading(scenes, config_file, tmp_path):
    document = read(scenes / "annotations/instances_val.json")
    document["categories"].reverse()
    labels = write(tmp_path / "val.json", document)
    register_dataset("ours", labels, images=scenes / "val")
    mapper = DatasetMapper(config_from(config_file), is_train=True, augmentations=[])
    pairs = zip(
        DatasetCatalog.get("ours"),
        load_coco_json(str(labels), str(scenes / "val"), "theirs"),
        strict=True,
    )
    for ours, theirs in (map(mapper, pair) for pair in pairs):
        assert torch.equal(ours["image"], theirs["image"])
        assert torch.equal(ours["instances"].gt_classes, theirs["instances"].gt_classes)
        torch.testing.assert_close(
            ours["instances"].gt_boxes.tensor, theirs["instances"].gt_boxes.tensor
        )
    assert MetadataCatalog.get("ours").thing_classes == MetadataCatalog.get("theirs").thing_classes
