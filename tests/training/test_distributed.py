"""Two real processes on gloo, and gradient accumulation."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from gamblerlab import InputError, train
from gamblerlab.training.checkpoints import open_checkpoint
from gamblerlab.training.distributed import World
from support import COMMAND, TINY, as_options, coco, read, read_lines, write, write_image

# No layer here takes statistics over the batch, so sharing it out must change nothing.
PLAIN = TINY | {
    "preset": "thesis-coco",
    "input.image_size": 160,
    "input.short_side": 0,
    "detector.frozen_norm": True,
    "schedule.batch_size": 5,
    "gambler.lambda": 30,
    "gambler.rate": 0.01,
    "runtime.precision": "float32",
}
LEARNER = """
import torch
from gamblerlab.gambler import budget

class Learner(torch.nn.Module):
    def __init__(self, classes, anchors):
        super().__init__()
        self.look = torch.nn.Conv2d(classes * anchors, anchors, 1)

    def forward(self, game):
        scores = [self.look(level).permute(0, 2, 3, 1).flatten(1) for level in game.logits]
        return budget(torch.cat(scores, dim=1), 0.1)
"""


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """Five images of several sizes. One has boxes, so in every batch a process has none."""
    folder = tmp_path_factory.mktemp("uneven")
    document = coco([(0, 1, (5, 5, 40, 30)), (0, 2, (50, 10, 25, 25))], range(5))
    for at, image in enumerate(document["images"]):
        image["height"] = 45 + 12 * at
        write_image(
            folder / image["file_name"], (100, image["height"]), (50 * at, 90, 200 - 40 * at)
        )
    labels = write(folder / "a.json", document)
    weighting = f"{write(folder / 'learner.py', LEARNER)}:Learner"
    train(labels, folder / "alone", val=labels, settings=PLAIN, weighting=weighting)
    return labels, weighting, folder / "alone"


def assert_same_training(run, alone):
    ours, theirs = (open_checkpoint(each).tensors("") for each in (run, alone))
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-5)
    skipped = {"seconds": 0, "phase": 0}
    for one, other in zip(
        *(read_lines(each / "metrics.jsonl") for each in (run, alone)), strict=True
    ):
        assert one | skipped == pytest.approx(other | skipped, rel=1e-3)
    found = [[each["image_id"] for each in read(own / "results.json")] for own in (run, alone)]
    assert found[0] == found[1]
    assert set(found[0]) == set(range(5))


@pytest.mark.parametrize(("devices", "per_pass"), [(1, 2), (2, 2)])
def test_sharing_out_a_batch_gives_the_same_updates(uneven, tmp_path, devices, per_pass):
    labels, weighting, alone = uneven
    chosen = PLAIN | {"runtime.images_per_pass": per_pass}
    train(
        labels, tmp_path / "run", val=labels, settings=chosen, weighting=weighting, devices=devices
    )
    assert_same_training(tmp_path / "run", alone)


@pytest.mark.parametrize(
    "parts",
    [
        {"loss.criterion": "quality-focal", "loss.assigner": "atss", "gambler.player": "loss"},
        {"loss.criterion": "ghm", "input.sampler": "repeat-factor", "gambler.enabled": False},
    ],
)
def test_published_methods_and_mosaics_give_the_same_updates_in_two_processes(
    scenes, tmp_path, parts
):
    chosen = PLAIN | parts | {"gambler.lambda": 1, "input.crop": 96, "input.mosaic": 1}
    chosen |= {"schedule.steps": 3, "input.repeat_threshold": 0.9}
    for devices in (1, 2):
        train(scenes, tmp_path / str(devices), settings=chosen, devices=devices)
    ours, theirs = (open_checkpoint(tmp_path / name).tensors("") for name in "12")
    assert any(name.startswith("criterion.") for name in ours)
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-5)


def test_torchrun(uneven, tmp_path, monkeypatch):
    labels, weighting, alone = uneven
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    arguments = [
        "train",
        labels,
        "--val",
        labels,
        "--out",
        tmp_path / "run",
        "--weighting",
        weighting,
    ]
    command = [*launcher, *COMMAND[1:], *map(str, arguments), *as_options(PLAIN)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert done.stdout.count("instances") == 1, done.stderr
    assert_same_training(tmp_path / "run", alone)


def test_a_members_error_reaches_the_caller(scenes, tmp_path):
    with pytest.raises(InputError, match="cannot be shared by 2 devices"):
        train(scenes, tmp_path / "run", settings=TINY | {"schedule.batch_size": 1}, devices=2)


@pytest.mark.skipif(sys.platform != "linux", reason="finds the members through /proc")
def test_a_killed_member_ends_the_job_sigterm_saves_and_resuming_equals_never_stopping(
    scenes, tmp_path
):
    chosen = TINY | {"schedule.steps": 60, "runtime.save_every": 7, "validation.every": 5}
    run = tmp_path / "run"
    command = [*COMMAND, "train", str(scenes), "--out", str(run), "--devices=2", "--resume"]

    def started(lines):
        job = subprocess.Popen([*command, *as_options(chosen)], stderr=subprocess.PIPE, text=True)
        log, deadline = run / "metrics.jsonl", time.monotonic() + 240
        while not log.exists() or log.read_text().count("\n") < lines:
            assert job.poll() is None, job.stderr.read()
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return job

    job = started(20)
    children = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
    members = [
        pid for pid in children if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()
    ]
    os.kill(int(members[1]), signal.SIGKILL)
    assert "--resume" in job.communicate(timeout=120)[1]
    assert job.returncode == 1
    assert not Path(f"/proc/{members[0]}").exists()

    job = started(45)
    job.terminate()
    assert "and saved" in job.communicate(timeout=120)[1]
    assert job.returncode == 143
    assert sum(open_checkpoint(run).header.updates.values()) == len(
        read_lines(run / "metrics.jsonl")
    )

    for folder in (run, tmp_path / "unbroken"):
        train(scenes, folder, settings=chosen, devices=2, resume=True)
    ours, theirs = (open_checkpoint(each).tensors("") for each in (run, tmp_path / "unbroken"))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert read(run / "results.json") == read(tmp_path / "unbroken/results.json")


def test_a_tipster_trains_on_two_processes_of_which_one_has_no_objects(uneven, tmp_path):
    chosen = PLAIN | {"gambler.player": "tipster", "gambler.sharpness": 0}
    labels, runs = uneven[0], [tmp_path / "shared", tmp_path / "baseline"]
    train(labels, runs[0], val=labels, settings=chosen | {"runtime.images_per_pass": 2}, devices=2)
    train(labels, runs[1], val=labels, settings=PLAIN | {"gambler.enabled": False})
    ours, theirs = (open_checkpoint(run).tensors("detector.") for run in runs)
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-5)
    assert all(line["tip_loss"] > 0 for line in read_lines(runs[0] / "metrics.jsonl"))


def test_a_process_that_has_failed_does_not_wait_to_end_the_group(monkeypatch):
    calls = []
    for name in ("init_process_group", "all_gather_object", "destroy_process_group"):
        monkeypatch.setattr(torch.distributed, name, lambda *given, name=name: calls.append(name))
    with pytest.raises(MemoryError), World(0, 2).process_group(torch.device("cpu")):
        raise MemoryError
    assert calls == ["init_process_group", "all_gather_object"]
    with World(0, 2).process_group(torch.device("cpu")):
        calls.clear()
    assert calls == ["all_gather_object", "destroy_process_group"]


MISHAPS = """
class Unlucky(Learner):
    "Overflows once in the second process alone, and breaks an image once training is under way."

    calls = 0

    def forward(self, game):
        self.calls += 1
        bets = super().forward(game).float()
        if bets.requires_grad:
            bets.register_hook(lambda gradient: gradient / 1000)  # far from overflowing by itself
        if self.calls == 2 and torch.distributed.get_rank() == 1:
            bets.register_hook(lambda gradient: gradient * float("inf"))
            for path in BREAKING:
                open(path, "wb").close()
        return bets
"""


def test_one_process_overflows_or_loses_an_image_and_all_go_on_alike(scenes, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data")
    breaking = [sorted((data / split).iterdir())[-1] for split in ("train", "val")]
    code = f"{LEARNER}{MISHAPS}BREAKING = {list(map(str, breaking))}"
    chosen = TINY | {"runtime.precision": "float16", "runtime.workers": 1, "schedule.batch_size": 8}
    run, weighting = tmp_path / "run", f"{write(tmp_path / 'own.py', code)}:Unlucky"
    scores = train(data, run, settings=chosen, weighting=weighting, devices=2)
    lines = [line for line in read_lines(run / "metrics.jsonl") if line["phase"] == "gambler"]
    assert [line["skipped"] for line in lines] == [0, 1, 0, 0]
    assert [line["loss_scale"] for line in lines] == [65536, 65536, 32768, 32768]
    assert read(run / "run.json")["lost"] == [path.name for path in breaking]
    assert len(scores.matches.truth.image_ids) == 5
