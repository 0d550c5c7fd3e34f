"""What a researcher would write: a stock RetinaNet, and the Gambler's loss from the equations.

The network is detectron2's where that is installed, and otherwise torchvision's.
"""

import copy
import re
from importlib.util import find_spec

import torch
from torch.nn import functional
from torchvision.ops import sigmoid_focal_loss

from gamblerlab.detector.anchors import encode_boxes

NAME = "detectron2" if find_spec("detectron2") else "torchvision"


def _renamed(state, rules):
    for pattern, replacement in rules:
        state = {re.sub(pattern, replacement, name): each for name, each in state.items()}
    return state


def _load(model, state):
    missing = model.load_state_dict(state, strict=False).missing_keys
    assert not missing, missing
    return model


class Detectron2:
    def __init__(self, ours, classes):
        from detectron2 import model_zoo
        from detectron2.modeling import build_model

        config = model_zoo.get_config("COCO-Detection/retinanet_R_50_FPN_1x.yaml")
        config.MODEL.merge_from_list(["DEVICE", "cpu", "RESNETS.STRIDE_IN_1X1", False])
        config.MODEL.PIXEL_MEAN, config.MODEL.PIXEL_STD = (
            each.flatten().tolist() for each in (ours.mean, ours.std)
        )
        config.MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS = [[1.0]]
        config.MODEL.RETINANET.NUM_CLASSES = classes
        rules = [
            (r"backbone.body.(conv1|bn1)", r"backbone.bottom_up.stem.\1"),
            (
                r"backbone.body.layer(\d)",
                lambda found: f"backbone.bottom_up.res{int(found[1]) + 1}",
            ),
            (r"bn(\d)", r"conv\1.norm"),
            ("downsample.0", "shortcut"),
            ("downsample.1", "shortcut.norm"),
            (
                r"pyramid.inner_blocks.(\d).0",
                lambda found: f"backbone.fpn_lateral{int(found[1]) + 3}",
            ),
            (
                r"pyramid.layer_blocks.(\d).0",
                lambda found: f"backbone.fpn_output{int(found[1]) + 3}",
            ),
            ("pyramid.extra_blocks", "backbone.top_block"),
            ("classify.8", "head.cls_score"),
            ("regress.8", "head.bbox_pred"),
            ("classify", "head.cls_subnet"),
            ("regress", "head.bbox_subnet"),
        ]
        self.model = _load(build_model(config), _renamed(ours.state_dict(), rules))

    def __call__(self, images, targets):
        """Logits and offsets per level, anchors, labels (background is K) and matched boxes."""
        from detectron2.structures import Boxes, Instances

        model = self.model
        features = model.backbone(images / model.pixel_std)
        features = [features[name] for name in model.head_in_features]
        anchors = model.anchor_generator(features)
        instances = [
            Instances(images.shape[2:], gt_boxes=Boxes(t.boxes), gt_classes=t.classes)
            for t in targets
        ]
        labels, boxes = model.label_anchors(anchors, instances)
        return (
            *model.head(features),
            Boxes.cat(anchors).tensor,
            torch.stack(labels),
            torch.stack(boxes),
        )


class Torchvision:
    def __init__(self, ours, classes):
        from torchvision.models.detection import RetinaNet
        from torchvision.models.detection.anchor_utils import AnchorGenerator
        from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
        from torchvision.ops.feature_pyramid_network import LastLevelP6P7

        top = LastLevelP6P7(2048, 256)
        backbone = resnet_fpn_backbone(
            backbone_name="resnet50", weights=None, returned_layers=[2, 3, 4], extra_blocks=top
        )
        sizes = [[side * 2 ** (at / 3) for at in range(3)] for side in (32, 64, 128, 256, 512)]
        model = RetinaNet(backbone, classes, anchor_generator=AnchorGenerator(sizes, [[1.0]] * 5))
        rules = [
            ("pyramid", "backbone.fpn"),
            ("classify.8", "head.classification_head.cls_logits"),
            ("regress.8", "head.regression_head.bbox_reg"),
            (
                r"classify.(\d)",
                lambda found: f"head.classification_head.conv.{int(found[1]) // 2}.0",
            ),
            (r"regress.(\d)", lambda found: f"head.regression_head.conv.{int(found[1]) // 2}.0"),
        ]
        self.model = _load(model, _renamed(ours.state_dict(), rules))
        self.anchors, self.std, self.classes = ours.anchors, ours.std, classes

    def __call__(self, images, targets):
        from torchvision.ops import box_iou

        features = self.model.backbone(images / self.std).values()
        classify, regress = self.model.head.classification_head, self.model.head.regression_head
        anchors = torch.cat(self.anchors(images))
        matches = [self.model.proposal_matcher(box_iou(t.boxes, anchors)) for t in targets]
        pairs = list(zip(targets, matches, strict=True))
        return (
            [classify.cls_logits(classify.conv(each)) for each in features],
            [regress.bbox_reg(regress.conv(each)) for each in features],
            anchors,
            torch.stack(
                [
                    torch.cat([t.classes, own.new_tensor([-1, self.classes])])[own]
                    for t, own in pairs
                ]
            ),
            torch.stack([t.boxes[own.clamp(min=0)] for t, own in pairs]),
        )


class Peer:
    """Starts from the weights of our own `players`."""

    def __init__(self, state, classes, hardware, *, tuned):
        self.detector = (Detectron2 if NAME == "detectron2" else Torchvision)(
            state.detector, classes
        )
        self.gambler, self.mean = copy.deepcopy(state.method.weighting.network), state.detector.mean
        self.gambler._project = lambda logits, conv: conv((logits.sigmoid() - 0.5) * 256).float()
        self.classes, self.device = classes, hardware.device
        self.autocast = tuned and hardware.precision == torch.bfloat16
        self.layout = torch.channels_last if tuned else torch.contiguous_format
        for network in (self.detector.model, self.gambler):
            network.to(self.device, memory_format=self.layout)
        learning = [each for each in self.detector.model.parameters() if each.requires_grad]
        self.optimizers = {
            "detector": torch.optim.SGD(learning, 1e-5, momentum=0.9, weight_decay=1e-4),
            "gambler": torch.optim.Adam(self.gambler.parameters(), 1e-4),
        }

    def update(self, phase, batch):
        images = (batch.pixels - self.mean).contiguous(memory_format=self.layout)

        def flat(levels, width):
            return torch.cat(
                [x.permute(0, 2, 3, 1).reshape(len(x), -1, width) for x in levels], 1
            ).float()

        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.autocast):
            with torch.set_grad_enabled(phase == "detector"):
                logits, offsets, anchors, labels, boxes = self.detector(images, batch.targets)
            bets = self.gambler.bets(images, logits)
        foreground = (labels >= 0) & (labels < self.classes)
        target = functional.one_hot(labels.clamp(min=0), self.classes + 1)[..., :-1].float()
        losses = sigmoid_focal_loss(flat(logits, self.classes), target).sum(2) * (labels >= 0)
        loss = -8 * (bets * losses).sum(1).mean()
        if phase == "detector":
            wanted = torch.stack([encode_boxes(each, anchors) for each in boxes])[foreground]
            box = functional.smooth_l1_loss(
                flat(offsets, 4)[foreground], wanted, reduction="sum", beta=0.1
            )
            loss = (box + losses.sum()) / foreground.sum().clamp(min=1) - loss
        for optimizer in self.optimizers.values():
            optimizer.zero_grad()
        loss.backward()
        if phase == "detector":
            torch.nn.utils.clip_grad_norm_(self.detector.model.parameters(), 10)
        self.optimizers[phase].step()
        return loss.item()
