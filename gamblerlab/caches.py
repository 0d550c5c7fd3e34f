"""Where to keep what can be worked out again, on machines with a home folder and without."""

import atexit
import os
import shutil
import stat
import tempfile
from functools import cache
from pathlib import Path


def can_write(folder: Path) -> bool:
    """Whether files can be made in `folder`, once it and its parents have been."""
    if not folder.is_absolute():  # as "~" stays for a user without a home
        return False
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def _user_caches() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111


def cache_folder() -> Path:
    """gamblerlab's own among the user's caches, or else a private one among temporary files."""
    usual = _user_caches() / "gamblerlab"
    return usual if can_write(usual) else _private_folder(Path(tempfile.gettempdir()))


def settle_kernel_cache() -> None:
    """Call this before defining a numba kernel with `cache=True`.

    numba keeps such kernels beside their source or among the user's caches. Where it can write to
    neither, it refuses to define them.
    """
    if not any(map(can_write, (Path(__file__).with_name("__pycache__"), _user_caches() / "numba"))):
        import numba

        numba.config.CACHE_DIR = numba.config.CACHE_DIR or str(cache_folder() / "numba")


@cache
def _private_folder(shared: Path) -> Path:
    """Compiled code gets loaded from it, so nobody else may have made it or can write in it."""
    if hasattr(os, "getuid"):
        folder = shared / f"gamblerlab-{os.getuid()}"
        if not os.path.lexists(folder):
            folder.mkdir(0o700, exist_ok=True)
        found = folder.lstat()
        if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o77:
            return folder
    folder = Path(tempfile.mkdtemp(prefix="gamblerlab-", dir=shared))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
