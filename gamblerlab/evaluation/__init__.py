"""COCO and LVIS average precision, from a match table that can be re-weighted."""

from pathlib import Path

from gamblerlab.caches import cache_folder, can_write, user_caches

# numba keeps compiled kernels beside their source or among the user's caches. Where it can write
# to neither, it refuses to define them.
if not any(map(can_write, (Path(__file__).with_name("__pycache__"), user_caches() / "numba"))):
    import numba

    numba.config.CACHE_DIR = numba.config.CACHE_DIR or str(cache_folder() / "numba")
