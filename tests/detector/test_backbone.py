import os

import pytest
import safetensors.torch
import timm
import torch

from gamblerlab import InputError
from gamblerlab.detector.backbone import Backbone
from gamblerlab.detector.retinanet import RetinaNet
from gamblerlab.runs.settings import DetectorSettings


@pytest.mark.parametrize(
    "name",
    ["resnet10t", "test_efficientnet", "test_convnext", "test_vit", "swin_tiny_patch4_window7_224"],
)
def test_any_family_gives_the_pyramid(name):
    settings = DetectorSettings(backbone=name, weights="none", width=16, head_depth=1)
    predictions = RetinaNet(settings, 2)(torch.zeros(1, 3, 64, 224))
    grids = [(8, 28), (4, 14), (2, 7), (1, 4), (1, 2)]
    assert [tuple(each.shape[1:]) for each in predictions.logits] == [(6, *grid) for grid in grids]
    assert predictions.logits[0].sigmoid().mean().item() == pytest.approx(0.01, rel=0.3)


def test_the_thesis_freezes_the_stem_the_first_stage_and_every_norm():
    backbone = Backbone("resnet18", "none", frozen_stride=4, frozen_norm=True).train()
    learning = {name for name, each in backbone.body.named_parameters() if each.requires_grad}
    assert learning == {
        name
        for name, each in backbone.body.named_parameters()
        if name.startswith(("layer2", "layer3", "layer4")) and each.ndim == 4
    }
    before = {name: each.clone() for name, each in backbone.named_buffers()}
    backbone(torch.randn(2, 3, 64, 64))
    torch.testing.assert_close(dict(backbone.named_buffers()), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "save"), [("w.safetensors", safetensors.torch.save_file), ("w.pth", torch.save)]
)
def test_weights_from_a_local_file(tmp_path, name, save):
    weights = timm.create_model("test_resnet").state_dict()
    save(weights, tmp_path / name)
    loaded = Backbone("test_resnet", str(tmp_path / name), 0, False).body.state_dict()
    torch.testing.assert_close(loaded, {key: weights[key] for key in loaded}, rtol=0, atol=0)


def test_a_pickle_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"conv1.weight": Trap()}, tmp_path / "w.pth")
    with pytest.raises(InputError, match="Cannot load"):
        Backbone("test_resnet", str(tmp_path / "w.pth"), 0, False)
    assert not (tmp_path / "made").exists()


def test_wrong_names_and_wrong_weights(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'resnet18'"):
        Backbone("resent18", "none", 0, False)
    with pytest.raises(InputError, match="Unknown timm backbone"):
        Backbone("local-dir:somewhere", "none", 0, False)
    torch.save(timm.create_model("test_convnext").state_dict(), tmp_path / "w.pth")
    with pytest.raises(InputError, match="Cannot load"):
        Backbone("test_resnet", str(tmp_path / "w.pth"), 0, False)


@pytest.mark.parametrize(
    "name", ["resnet18", "resnet26d", "seresnext26t_32x4d", "mobilenetv4_conv_small", "fbnetv3_b"]
)
def test_folding_frozen_norms_changes_neither_features_nor_gradients(name):
    plain = timm.create_model(name, features_only=True).double().eval()
    for norm in plain.modules():
        for tensor in norm.state_dict().values() if isinstance(norm, torch.nn.BatchNorm2d) else ():
            tensor.copy_(0.2 + torch.rand(tensor.shape))
    folded = Backbone(name, "none", 0, frozen_norm=True).double()
    folded.body.load_state_dict(plain.state_dict())
    images = torch.randn(1, 3, 64, 64, dtype=torch.float64)
    outputs = [(folded(images), folded.body), (plain(images)[2:], plain)]
    ours, theirs = (
        [*features, *torch.autograd.grad(features[-1].sum(), next(body.parameters()))]
        for features, body in outputs
    )
    torch.testing.assert_close(ours, theirs)
    norms = [each for each in folded.modules() if isinstance(each, torch.nn.BatchNorm2d)]
    large = 3 + images.abs()  # which any activation leaves alone
    torch.testing.assert_close(norms[-1](large), large)


def test_only_slow_depthwise_convolutions_learn_in_float32():
    body = Backbone("mobilenetv4_conv_small", "none", 0, frozen_norm=False).body
    depthwise = [each for each in body.modules() if getattr(each, "groups", 1) > 1]
    assert len({(conv.kernel_size, conv.stride) for conv in depthwise}) == 4
    for conv in depthwise:
        given = torch.randn(2, conv.in_channels, 9, 9).bfloat16()
        with torch.autocast("cpu"):
            found = conv(given)
        slow = conv.kernel_size != (3, 3) or conv.stride != (1, 1)
        kind = torch.float32 if slow else torch.bfloat16
        expected = torch.nn.functional.conv2d(
            given.to(kind), conv.weight.to(kind), None, conv.stride, conv.padding, 1, conv.groups
        )
        assert torch.equal(found, expected.bfloat16())
