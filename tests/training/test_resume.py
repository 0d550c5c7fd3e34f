"""Real processes, really killed."""

import signal
import subprocess
import sys

import pytest
import torch

from gamblerlab import train
from gamblerlab.training.checkpoints import open_checkpoint
from support import TINY, as_options, read_lines

SETTINGS = TINY | {"schedule.steps": 8, "runtime.save_every": 2, "validation.every": 3}

# The command itself, which signals its own process as it is about to take one given update.
DOOMED = """
import os, sys
from gamblerlab.training import loop
from gamblerlab_cli.main import main

at, number = int(sys.argv.pop(1)), int(sys.argv.pop(1))
update = loop.update

def doomed(state, *rest):
    if sum(state.updates.values()) + 1 == at:
        os.kill(os.getpid(), number)
    return update(state, *rest)

loop.update = doomed
main()
"""


@pytest.fixture(scope="module")
def unbroken(scenes, tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken") / "run"
    train(scenes, run, settings=SETTINGS)
    return run


def timeless(path):
    return [line | {"seconds": None} for line in read_lines(path)]


# Updates go GGDDD GGDDD GGDD.
@pytest.mark.parametrize(
    ("at", "number", "code"),
    [
        pytest.param(2, signal.SIGKILL, -9, id="killed before any checkpoint"),
        pytest.param(7, signal.SIGKILL, -9, id="killed in the Gambler's turn"),
        pytest.param(10, signal.SIGKILL, -9, id="killed in the detector's turn"),
        pytest.param(6, signal.SIGINT, 130, id="Ctrl-C in the Gambler's turn"),
        pytest.param(9, signal.SIGTERM, 143, id="SIGTERM in the detector's turn"),
    ],
)
def test_resuming_equals_never_stopping(scenes, unbroken, tmp_path, at, number, code):
    run = tmp_path / "run"
    arguments = [at, int(number), "train", scenes, "--out", run, *as_options(SETTINGS)]
    command = [sys.executable, "-c", DOOMED, *map(str, arguments)]
    stopped = subprocess.run(command, capture_output=True, text=True)
    assert stopped.returncode == code, stopped.stderr
    if number == signal.SIGKILL:
        assert len(read_lines(run / "metrics.jsonl")) == at - 1
        with (run / "metrics.jsonl").open("a") as log:
            log.write('{"phase": "cut sho')
    else:
        assert "--resume" in stopped.stderr
        assert sum(open_checkpoint(run).header.updates.values()) == at

    train(scenes, run, resume=True)
    for name in ("metrics.jsonl", "validation.jsonl"):
        assert timeless(run / name) == timeless(unbroken / name)
    ours, theirs = (open_checkpoint(each).tensors("") for each in (run, unbroken))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert (run / "results.json").read_bytes() == (unbroken / "results.json").read_bytes()


def test_a_signal_to_the_whole_job_saves_though_workers_are_loading(scenes, tmp_path):
    chosen = SETTINGS | {"runtime.workers": 1}
    arguments = [7, int(signal.SIGTERM), "train", scenes, "--out", tmp_path, *as_options(chosen)]
    command = [sys.executable, "-c", DOOMED.replace("os.kill(", "os.killpg("), *map(str, arguments)]
    stopped = subprocess.run(
        command, capture_output=True, text=True, start_new_session=True, timeout=120
    )
    assert stopped.returncode == 143, stopped.stderr
    assert sum(open_checkpoint(tmp_path).header.updates.values()) == 7


def test_a_finished_run_can_be_lengthened(scenes, tmp_path):
    constant = SETTINGS | {"schedule.decay": "milestones", "schedule.warmup": 0}
    for run, steps in (("whole", 8), ("parts", 3), ("parts", 8)):
        train(scenes, tmp_path / run, settings=constant | {"schedule.steps": steps}, resume=True)
    for name in ("metrics.jsonl", "validation.jsonl"):
        assert timeless(tmp_path / "parts" / name) == timeless(tmp_path / "whole" / name)


def test_a_tipster_resumes_exactly(scenes, tmp_path):
    chosen = SETTINGS | {"gambler.player": "tipster", "schedule.decay": "milestones"}
    chosen |= {"schedule.warmup": 0}
    for run, steps in (("whole", 5), ("parts", 2), ("parts", 5)):
        train(scenes, tmp_path / run, settings=chosen | {"schedule.steps": steps}, resume=True)
    ours, theirs = (open_checkpoint(tmp_path / run).tensors("") for run in ("parts", "whole"))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert any(name.startswith("optimizer.gambler.") for name in ours)
