"""Training a study's runs: one by one, side by side on this machine, or on Slurm.

Each executor returns every task's failure, or `None`. One failure never stops the others.
"""

import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from queue import SimpleQueue
from threading import Event, Thread
from typing import Any

import torch

from gamblerlab.errors import DivergenceError, InputError, Interrupted
from gamblerlab.runs.folder import RunFolder
from gamblerlab.runs.resolve import flatten
from gamblerlab.studies.planning import Task
from gamblerlab.training.train import train

log = logging.getLogger(__name__)

Failures = list[str | None]
SLURM_DEFAULTS = {"timeout_min": 24 * 60, "gpus_per_node": 1, "cpus_per_task": 8, "mem_gb": 16}
# Slurm's other ways to ask for the same thing, which it refuses beside the default or adds to it.
_ALTERNATIVES = {
    "gpus_per_node": ("gpus", "gpus_per_task", "gres"),
    "cpus_per_task": ("cpus_per_gpu",),
    "mem_gb": ("mem", "mem_per_cpu", "mem_per_gpu"),
}
QUEUE_INTERVAL = 30  # seconds between looks at Slurm's queue
MAX_REQUEUES = 100


def run_task(task: Task, device: str | None = None) -> str | None:
    sources = task.sources
    named = {} if sources.held_out else {"val": sources.val.data, "val_split": sources.val.split}
    try:
        train(
            task.data,
            task.out,
            split=None if task.variant else sources.train.split,
            images=sources.train.images,
            settings=flatten(task.settings) | ({"runtime.device": device} if device else {}),
            resume=True,
            **task.plugins,  # type: ignore[arg-type]
            **named,  # type: ignore[arg-type]
        )
    except (InputError, DivergenceError) as error:
        return str(error)
    except Exception as error:  # such as running out of memory, which the next run may not
        log.debug("%s failed", task.out, exc_info=True)
        return f"{type(error).__name__}: {error}"
    run = RunFolder(task.out)
    if run.finished and (left_out := run.record.left_out):
        run.reopen()  # its scores cannot stand beside the others', and resuming validates again
        return f"Validation images broke, such as image {left_out[0]}. Restore them."
    return None


def run_here(tasks: list[Task], jobs: int | None) -> Failures:
    """`jobs` at a time, by default one per GPU."""
    gpus = (
        torch.cuda.device_count()
        if all(task.settings.runtime.device == "auto" for task in tasks)
        else 0
    )
    jobs = min(jobs or max(1, gpus), len(tasks))
    if jobs > 1:
        devices = [f"cuda:{slot % gpus}" if gpus else None for slot in range(jobs)]
        return _side_by_side(tasks, devices)
    failures = []
    for at, task in enumerate(tasks, 1):
        log.info("Run %d of %d: %s", at, len(tasks), task.out.name)
        failures.append(run_task(task))
    return failures


def _settle_in(threads: int) -> None:
    torch.set_num_threads(threads)
    logging.getLogger("gamblerlab").setLevel(logging.ERROR)  # the study has given the warnings
    Thread(target=_stop_with_parent, daemon=True).start()


def _stop_with_parent() -> None:
    """A run that outlived its study would keep its folder locked, and its GPU."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    while True:  # training takes this as a request to save and stop; after that it is fatal
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(1)


def _side_by_side(tasks: list[Task], devices: list[str | None]) -> Failures:
    """Each run has a process of its own, so that its death is its own too."""
    free: SimpleQueue[str | None] = SimpleQueue()
    for device in devices:
        free.put(device)
    threads, stopping = max(1, torch.get_num_threads() // len(devices)), Event()
    context = multiprocessing.get_context("spawn")

    def supervise(task: Task) -> str | None:
        if stopping.is_set():
            return "Not started."
        device = free.get()
        log.info("Starting %s%s.", task.out.name, f" on {device}" if device else "")
        try:
            with ProcessPoolExecutor(1, context, _settle_in, (threads,)) as pool:
                return pool.submit(run_task, task, device).result()
        except BrokenProcessPool:
            return "Its process was killed."
        except KeyboardInterrupt:
            stopping.set()
            raise
        finally:
            free.put(device)

    with ThreadPoolExecutor(len(devices)) as pool:
        try:
            return list(pool.map(supervise, tasks))
        except KeyboardInterrupt:
            stopping.set()
            for process in multiprocessing.active_children():
                process.terminate()  # a request to save and stop
            raise


class _Requeued:
    """A task that saves when told to stop. It goes back in the queue only on submitit's warning.

    That comes when time is up. `scancel` sends a bare SIGTERM, and so does Slurm when it takes
    the node away, after which it requeues the job itself.
    """

    def __init__(self, device: str | None) -> None:
        self.device = device  # in place of "auto"

    def __call__(self, task: Task) -> str | None:
        requeue: Any = signal.getsignal(signal.SIGUSR2)
        idle, time_is_up = signal.getsignal(signal.SIGTERM), Event()

        def warned(number: int, frame: object) -> None:
            if signal.getsignal(signal.SIGTERM) == idle:
                requeue(number, frame)  # no update is under way
            time_is_up.set()
            signal.raise_signal(signal.SIGTERM)

        signal.signal(signal.SIGUSR2, warned)
        try:
            return run_task(task, self.device if task.settings.runtime.device == "auto" else None)
        except Interrupted as stop:
            if time_is_up.is_set():
                requeue(signal.SIGUSR2, None)
            sys.exit(128 + stop.signal)  # with no result, as the job may yet be run again

    def checkpoint(self, task: Task) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, task)


def slurm_request(options: Mapping[str, Any]) -> tuple[dict[str, Any], str | None]:
    """The options with our defaults, and the device that such a job must find."""
    asked = {name.removeprefix("slurm_"): value for name, value in options.items()}
    more = asked.get("additional_parameters") or {}
    asked |= {name.replace("-", "_"): value for name, value in more.items()}
    if "gpu" not in str(asked.get("gres")):
        asked.pop("gres", None)
    defaults = {
        name: value
        for name, value in SLURM_DEFAULTS.items()
        if not asked.keys() & {name, *_ALTERNATIVES.get(name, ())}
    }
    gpus = [
        (defaults | asked).get(name) for name in ("gpus_per_node", *_ALTERNATIVES["gpus_per_node"])
    ]
    wanted = any(each and str(each).rpartition(":")[2] != "0" for each in gpus)
    return defaults | dict(options), "cuda" if wanted else None


def _wait_in_queue(jobs: list[Any]) -> list[Any]:
    """Wait for Slurm's jobs, and return those that left its queue with no result.

    submitit learns of that only from Slurm's accounting, and without it would wait for ever.
    """
    command = ["squeue", "--noheader", "--all", "--array", f"--user={os.getuid()}", "--format=%i"]
    seen: set[str] = set()
    gone: set[str] = set()
    while True:
        listed = subprocess.run(command, capture_output=True, text=True)
        if listed.returncode == 0:
            seen.update(listed.stdout.split())
            gone = seen - set(listed.stdout.split())
        for _ in range(QUEUE_INTERVAL):  # which also lets the results of those gone reach this disk
            if all(job.done() for job in jobs):
                return []
            time.sleep(1)
        waiting = [job for job in jobs if not job.done()]
        if all(job.job_id in gone for job in waiting):
            return waiting


def run_submitted(
    tasks: list[Task], folder: Path, cluster: str, options: Mapping[str, Any]
) -> Failures:
    """`options` are submitit's. The `cluster` is "slurm", or "local" to rehearse without one."""
    import submitit

    try:
        request, device = {"timeout_min": SLURM_DEFAULTS["timeout_min"], **options}, None
        if cluster == "slurm":
            request, device = slurm_request(options)
        executor = submitit.AutoExecutor(
            folder, cluster, **{f"{cluster}_max_num_timeout": MAX_REQUEUES}
        )
        executor.update_parameters(**{"name": "gamblerlab"} | request)
        jobs = executor.map_array(_Requeued(device), tasks)
    except (RuntimeError, NameError, AssertionError, ValueError, AttributeError) as error:
        raise InputError(f"Cannot submit to {cluster}: {error}") from error
    log.info("Submitted %d runs; their logs are in %s.", len(jobs), folder)

    def outcome(job: Any) -> str | None:
        if job in gone:
            return f"Job {job.job_id} was cancelled or killed. Its log is {job.paths.stderr}."
        try:
            return job.result()
        except submitit.core.utils.UncompletedJobError:
            return (
                f"Job {job.job_id} did not complete ({job.state}). Its log is {job.paths.stderr}."
            )

    try:
        gone = _wait_in_queue(jobs) if cluster == "slurm" else []
        return list(map(outcome, jobs))
    except KeyboardInterrupt:
        for job in jobs:
            job.cancel(check=False)
        raise
