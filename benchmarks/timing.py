"""Whole processes, timed side by side."""

import compileall
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# A fresh, small process starts each command, as a child's peak memory starts from its parent's.
_MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float


@cache
def compile_sources(checkout):
    """As installing does, and as it has done for the peers."""
    for package in ("gamblerlab", "cli"):
        compileall.compile_dir(checkout / package, quiet=2)


def ours(*arguments):
    compile_sources(ROOT)
    return [sys.executable, "-m", "gamblerlab_cli", *arguments]


def script(code, *arguments):
    return [sys.executable, "-c", code, *arguments]


def measure(command, repeats=3):
    """The median of `repeats` runs."""
    runs = []
    for _ in range(repeats):
        os.sync()  # so that no command waits for the last one's writes
        done = subprocess.run(script(_MEASURE, *map(str, command)), capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        runs.append([float(value) for value in done.stdout.split()])
    seconds, kilobytes = map(statistics.median, zip(*runs, strict=True))
    return Cost(seconds, kilobytes * 1024 / 1e9)


def report(name, cost, peer=None):
    line = f"{name:<44}{cost.seconds:8.2f} s{cost.gigabytes:7.2f} GB"
    if peer:
        line += f"{peer.seconds / cost.seconds:8.1f}x the speed"
        line += f"{cost.gigabytes / peer.gigabytes:7.2f}x the memory"
    print(line, flush=True)
