"""How many cores this process may use, which in a container or a job is fewer than it sees."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """The least of the affinity mask's cores and of every CPU quota above this process."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([allowed or 1, *_quotas()])


def _quotas() -> Iterator[int]:
    for line in _read(_MEMBERSHIPS).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers == "":  # version 2
            root, names = _CGROUPS, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            root, names = _CGROUPS / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            words = [word for name in names for word in _read(root / folder / name).split()]
            if len(words) == 2 and words[0].isdigit():  # no quota is "max" or -1
                yield math.ceil(int(words[0]) / int(words[1]))


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
