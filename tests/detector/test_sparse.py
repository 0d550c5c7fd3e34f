import pytest
import torch

from gamblerlab.detector.interface import per_anchor
from gamblerlab.detector.retinanet import RetinaNet
from gamblerlab.runs.resolve import resolve
from support import TINY


def network(**chosen):
    torch.manual_seed(0)
    settings = resolve(TINY | {f"detector.{key}": value for key, value in chosen.items()})
    detector = RetinaNet(settings.detector, 2).double().eval()
    for parameter in detector.regress.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    return detector


def offsets_of(detector, images, boxes):
    found = detector(images, boxes=boxes)
    return torch.cat(list(map(per_anchor, found.offsets, found.anchors)), dim=1)


@pytest.mark.parametrize("depth", [0, 1, 4])
@pytest.mark.parametrize("share", [0, 0.003, 0.1, 1])
def test_the_wanted_offsets_and_their_gradients_are_those_of_the_dense_head(depth, share):
    detector = network(norm_layers=False, head_depth=depth)
    images = 50 * torch.randn(3, 3, 96, 224, dtype=torch.float64)
    dense = offsets_of(detector, images, True)
    wanted = torch.rand(dense.shape[:2]) < share
    sparse = offsets_of(detector, images, wanted)
    torch.testing.assert_close(sparse[wanted], dense[wanted])
    assert sparse.any(dim=2).sum() <= detector.anchors_per_cell * wanted.sum()

    learning = [*detector.regress.parameters(), *detector.pyramid.parameters()]
    gradients = [
        torch.autograd.grad(each[wanted].sin().sum(), learning) for each in (sparse, dense)
    ]
    torch.testing.assert_close(*gradients)


def test_a_head_with_group_norm_stays_dense():
    detector = network(norm_layers=True, head_depth=1)
    images = 50 * torch.randn(1, 3, 96, 96, dtype=torch.float64)
    dense = offsets_of(detector, images, True)
    assert torch.equal(offsets_of(detector, images, torch.rand(dense.shape[:2]) < 0.01), dense)
