"""With `GAMBLERLAB_TEST_DEVICE=cpu` the CPU stands in, which checks only these tests."""

import os
import shutil

import pytest
import torch

from gamblerlab import diagnose, predict, train
from gamblerlab.runs.settings import RuntimeSettings
from gamblerlab.training.checkpoints import open_checkpoint
from gamblerlab.training.hardware import choose_hardware
from support import TINY, read_lines

GPU = os.environ.get("GAMBLERLAB_TEST_DEVICE", "cuda")
pytestmark = pytest.mark.skipif(
    GPU == "cuda" and not torch.cuda.is_available(), reason="needs a GPU"
)
DEVICES = {"cpu": "cpu", "cuda": GPU}
SETTINGS = TINY | {"runtime.save_every": 2}


def losses(run):
    return [line["loss"] for line in read_lines(run / "metrics.jsonl")]


@pytest.fixture(scope="module")
def runs(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("devices")
    for device in ("cpu", "cuda"):
        chosen = {"runtime.device": DEVICES[device], "runtime.precision": "float32"}
        train(scenes, folder / device, settings=SETTINGS | chosen)
    return folder


def test_both_phases_follow_the_cpu_in_float32_and_under_autocast(runs, scenes, tmp_path):
    assert losses(runs / "cuda") == pytest.approx(losses(runs / "cpu"), rel=0.03)
    chosen = {"runtime.device": GPU, "runtime.precision": "bfloat16"}
    train(scenes, tmp_path / "run", settings=SETTINGS | chosen)
    assert losses(tmp_path / "run") == pytest.approx(losses(runs / "cpu"), rel=0.1)


@pytest.mark.parametrize(("first", "then"), [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")])
def test_resuming_on_either_device(runs, scenes, tmp_path, first, then):
    later = shutil.ignore_patterns("results.json", "evaluation.json", "step-00000[46]*")
    run = shutil.copytree(runs / first, tmp_path / "run", ignore=later)
    train(scenes, run, settings={"runtime.device": DEVICES[then]}, resume=True)
    assert open_checkpoint(run).header.updates == {"detector": 6, "gambler": 4}
    assert losses(run) == pytest.approx(losses(runs / first), rel=0.03)


def test_a_gpu_checkpoint_gives_the_same_answers_on_the_cpu(runs, scenes):
    scores = [predict(runs / "cuda", scenes, device=each)["score"].max() for each in ("cpu", GPU)]
    assert scores[0] == pytest.approx(scores[1], rel=0.02)
    won = [
        diagnose(runs / "cuda", device=each, batches=1).winnings["value"] for each in ("cpu", GPU)
    ]
    assert won[0].tolist() == pytest.approx(won[1].tolist(), rel=0.02)


def test_a_tipster_follows_the_cpu(scenes, tmp_path):
    chosen = SETTINGS | {"gambler.player": "tipster", "gambler.sharpness": 1}
    for device, precision in (("cpu", "float32"), ("cuda", "bfloat16")):
        own = {"runtime.device": DEVICES[device], "runtime.precision": precision}
        train(scenes, tmp_path / device, settings=chosen | own)
    assert losses(tmp_path / "cuda") == pytest.approx(losses(tmp_path / "cpu"), rel=0.1)


def test_float32_convolutions_keep_all_of_their_bits():
    """TF32 would be off by about 3e-4."""
    hardware = choose_hardware(RuntimeSettings(GPU, "float32"))
    random = torch.Generator().manual_seed(0)
    given = [torch.randn(shape, generator=random) for shape in ((8, 64, 32, 32), (64, 64, 3, 3))]
    exact = torch.conv2d(*(each.double() for each in given))
    found = torch.conv2d(*(each.to(hardware.device) for each in given)).cpu()
    assert (found - exact).norm() / exact.norm() < 3e-5


def test_float16_starts_where_float32_does_and_both_players_learn(runs, scenes, tmp_path):
    chosen = {"runtime.device": GPU, "runtime.precision": "float16", "schedule.steps": 15}
    train(scenes, tmp_path / "run", settings=SETTINGS | chosen)
    assert losses(tmp_path / "run")[0] == pytest.approx(losses(runs / "cpu")[0], rel=0.03)
    taken = [line for line in read_lines(tmp_path / "run/metrics.jsonl") if not line["skipped"]]
    assert {line["phase"] for line in taken} == {"detector", "gambler"}


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_train_together(scenes, tmp_path):
    train(scenes, tmp_path / "run", settings=SETTINGS | {"runtime.device": GPU}, devices=2)
    assert open_checkpoint(tmp_path / "run").header.updates == {"detector": 6, "gambler": 4}
