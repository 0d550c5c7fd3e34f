import runpy
from pathlib import Path

import pytest
import torch

from gamblerlab import InputError, train
from support import TINY, read, read_lines

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_gambler_on_torchvisions_retinanet(capsys):
    torch.manual_seed(0)
    example = runpy.run_path(str(EXAMPLES / "torchvision_gambler.py"), run_name="__main__")
    assert capsys.readouterr().out.count("_loss: ") == 3
    model, gambler, latest, *batch = (
        example[name] for name in ("model", "gambler", "latest", "images", "targets")
    )
    stock, game = model(*batch), latest()
    assert set(game.labels.unique().tolist()) == {-2, -1, 2}
    torch.testing.assert_close(
        game.losses.sum() / (game.labels >= 0).sum(), stock["classification"]
    )

    for name, own, other in (("gambler_loss", gambler, model), ("detector_loss", model, gambler)):
        example[name](model, gambler, latest, *batch).backward()
        assert any(each.grad is not None for each in own.parameters())
        assert all(each.grad is None for each in other.parameters())
        own.zero_grad()


@pytest.mark.parametrize("place", [EXAMPLES / "own_weighting.py", "own_weighting"])
def test_a_weighting_by_import_path(scenes, tmp_path, monkeypatch, place):
    monkeypatch.syspath_prepend(EXAMPLES)
    train(scenes, tmp_path / "run", settings=TINY, weighting=f"{place}:FavourTheSure")
    assert read(tmp_path / "run/run.json")["own_parts"]["weighting"] == "FavourTheSure"
    for line in read_lines(tmp_path / "run/metrics.jsonl"):
        assert line["winnings"] > 0
        assert line["loss"] == pytest.approx(
            line["class_loss"] + 2 * line["box_loss"] + line["winnings"]
        )
    with pytest.raises(InputError, match="Cannot import"):
        train(scenes, tmp_path / "other", settings=TINY, weighting=f"{place}:Missing")


@pytest.mark.parametrize("weights", [lambda x: x[..., None], lambda x: x[0], lambda x: None])
def test_weights_of_another_shape_are_refused(scenes, tmp_path, weights):
    class Wrong(torch.nn.Module):
        def __init__(self, *counts):
            super().__init__()

        def forward(self, game):
            return weights(game.losses)

    with pytest.raises(InputError, match=r"each image and anchor, here \(2, \d+\)"):
        train(scenes, tmp_path / "run", settings=TINY, weighting=Wrong)
