"""Slurm's signals, options and queue, through submitit and with stand-ins for Slurm's commands."""

import shutil
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import filelock
import pytest

from gamblerlab.errors import InputError
from gamblerlab.runs.folder import RunFolder
from gamblerlab.runs.resolve import resolve
from gamblerlab.runs.sources import choose_sources
from gamblerlab.studies import executors
from gamblerlab.studies.planning import Task
from gamblerlab.training import loop
from support import COMMAND, TINY, as_options, write


def task_for(scenes, out, device="cpu"):
    sources, _ = choose_sources(scenes, None, None, None, None)
    return Task(out, scenes, sources, resolve(TINY | {"runtime.device": device}), None, {})


@pytest.fixture
def requeued():
    """Handlers as submitit sets them: it ignores SIGTERM, and requeues and exits on SIGUSR2."""
    calls = []

    def requeue(number, frame):
        calls.append(number)
        sys.exit(-1)

    handlers = {signal.SIGTERM: lambda number, frame: None, signal.SIGUSR2: requeue}
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    yield calls
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.parametrize(
    ("numbers", "times"),
    [
        pytest.param([signal.SIGTERM], 0, id="scancel"),
        pytest.param([signal.SIGUSR2], 1, id="time is up"),
        pytest.param([signal.SIGTERM, signal.SIGUSR2], 1, id="preempted with a warning"),
    ],
)
def test_a_job_saves_and_is_requeued_only_if_warned(
    scenes, tmp_path, monkeypatch, requeued, numbers, times
):
    update = loop.update

    def signalled(state, *rest):
        if state.updates["detector"] == 1:
            for number in numbers:
                signal.raise_signal(number)
        return update(state, *rest)

    monkeypatch.setattr(loop, "update", signalled)
    with pytest.raises(SystemExit):
        executors._Requeued(None)(task_for(scenes, tmp_path))
    assert (RunFolder(tmp_path).saved_step, len(requeued)) == (2, times)


def test_a_job_that_was_given_a_gpu_does_not_train_on_the_cpu(
    scenes, tmp_path, requeued, monkeypatch
):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    failure = executors._Requeued("cuda")(task_for(scenes, tmp_path / "a", "auto"))
    assert "torch" in failure
    assert not (tmp_path / "a").exists()
    assert executors._Requeued("cuda")(task_for(scenes, tmp_path / "b", "cpu")) is None


def test_a_run_that_lost_a_validation_image_is_missing_until_that_is_back(
    scenes, tmp_path, monkeypatch
):
    data, update = shutil.copytree(scenes, tmp_path / "data"), loop.update
    image, task = min((data / "val").iterdir()), task_for(data, tmp_path / "run")
    monkeypatch.setattr(loop, "update", lambda *given: image.write_bytes(b"") or update(*given))
    assert "Validation images broke" in executors.run_task(task)
    assert not task.finished
    shutil.copy(scenes / "val" / image.name, image)
    assert executors.run_task(task) is None  # an update would have broken it again
    assert task.finished


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """`sbatch` keeps the script. The job is in the queue once, and there is no accounting."""
    scripts = {
        "sbatch": f'cat "$1" > {tmp_path}/script; echo Submitted batch job 7',
        "squeue": f"[ -e {tmp_path}/asked ] || echo 7; touch {tmp_path}/asked",
        "sacct": "exit 1",
        "srun": "",
    }
    for name, script in scripts.items():
        write(tmp_path / "bin" / name, f"#!/bin/sh\n{script}\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    monkeypatch.setattr(executors, "time", SimpleNamespace(sleep=lambda seconds: None))
    return tmp_path / "script"


@pytest.mark.parametrize(
    ("options", "asked", "device"),
    [
        ({}, {"--mem=16GB", "--gpus-per-node=1"}, "cuda"),
        ({"mem_gb": 40, "gpus_per_node": 0}, {"--mem=40GB", "--gpus-per-node=0"}, None),
        (
            {"slurm_mem_per_gpu": "9G", "slurm_gres": "gpu:a100:1"},
            {"--mem-per-gpu=9G", "--gres=gpu:a100:1"},
            "cuda",
        ),
        ({"slurm_gres": "disk:9"}, {"--mem=16GB", "--gpus-per-node=1", "--gres=disk:9"}, "cuda"),
        (
            {"slurm_additional_parameters": {"mem-per-cpu": "2G", "gpus": 1}},
            {"--mem-per-cpu=2G", "--gpus=1"},
            "cuda",
        ),
    ],
)
def test_what_a_job_asks_for_and_that_the_study_sees_it_vanish(
    scenes, tmp_path, slurm, options, asked, device
):
    [failure] = executors.run_submitted([task_for(scenes, tmp_path)], tmp_path, "slurm", options)
    assert failure.startswith("Job 7 was cancelled or killed.")
    words = slurm.read_text().split()
    assert {word for word in words if word.startswith(("--mem", "--gpus", "--gres"))} == asked
    assert executors.slurm_request(options)[1] == device


def test_a_misspelt_option_is_refused(scenes, tmp_path, slurm):
    with pytest.raises(InputError, match="slurm_memory"):
        executors.run_submitted(
            [task_for(scenes, tmp_path)], tmp_path, "slurm", {"slurm_memory": 1}
        )


def test_runs_side_by_side_save_and_end_when_their_study_is_killed(scenes, tmp_path):
    design = write(tmp_path / "s.toml", "seeds = [0, 1]\n[arms.one]\n[arms.same]\n")
    arguments = ["study", design, "--data", scenes, "--out", tmp_path / "out", "--jobs", 2]
    chosen = as_options(TINY | {"schedule.steps": 2000, "runtime.save_every": 2000})
    with subprocess.Popen(
        [*COMMAND, *map(str, arguments), *chosen], stderr=subprocess.PIPE
    ) as study:
        while (
            sum(bool(each.stat().st_size) for each in tmp_path.glob("out/runs/*/metrics.jsonl")) < 2
        ):
            assert study.poll() is None, study.stderr.read()
            time.sleep(0.05)
        study.kill()
        study.communicate(timeout=60)  # until the last process that shares its stderr has ended
    for run in map(RunFolder, tmp_path.glob("out/runs/*")):
        with filelock.FileLock(run.path / ".lock", timeout=0):
            assert len(run.checkpoints()) == 1
            assert not run.finished
