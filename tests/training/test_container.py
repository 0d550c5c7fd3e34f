"""The commands as a container runs them. Setting that up takes Linux and root."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import gamblerlab
import gamblerlab_cli
from support import COMMAND, TINY, as_options, read

# In a mount namespace of its own: the install is read-only, and shared memory is 64 MB. The user
# has no name and no home, and keeps only the right to read, since Python may lie in root's home.
CONTAINER = """
mount --bind -o ro "$PYTHONPATH" "$PYTHONPATH" && mount -t tmpfs -o size=64m none /dev/shm &&
exec setpriv --reuid=54321 --regid=54321 --clear-groups \
    --inh-caps=+dac_read_search --ambient-caps=+dac_read_search "$@"
"""


def can_contain():
    tools = shutil.which("unshare") and shutil.which("setpriv") and os.getuid() == 0
    trial = ["unshare", "--mount", "sh", "-c", CONTAINER, "sh", "true"]
    environment = os.environ | {"PYTHONPATH": sys.prefix}
    return tools and subprocess.run(trial, env=environment, capture_output=True).returncode == 0


def test_an_unprivileged_user_with_no_home_trains_and_evaluates_from_a_read_only_install(scenes):
    if not can_contain():
        pytest.skip("needs root, unshare and setpriv")
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        install, work = Path(name, "install"), Path(name, "work")
        for package in (gamblerlab, gamblerlab_cli):
            shutil.copytree(package.__path__[0], install / package.__name__)
        work.mkdir()
        work.chmod(0o777)
        data = shutil.copytree(scenes, Path(name, "data"))
        data.chmod(0o755)
        environment = {"PATH": os.environ["PATH"], "PYTHONPATH": install, "TMPDIR": work}
        environment |= {"HOME": "/nonexistent", "OMP_NUM_THREADS": "1"}

        def run(*arguments):
            command = ["unshare", "--mount", "sh", "-c", CONTAINER, "sh", *COMMAND, *arguments]
            done = subprocess.run(
                command, cwd=install, env=environment, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr
            return done.stdout

        run("train", data, "--out", work / "run", *as_options(TINY | {"runtime.workers": 2}))
        scores = json.loads(run("evaluate", data, work / "run/results.json", "--json"))
        assert scores["AP"] == read(work / "run/evaluation.json")["AP"]
        assert list(work.glob("gamblerlab-54321/numba/*/*.nbi"))
