import os
import tempfile

import pytest

from gamblerlab.caches import cache_folder
from support import write


@pytest.fixture
def usual_place(tmp_path, monkeypatch):
    """Where the cache goes for a user whose own caches cannot be written."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(write(tmp_path / "file", "") / "caches"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / f"gamblerlab-{os.getuid()}"


def test_the_users_own_caches_come_first(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "new"))
    assert cache_folder() == tmp_path / "new/gamblerlab"


def test_without_them_the_cache_is_private(usual_place):
    assert cache_folder() == usual_place
    assert usual_place.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("kind", ["open to all", "link", "file"])
def test_a_place_that_another_could_have_prepared_is_not_used(usual_place, tmp_path, kind):
    if kind == "link":
        usual_place.symlink_to(tempfile.mkdtemp())
    elif kind == "file":
        usual_place.touch(0o600)
    else:
        usual_place.mkdir()
        usual_place.chmod(0o777)
    assert cache_folder().resolve() != usual_place.resolve()
    assert cache_folder().stat().st_mode & 0o777 == 0o700
