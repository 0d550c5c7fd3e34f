"""The cores and memory that this process may use: in a container or a job, less than it sees."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

SPINS = 10_000  # enough to bridge the gap between two operations
_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """The least of the affinity mask's cores and of every CPU quota above this process."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = _limits("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return min([allowed or 1, *(math.ceil(own[0] / own[1]) for own in quotas if len(own) == 2)])


def usable_memory() -> int:
    """The least of the machine's bytes and of every limit above this process; 0 if unknown."""
    if not hasattr(os, "sysconf"):
        return 0
    limits = (words[0] for words in _limits("memory", ["memory.limit_in_bytes"]))
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def spare_shared_cores() -> None:
    """Have torch's idle threads sleep soon. This works only before torch is imported.

    By default they spin for milliseconds. Beside other work that uses up their share of a core, and
    every operation then waits for a thread that is not running.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(SPINS))


def _limits(controller: str, old_names: list[str]) -> Iterator[list[int]]:
    """The numbers of each cgroup that sets a limit. `old_names` hold them in version 1."""
    for line in _read(_MEMBERSHIPS).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers == "":  # version 2
            root, names = _CGROUPS, [f"{controller}.max"]
        elif controller in controllers.split(","):
            root, names = _CGROUPS / controller, old_names
        else:
            continue
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            words = [word for name in names for word in _read(root / folder / name).split()]
            if words and words[0].isdigit():  # no limit is "max" or -1
                yield list(map(int, words))


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
