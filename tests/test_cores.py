import os

import pytest

from gamblerlab import cores
from support import write

V1 = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("memberships", "limits", "expected"),
    [
        ("", {}, 12),
        ("0::/", {"cpu.max": "max 100000\n"}, 12),
        ("0::/", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/", {"cpu.max": "5000 100000\n"}, 1),
        ("0::/", {"cpu.max": "6400000 100000\n"}, 12),
        ("0::/job/step", {"job/cpu.max": "400000 100000", "job/step/cpu.max": "max 100000"}, 4),
        ("3:cpuset:/a\n2:cpu,cpuacct:/docker/a", V1 | {"cpu/cpu.cfs_quota_us": "200000\n"}, 2),
        ("2:cpu,cpuacct:/", V1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, 12),
    ],
)
def test_affinity_and_quotas_limit_the_cores(tmp_path, monkeypatch, memberships, limits, expected):
    for name, text in limits.items():
        write(tmp_path / name, text)
    monkeypatch.setattr(cores, "_MEMBERSHIPS", write(tmp_path / "cgroup", memberships))
    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(12)), raising=False)
    assert cores.usable_cores() == expected


@pytest.mark.parametrize(
    ("memberships", "limits", "expected"),
    [
        ("0::/", {"memory.max": "max\n"}, 4000 * 4000),
        ("0::/job/step", {"job/memory.max": "5000\n", "job/step/memory.max": "max"}, 5000),
        ("4:memory:/a", {"memory/a/memory.limit_in_bytes": "7000\n"}, 7000),
        ("4:memory:/", {"memory/memory.limit_in_bytes": "9223372036854771712\n"}, 4000 * 4000),
    ],
)
def test_a_cgroup_limits_the_memory(tmp_path, monkeypatch, memberships, limits, expected):
    for name, text in limits.items():
        write(tmp_path / name, text)
    monkeypatch.setattr(cores, "_MEMBERSHIPS", write(tmp_path / "cgroup", memberships))
    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sysconf", lambda name: 4000)
    assert cores.usable_memory() == expected


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [({}, "10000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "ACTIVE"}, None)],
)
def test_threads_spin_less_unless_the_user_has_said_how(monkeypatch, chosen, expected):
    monkeypatch.setattr(os, "environ", dict(chosen))
    cores.spare_shared_cores()
    assert os.environ.get("GOMP_SPINCOUNT") == expected
