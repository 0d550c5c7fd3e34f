import shutil

import pytest
import torch

from gamblerlab import diagnose, predict, train
from gamblerlab.training.checkpoints import open_checkpoint
from support import TINY, read_lines

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SETTINGS = TINY | {"runtime.save_every": 2}


def losses(run):
    return [line["loss"] for line in read_lines(run / "metrics.jsonl")]


@pytest.fixture(scope="module")
def runs(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("devices")
    for device in ("cpu", "cuda"):
        chosen = {"runtime.device": device, "runtime.precision": "float32"}
        train(scenes, folder / device, settings=SETTINGS | chosen)
    return folder


def test_both_phases_follow_the_cpu_in_float32_and_under_autocast(runs, scenes, tmp_path):
    assert losses(runs / "cuda") == pytest.approx(losses(runs / "cpu"), rel=0.03)
    chosen = {"runtime.device": "cuda", "runtime.precision": "bfloat16"}
    train(scenes, tmp_path / "run", settings=SETTINGS | chosen)
    assert losses(tmp_path / "run") == pytest.approx(losses(runs / "cpu"), rel=0.1)


@pytest.mark.parametrize(("first", "then"), [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")])
def test_resuming_on_either_device(runs, scenes, tmp_path, first, then):
    later = shutil.ignore_patterns("results.json", "evaluation.json", "step-00000[46]*")
    run = shutil.copytree(runs / first, tmp_path / "run", ignore=later)
    train(scenes, run, settings={"runtime.device": then}, resume=True)
    assert open_checkpoint(run).header.updates == {"detector": 6, "gambler": 4}
    assert losses(run) == pytest.approx(losses(runs / first), rel=0.03)


def test_a_gpu_checkpoint_gives_the_same_answers_on_the_cpu(runs, scenes):
    scores = [
        predict(runs / "cuda", scenes, device=each)["score"].max() for each in ("cpu", "cuda")
    ]
    assert scores[0] == pytest.approx(scores[1], rel=0.02)
    won = [
        diagnose(runs / "cuda", device=each, batches=1).winnings["value"]
        for each in ("cpu", "cuda")
    ]
    assert won[0].tolist() == pytest.approx(won[1].tolist(), rel=0.02)


def test_a_tipster_follows_the_cpu(scenes, tmp_path):
    chosen = SETTINGS | {"gambler.player": "tipster", "gambler.sharpness": 1}
    for device, precision in (("cpu", "float32"), ("cuda", "bfloat16")):
        own = {"runtime.device": device, "runtime.precision": precision}
        train(scenes, tmp_path / device, settings=chosen | own)
    assert losses(tmp_path / "cuda") == pytest.approx(losses(tmp_path / "cpu"), rel=0.1)
