"""Training a study's runs: one by one, side by side on this machine, or on Slurm.

Each executor returns every task's failure, or `None`. One failure never stops the others.
"""

import logging
import multiprocessing
import signal
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from queue import SimpleQueue
from threading import Event
from typing import Any

import torch

from gamblerlab.errors import DivergenceError, InputError, Interrupted
from gamblerlab.runs.resolve import flatten
from gamblerlab.studies.planning import Task
from gamblerlab.training.train import train

log = logging.getLogger(__name__)

Failures = list[str | None]
SLURM_DEFAULTS = {"timeout_min": 24 * 60, "gpus_per_node": 1, "cpus_per_task": 8}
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
            weighting=task.weighting,
            **named,  # type: ignore[arg-type]
        )
    except (InputError, DivergenceError) as error:
        return str(error)
    except Exception as error:  # such as running out of memory, which the next run may not
        log.debug("%s failed", task.out, exc_info=True)
        return f"{type(error).__name__}: {error}"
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
    """A task that saves, and goes back in the queue, when submitit warns that time is up."""

    def __call__(self, task: Task) -> str | None:
        requeue: Any = signal.getsignal(signal.SIGUSR2)
        idle = signal.getsignal(signal.SIGTERM)

        def warned(number: int, frame: object) -> None:
            if signal.getsignal(signal.SIGTERM) == idle:
                requeue(number, frame)  # no update is under way
            signal.raise_signal(signal.SIGTERM)

        signal.signal(signal.SIGUSR2, warned)
        try:
            return run_task(task)
        except Interrupted:
            requeue(signal.SIGUSR2, None)
            raise

    def checkpoint(self, task: Task) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, task)


def run_submitted(
    tasks: list[Task], folder: Path, cluster: str, options: Mapping[str, Any]
) -> Failures:
    """`options` are submitit's. The `cluster` is "slurm", or "local" to rehearse without one."""
    import submitit

    try:
        executor = submitit.AutoExecutor(
            folder, cluster, **{f"{cluster}_max_num_timeout": MAX_REQUEUES}
        )
        defaults = (
            SLURM_DEFAULTS if cluster == "slurm" else {"timeout_min": SLURM_DEFAULTS["timeout_min"]}
        )
        executor.update_parameters(name="gamblerlab", **(defaults | dict(options)))
        jobs = executor.map_array(_Requeued(), tasks)
    except (RuntimeError, NameError, AssertionError, ValueError) as error:
        raise InputError(f"Cannot submit to {cluster}: {error}") from error
    log.info("Submitted %d runs; their logs are in %s.", len(jobs), folder)

    def outcome(job: Any) -> str | None:
        try:
            return job.result()
        except submitit.core.utils.UncompletedJobError as error:
            return f"Job {job.job_id} did not complete: {str(error).splitlines()[0]}"

    try:
        return list(map(outcome, jobs))
    except KeyboardInterrupt:
        for job in jobs:
            job.cancel(check=False)
        raise
