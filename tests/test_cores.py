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
