import io
import shutil

import numpy as np
import pytest
import torch

from gamblerlab import InputError, diagnose, train, viz_bets
from gamblerlab.data.locate import find_images
from gamblerlab.gambler import Gambler, budget
from gamblerlab.gambler.reference_bets import best_bet, foreground_bet
from gamblerlab.inference import probing
from gamblerlab.plots import bets as plots
from gamblerlab.runs.resolve import build, flatten
from gamblerlab.training.draws import training_draws
from gamblerlab.training.samplers import Shuffle
from gamblerlab.training.updates import detector_objective, micro_batches
from support import TINY, coco, read, write, write_image


@pytest.fixture(scope="module")
def wide_run(tmp_path_factory):
    """A run on one 1000 x 430 image, which is resized to 500 x 215 and padded to 512 x 224."""
    folder = tmp_path_factory.mktemp("wide")
    write_image(folder / "1.jpg", (1000, 430))
    labels = write(folder / "a.json", coco([(1, 1, (616, 168, 48, 48))], size=(1000, 430)))
    chosen = {"input.image_size": 500, "schedule.steps": 1, "gambler.beta": 0}
    train(labels, folder / "run", val=labels, settings=TINY | chosen)
    return folder / "run"


@pytest.mark.parametrize("level", range(3, 8))
def test_a_planted_bet_lands_on_the_right_pixels(wide_run, monkeypatch, level):
    stride = 2**level
    row, column = 128 // stride, 384 // stride  # the cell centred on (768, 256) of the file

    def planted(self, images, logits):
        scores = [torch.full((1, *each.shape[2:], 3), -30.0) for each in logits]
        scores[level - 3][0, row, column, 1] = 30
        return budget(torch.cat([each.flatten(1) for each in scores], dim=1), 0)

    monkeypatch.setattr(Gambler, "bets", planted)
    [own] = viz_bets(wide_run, chosen=[1])
    top = own.anchors.loc[own.anchors["bet"].idxmax()]
    assert top[["level", "shape", "x", "y"]].tolist() == [level, 1, 768, 256]
    assert top["width"] == pytest.approx(2 * 3 * stride * 2 ** (1 / 3), abs=0.01)

    def bright(values, width, height):
        """The box around what is lit, in the pixels of the file."""
        ys, xs = np.nonzero(values > values.max() / 2)
        return np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]) * (
            [1000 / width, 430 / height] * 2
        )

    # The last cell of a level also takes the margin beyond it.
    expected = [
        768 - stride,
        256 - stride,
        1000 if level == 7 else 768 + stride,
        430 if level == 7 else 256 + stride,
    ]
    image = plots.heat_maps(own.anchors, own.image).axes[0].images[1]
    # The whole budget lies on one cell, so the coarser the cell, the thinner it is spread.
    cells = len(own.anchors) / 3 / sum(4.0**-finer for finer in range(5))
    assert image.get_array().max() == pytest.approx(cells / 4 ** (level - 3))
    assert list(image.get_extent()) == [0, 1000, 430, 0]
    assert bright(image.get_array(), *image.get_array().shape[::-1]) == pytest.approx(
        expected, abs=2
    )

    mosaic = plots.level_grids(own.anchors, own.image).axes[level - 2].images[0].get_array()
    tile = mosaic[2 * 74 : 2 * 74 + 69, 165 : 165 + 160, 0]  # the third row and the second column
    assert bright(tile, 160, 69) == pytest.approx(expected, abs=7)


def test_labels_lie_on_their_object(wide_run):
    anchors = viz_bets(wide_run)[0].anchors
    foreground = anchors[anchors["kind"] == "foreground"]
    assert anchors["object"].tolist() == np.where(anchors["kind"] == "foreground", 0, -1).tolist()
    assert foreground[["x", "y"]].mean().tolist() == pytest.approx([640, 192])
    assert anchors["kind"][anchors["loss"].idxmax()] == "foreground"
    assert anchors["bet"].sum() == pytest.approx(1)


def test_choosing_images(tiny_run, scenes, tmp_path):
    stranger = write_image(tmp_path / "00025.jpg")  # named like a validation image, but not it
    chosen = [25, "00026.jpg", scenes / "val/00027.jpg", stranger]
    maps = viz_bets(tiny_run, chosen=chosen)
    assert [each.image.id for each in maps] == [25, 26, 27, "00025.jpg"]
    assert ["loss" in each.anchors for each in maps] == [True, True, True, False]
    plots.level_grids(maps[3].anchors, maps[3].image).savefig(io.BytesIO())
    with pytest.raises(InputError, match="Unknown image '99'"):
        viz_bets(tiny_run, chosen=[99])

    losses = {
        each.image.id: each.anchors["loss"].sum()
        for each in viz_bets(tiny_run, chosen=range(25, 31))
    }
    hardest = [each.image.id for each in viz_bets(tiny_run, hardest=2)]
    assert hardest == sorted(losses, key=losses.get, reverse=True)[:2]


def test_runs_and_checkpoints_side_by_side(tiny_run, tmp_path):
    copy = shutil.copytree(tiny_run, tmp_path / "a$b$")
    [own] = viz_bets([tiny_run, copy], chosen=[25], over_training=True)
    names = ["run, step 3", "run, step 6", "a$b$, step 3", "a$b$, step 6"]
    figure = plots.heat_maps(own.anchors, own.image)
    figure.savefig(io.BytesIO())
    assert [ax.get_title().partition("\nObjects")[0] for ax in figure.axes[:4]] == names
    early, late, again, _ = (ax.images[1] for ax in figure.axes[:4])
    assert early.get_clim() == late.get_clim()
    assert (early.get_array() == again.get_array()).all()
    assert (early.get_array() != late.get_array()).any()


def test_a_run_without_a_gambler(scenes, tmp_path):
    train(scenes, tmp_path / "run", settings=TINY | {"gambler.enabled": False, "schedule.steps": 1})
    for command in (viz_bets, diagnose):
        with pytest.raises(InputError, match="has no Gambler"):
            command(tmp_path / "run")


@pytest.mark.parametrize("player", ["uniform", "foreground", "best"])
def test_known_gamblers_get_their_known_scores(tiny_run, monkeypatch, player):
    play = {
        "uniform": lambda game: budget(0 * game.losses, 0.1),
        "foreground": lambda game: foreground_bet(game.labels, 0.1) + 0 * game.losses,
        "best": lambda game: best_bet(game.losses.detach(), 0.1) + 0 * game.losses,
    }[player]
    monkeypatch.setattr(Gambler, "forward", lambda self, game: play(game))
    report = diagnose(tiny_run, batches=2).to_json()
    won, follows = report["winnings"], report["correlations"]
    assert won["gambler"] == pytest.approx(won.get(player, {"value": 1, "low": 1, "high": 1}))
    assert won["best"]["value"] >= won["foreground"]["value"] > 1
    assert report["gradient"]["through_bets"]["value"] == pytest.approx(0, abs=1e-3)
    kinds = report["budget"]["kind"]
    if player == "uniform":
        assert [row["value"] for row in kinds] == pytest.approx([row["anchors"] for row in kinds])
        assert np.isnan(follows["loss"]["value"])
        assert "not clearly learned" in report["summary"][1]
    if player == "foreground":
        assert follows["foreground"]["value"] == pytest.approx(1)
        assert "knowing where the objects are is enough" in report["summary"][1]
    for rows in (kinds, report["budget"]["level"]):
        assert sum(row["value"] for row in rows) == pytest.approx(100)
    assert sum(row["value"] for row in report["budget"]["class"]) == pytest.approx(
        kinds[0]["value"]
    )


@pytest.mark.parametrize("flow", ["both", "loss", "bets"])
def test_the_gradient_share_is_what_lambda_adds(scenes, tmp_path, flow):
    chosen = {
        "schedule.steps": 1,
        "runtime.precision": "float32",
        "gambler.lambda": 3,
        "gambler.flow": flow,
    }
    train(scenes, tmp_path / "run", settings=TINY | chosen)
    checkpoint = probing.open_gambler(tmp_path / "run")
    probe, dataset = (
        probing.load_probe(checkpoint, "cpu"),
        probing.subjects(checkpoint, None, None, None),
    )
    examples = probing.examples_for(probe, dataset, find_images(dataset))
    batch = examples[
        next(training_draws(Shuffle(len(examples.frames)), examples.frames, 2, 0, 0, 0)),
        probe.hardware.world,
    ]
    [part] = micro_batches(probe.state, batch, probe.settings, probe.hardware)

    def gradient(**changes):
        settings = build(
            flatten(probe.settings) | {f"gambler.{key}": value for key, value in changes.items()}
        )
        probe.weighting.settings = settings.gambler
        probe.state.detector.zero_grad()
        detector_objective(probe.state, part, settings, probe.hardware).figures["loss"].backward()
        return torch.cat(
            [
                each.grad.flatten()
                for each in probe.state.detector.parameters()
                if each.requires_grad
            ]
        )

    plain, whole = gradient(**{"lambda": 0}), gradient()
    added = [
        (gradient(flow=own) - plain).norm() * (flow in (own, "both")) for own in ("loss", "bets")
    ]
    expected = [100 * float(each / whole.norm()) for each in (*added, (whole - plain).norm())]
    assert diagnose(tmp_path / "run", batches=1).gradient["value"].tolist() == pytest.approx(
        expected, rel=0.02, abs=1e-3
    )


def test_other_numbering_in_the_data_changes_nothing(tiny_run, scenes, tmp_path):
    val = read(scenes / "annotations/instances_val.json")
    val["categories"].reverse()
    other = diagnose(tiny_run, write(tmp_path / "val.json", val), images=scenes / "val", batches=1)
    assert other.budget.equals(diagnose(tiny_run, batches=1).budget)


def test_a_tipsters_bets_lie_on_the_foreground_and_need_labels(scenes, tmp_path):
    run = tmp_path / "run"
    train(scenes, run, settings=TINY | {"gambler.player": "tipster"})
    [own] = viz_bets(run, hardest=1)
    totals = own.anchors.groupby(own.anchors["kind"] == "foreground")[["bet", "loss"]].sum()
    assert totals["bet"].tolist() == pytest.approx([0, 1])
    assert (totals["loss"] > 0).tolist() == [False, True]
    with pytest.raises(InputError, match="bets only with labels"):
        viz_bets(run, chosen=[write_image(tmp_path / "bare.jpg")])
    with pytest.raises(InputError, match="measures an adversary"):
        diagnose(run)


def test_no_image_to_draw_is_a_mistake_and_not_a_crash(tiny_run):
    with pytest.raises(InputError, match="no image to draw"):
        viz_bets(tiny_run, hardest=0)
