"""Starting the processes of a run on this machine, and ending them together."""

import atexit
import logging
import multiprocessing
import os
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch.multiprocessing.spawn import ProcessException, start_processes

from gamblerlab.errors import DivergenceError, InputError, Interrupted, ProcessError
from gamblerlab.training.distributed import World
from gamblerlab.training.stopping import stop_requests

GRACE = 5  # seconds that the others get to end by themselves, once one has failed


def launch(work: Callable[[World], object], size: int) -> None:
    """Run `work` in `size` new processes, and raise what stopped them, if anything did."""
    failures = multiprocessing.get_context("spawn").SimpleQueue()
    level = logging.getLogger("gamblerlab").getEffectiveLevel()
    with TemporaryDirectory() as folder, stop_requests() as stops:
        arguments = (work, size, Path(folder, "meeting").as_uri(), failures, level)
        context = start_processes(_worker, arguments, size, join=False)
        assert context is not None
        passed_on = False
        try:
            while not context.join(0.2, GRACE):
                if stops and not passed_on:
                    passed_on = True
                    for process in context.processes:
                        process.terminate()  # a request to save and stop
        except ProcessException as error:
            if failures.empty():
                cause = str(error).strip().splitlines()[-1]
                advice = "Continue from the last checkpoint with --resume."
                raise ProcessError(f"A training process failed: {cause}\n{advice}") from error
        finally:
            for process in context.processes:
                process.kill()
    if not failures.empty():
        failure = failures.get()
        raise (
            Interrupted(str(failure), stops[0])
            if stops and isinstance(failure, Interrupted)
            else failure
        )


def _worker(
    rank: int,
    work: Callable[[World], object],
    size: int,
    init_method: str,
    failures: Any,
    level: int,
) -> None:
    logging.getLogger("gamblerlab").setLevel(level)
    logging.getLogger("gamblerlab").addHandler(logging.StreamHandler())
    logging.getLogger("gamblerlab").propagate = False
    torch.set_num_threads(max(1, torch.get_num_threads() // size))
    if sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # one machine needs no open port
    try:
        work(World(rank, size, rank, size, init_method))
    except BaseException as error:
        # Python's own exit would destroy the process group, and there NCCL can wait for the others.
        atexit.register(os._exit, 1)
        if not isinstance(error, InputError | DivergenceError | Interrupted | OSError):
            raise
        failures.put(error)
        sys.exit(1)
