import copy

import pytest
import torch
from torch.nn import functional

from gamblerlab import load_dataset
from gamblerlab.data.locate import find_images
from gamblerlab.gambler import focal_loss
from gamblerlab.runs.resolve import resolve
from gamblerlab.training.draws import training_draws
from gamblerlab.training.hardware import choose_hardware
from gamblerlab.training.loader import Examples, load_batches
from gamblerlab.training.samplers import Shuffle
from gamblerlab.training.state import learning_rate, make_state
from gamblerlab.training.updates import (
    detector_objective,
    gambler_objective,
    micro_batches,
    score_frozen,
    update,
)
from support import TINY

THESIS = TINY | {"preset": "thesis-coco", "input.image_size": 160, "input.short_side": 0}


def table(scenes, chosen):
    """Settings, hardware, players and a stream of batches."""
    settings = resolve(chosen)
    hardware = choose_hardware(settings.runtime)
    dataset = load_dataset(scenes)
    examples = Examples(find_images(dataset), settings.input, dataset)
    draws = training_draws(
        Shuffle(len(examples.frames)), examples.frames, settings.schedule.batch_size, 0, 0, 0
    )
    state = make_state(settings, len(dataset.names), hardware)
    return settings, hardware, state, load_batches(examples, draws, hardware)


def transcription(state, batch, game):
    """The equations written out with dense one-hot targets: the detector's loss, and winnings."""
    images = state.detector.centre(batch.pixels, batch.sizes)
    out = state.detector(images)

    def flat(levels, width):
        return torch.cat([x.permute(0, 2, 3, 1).reshape(len(x), -1, width) for x in levels], 1)

    anchors = torch.cat(out.anchors)
    assignment = state.method.assigner(out.anchors, batch.targets)
    labels, boxes = assignment.labels, assignment.boxes
    assert set(labels.clamp(max=0).unique().tolist()) == {-2, -1, 0}
    p = flat(out.logits, 6).sigmoid()
    y = functional.one_hot(labels + 2, 8)[..., 2:].to(p.dtype)
    entropy = -(y * p.log() + (1 - y) * (1 - p).log()) * (labels != -2)[..., None]
    focal = (0.25 * y * (1 - p) ** 2 + 0.75 * (1 - y) * p**2) * entropy

    side = anchors[:, 2:] - anchors[:, :2]
    shift = ((boxes[..., :2] + boxes[..., 2:]) - (anchors[:, :2] + anchors[:, 2:])) / 2 / side
    wanted = torch.cat([shift, ((boxes[..., 2:] - boxes[..., :2]) / side).log()], -1)
    gap = (flat(out.offsets, 4) - wanted)[labels >= 0].abs()
    box = torch.where(gap < 0.1, gap**2 / 0.2, gap - 0.05).sum()

    raw = []
    hooks = [
        each.register_forward_hook(lambda module, given, result: raw.append(result))
        for each in state.method.weighting.network.outputs
    ]
    state.method.weighting.network.bets(
        images, [x.detach() if game.flow == "loss" else x for x in out.logits]
    )
    for hook in hooks:
        hook.remove()
    bets = flat(raw, 1)[..., 0].sigmoid() + game.beta
    staked = (focal if game.loss == "focal" else entropy).sum(-1)
    staked = staked.detach() if game.flow == "bets" else staked
    won = 8 * (bets / bets.sum(1, keepdim=True) * staked).sum(1).mean()
    return (box + focal.sum()) / (labels >= 0).sum() + game.lambda_ * won, won


@pytest.mark.parametrize(
    "game",
    [
        {},
        {"gambler.lambda": 200, "gambler.beta": 0},
        {"gambler.lambda": 200, "gambler.flow": "loss", "gambler.beta": 1},
        {"gambler.lambda": 200, "gambler.flow": "bets", "gambler.beta": 0.01},
        {"gambler.lambda": 10, "gambler.loss": "cross-entropy", "gambler.image_mode": "conv"},
    ],
    ids=str,
)
def test_losses_and_gradients_equal_the_equations(scenes, game, monkeypatch):
    monkeypatch.setattr(focal_loss, "_CPU_CHUNK", 1000)
    settings, hardware, state, batches = table(
        scenes, THESIS | game | {"runtime.precision": "float32"}
    )
    state.detector.double()
    state.method.weighting.network.double()
    with torch.no_grad():  # away from the prior, where every logit is alike
        state.detector.classify[-1].weight.mul_(30)
    batch = next(batches)
    total, won = transcription(state, batch, settings.gambler)

    def gradients(loss, network):
        learning = [each for each in network.parameters() if each.requires_grad]
        return torch.autograd.grad(loss, learning, retain_graph=True)

    for objective, expected, network in (
        (detector_objective, total, state.detector),
        (gambler_objective, -won, state.method.weighting.network),
    ):
        ours = objective(
            state, *micro_batches(state, batch, settings, hardware), settings, hardware
        ).figures["loss"]
        assert ours.item() == pytest.approx(expected.item(), rel=1e-6)
        torch.testing.assert_close(
            gradients(ours, network), gradients(expected, network), rtol=1e-5, atol=1e-7
        )


def test_losses_are_float32_under_bfloat16(scenes):
    settings, hardware, state, batches = table(scenes, TINY | {"runtime.precision": "bfloat16"})
    seen = []
    state.detector.classify.register_forward_hook(lambda module, given, out: seen.append(out))
    figures = detector_objective(
        state, *micro_batches(state, next(batches), settings, hardware), settings, hardware
    ).figures
    assert seen[0].dtype == torch.bfloat16
    assert seen[0].is_contiguous(memory_format=torch.channels_last)
    assert {each.dtype for each in figures.values()} == {torch.float32}


def test_bfloat16_gradients_follow_float32_on_the_narrowest_image(scenes):
    gradients = []
    for precision in ("float32", "bfloat16"):
        chosen = TINY | {
            "runtime.precision": precision,
            "input.image_size": 32,
            "gambler.flow": "loss",
        }
        settings, hardware, state, batches = table(scenes, chosen)
        detector_objective(
            state, *micro_batches(state, next(batches), settings, hardware), settings, hardware
        ).figures["loss"].backward()
        gradients.append(state.detector.pyramid.extra_blocks.p7.weight.grad)
    assert (gradients[0] - gradients[1]).norm() < 0.3 * gradients[0].norm()


@pytest.mark.parametrize("phase", ["detector", "gambler"])
def test_each_update_moves_only_its_own_network(scenes, phase):
    settings, hardware, state, batches = table(scenes, TINY | {"loss.criterion": "focal"})
    networks = {"detector": state.detector, "gambler": state.method.weighting.network}
    before = {name: copy.deepcopy(network.state_dict()) for name, network in networks.items()}
    calls, weight_gradients = [], set()
    state.detector.regress.register_forward_hook(lambda *arguments: calls.append(1))
    for name, network in networks.items():
        for each in network.parameters():
            if each.requires_grad:
                each.register_hook(lambda gradient, name=name: weight_gradients.add(name))
    update(state, phase, next(batches), settings, hardware)
    for name, network in networks.items():
        same = all(
            torch.equal(each, before[name][key]) for key, each in network.state_dict().items()
        )
        assert same == (name != phase)
    assert weight_gradients == {phase}
    assert bool(calls) == (phase == "detector")


def test_against_a_fixed_detector_the_gambler_beats_a_uniform_bet(scenes):
    chosen = TINY | {"gambler.width": 8, "gambler.rate": 0.01, "schedule.batch_size": 4}
    settings, hardware, state, batches = table(scenes, chosen)
    lines = [update(state, "gambler", next(batches), settings, hardware) for _ in range(80)]
    ratios = [line["multiple"] for line in lines]
    assert ratios[0] == pytest.approx(1, abs=0.05)
    assert sum(ratios[-10:]) / 10 > 1.5


def test_the_thesis_schedule():
    settings = resolve({"preset": "thesis-coco"})
    steps = (0, 500, 1000, 69_999, 70_000, 80_000)
    rates = {
        phase: [learning_rate(settings, phase, at) for at in steps]
        for phase in ("detector", "gambler")
    }
    assert rates["detector"] == pytest.approx([1e-5, 0.005005, 0.01, 0.01, 1e-3, 1e-4])
    assert rates["gambler"] == pytest.approx([1e-4] * 4 + [1e-5, 1e-6])


TIPSTER = TINY | {"gambler.player": "tipster"}


def test_a_tipster_learns_within_the_detectors_update_and_neither_steers_the_other(scenes):
    settings, hardware, state, batches = table(scenes, TIPSTER)
    assert state.next_phase(settings.gambler) == "detector"
    networks = {"loss": state.detector, "tip_loss": state.method.weighting.network}
    for name in networks:
        [part] = micro_batches(state, next(batches), settings, hardware)
        detector_objective(state, part, settings, hardware).figures[name].backward()
        for other, network in networks.items():
            assert any(each.grad is not None for each in network.parameters()) == (other == name)
            network.zero_grad()
    layers = state.detector.classify[-1], state.method.weighting.network.network.outputs[0]
    before = [layer.weight.clone() for layer in layers]
    update(state, "detector", next(batches), settings, hardware)
    assert not any(map(torch.equal, before, [layer.weight for layer in layers]))
    assert state.updates == {"detector": 1, "gambler": 0}


def test_with_no_sharpness_a_tipster_leaves_the_detector_as_the_baseline(scenes):
    states = []
    for chosen in (TIPSTER | {"gambler.sharpness": 0}, TINY | {"gambler.enabled": False}, TIPSTER):
        settings, hardware, state, batches = table(scenes, chosen)
        for _ in range(3):
            update(state, "detector", next(batches), settings, hardware)
        states.append(state.detector.classify[-1].weight)
    assert torch.equal(states[0], states[1])
    assert not torch.equal(states[2], states[1])


@pytest.mark.parametrize("player", ["foreground", "loss"])
def test_the_controls_add_their_winnings_and_take_no_turn(scenes, player):
    settings, hardware, state, batches = table(scenes, TINY | {"gambler.player": player})
    [part] = micro_batches(state, next(batches), settings, hardware)
    losses = score_frozen(state, part, hardware).class_losses
    bets = {"foreground": (part.assignment.labels >= 0) + 0.1, "loss": losses}[player]
    won = 8 * ((bets * losses).sum(1) / bets.sum(1)).mean()
    figures = detector_objective(state, part, settings, hardware).figures
    assert figures["winnings"].item() == pytest.approx(won.item(), rel=0.01)
    assert state.next_phase(settings.gambler) == "detector"
