import copy
import math

import pytest
import torch

from gamblerlab import diagnose, train
from gamblerlab.errors import DivergenceError
from gamblerlab.training.checkpoints import open_checkpoint
from gamblerlab.training.updates import update
from support import TINY, read_lines
from training.test_updates import table

HALF = TINY | {"runtime.precision": "float16"}


def players(scenes, chosen, scale=256.0):
    settings, hardware, state, batches = table(scenes, chosen)
    for scaler in state.scalers.values():
        scaler.load_state_dict(scaler.state_dict() | {"scale": scale})
    return state, lambda phase: update(state, phase, next(batches), settings, hardware)


def weights(state):
    return copy.deepcopy({name: own.state_dict() for name, own in state.modules.items()})


@pytest.mark.parametrize("player", ["adversary", "tipster"])
def test_scaled_gradients_are_float32s(scenes, player):
    # Batch norm over the two values of a tiny batch's coarsest level would magnify any rounding.
    chosen = TINY | {"gambler.player": player, "input.image_size": 160, "schedule.batch_size": 4}
    gradients = []
    for precision in ("float32", "float16"):
        state, step = players(scenes, chosen | {"runtime.precision": precision})
        gambler = state.scalers["gambler"]  # each optimiser must undo its own scale
        gambler.load_state_dict(gambler.state_dict() | {"scale": 16.0})
        seen = {}
        for phase, optimizer in state.optimizers.items():
            own = [each for group in optimizer.param_groups for each in group["params"]]
            optimizer.step = lambda phase=phase, own=own, seen=seen: seen.update(
                {phase: torch.cat([each.grad.flatten() for each in own])}
            )
        for phase in state.turns:
            step(phase)
        gradients.append(seen)
    for phase in ("detector", "gambler"):
        exact, half = (each[phase] for each in gradients)
        assert half.norm() / exact.norm() == pytest.approx(1, abs=0.1)
        assert torch.cosine_similarity(exact, half, dim=0) > 0.97


def test_an_overflow_skips_the_step_and_halves_only_that_players_scale(scenes):
    state, step = players(scenes, HALF, scale=2.0**40)
    before = [each.clone() for each in state.detector.parameters()]
    figures = step("detector")
    assert math.isfinite(figures["loss"])
    assert (figures["skipped"], state.updates["detector"]) == (1, 1)
    assert all(map(torch.equal, before, state.detector.parameters()))
    assert not state.optimizers["detector"].state
    assert [each.get_scale() for each in state.scalers.values()] == [2.0**39, 2.0**40]


def test_an_overflow_in_the_forward_pass_leaves_no_trace_unless_it_lasts(scenes):
    state, step = players(scenes, HALF)
    before = weights(state)
    hook = state.detector.backbone.register_forward_pre_hook(lambda own, given: given[0] * 1e9)
    assert step("detector")["skipped"] == 1
    torch.testing.assert_close(weights(state), before, rtol=0, atol=0)
    hook.remove()
    assert step("detector")["skipped"] == 0
    state.detector.backbone.register_forward_pre_hook(lambda own, given: given[0] * 1e9)
    with pytest.raises(DivergenceError, match="float16 is too narrow"):
        [step("detector") for _ in range(20)]


def test_the_scalers_are_checkpointed_and_the_precision_may_change(scenes, tmp_path):
    chosen = HALF | {"schedule.decay": "milestones", "schedule.warmup": 0}
    for run, steps in (("whole", 8), ("parts", 4), ("parts", 8)):
        train(scenes, tmp_path / run, settings=chosen | {"schedule.steps": steps}, resume=True)
    whole, parts = (open_checkpoint(tmp_path / run) for run in ("whole", "parts"))
    torch.testing.assert_close(parts.tensors(""), whole.tensors(""), rtol=0, atol=0)
    assert parts.header.scalers == whole.header.scalers
    lines = read_lines(tmp_path / "whole/metrics.jsonl")
    skipped = sum(line["skipped"] for line in lines if line["phase"] == "detector")
    assert 0 < skipped < 8
    assert whole.header.scalers["detector"]["scale"] == 65536 / 2**skipped
    assert diagnose(tmp_path / "whole", batches=1).gradient["value"].gt(0).all()
    for steps, precision in ((9, "float32"), (10, "float16")):
        later = {"schedule.steps": steps, "runtime.precision": precision}
        train(scenes, tmp_path / "parts", settings=later, resume=True)
        assert bool(open_checkpoint(tmp_path / "parts").header.scalers) == (precision == "float16")
