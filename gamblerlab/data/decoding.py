"""Finding the images whose header is sound and whose pixels are not."""

import hashlib
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gamblerlab.caches import cache_folder
from gamblerlab.cores import usable_cores
from gamblerlab.data.images import ImageFile, read_image
from gamblerlab.errors import InputError
from gamblerlab.files import write_bytes
from gamblerlab.progress import progress_bar

MAX_THREADS = 16
MAX_REMEMBERED = 4_000_000  # images, at 8 bytes each
_ROUND = 256  # images in hand at once, which is all that Ctrl-C has to wait for
_JPEG, _SCAN = b"\xff\xd8", b"\xff\xda"
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7]")  # within a scan, any but a restart


def undecodable(files: Sequence[ImageFile]) -> list[str]:
    """Why each broken image cannot be decoded. A sound one is decoded once, until it changes."""
    memory = cache_folder() / "sound-images"
    stamps = np.array([_stamp(file.path) for file in files], np.uint64)
    new = np.flatnonzero(~np.isin(stamps, _recall(memory)))
    sound, faults, headers = [], [], set[int]()
    threads = min(MAX_THREADS, usable_cores())
    try:
        with (
            ThreadPoolExecutor(threads) as pool,
            progress_bar("Checking images", len(new), shown=len(new) > 0) as advance,
        ):
            for start in range(0, len(new), _ROUND):
                rows = new[start : start + _ROUND]
                parts = [[files[row] for row in own] for own in np.array_split(rows, threads)]
                found = pool.map(lambda own: [_fault(file, headers) for file in own], parts)
                for row, fault in zip(rows, chain.from_iterable(found), strict=True):
                    if fault:
                        faults.append(fault)
                    else:
                        sound.append(row)
                    advance(1, "")
    finally:
        if sound:
            with suppress(OSError):  # a full cache costs only time
                known = np.concatenate([_recall(memory), stamps[sound]])
                write_bytes(memory, known[-MAX_REMEMBERED:].tobytes())
    return faults


def _stamp(path: Path) -> int:
    found = path.stat()
    state = f" {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}".encode()
    digest = hashlib.blake2b(os.fsencode(path.absolute()) + state, digest_size=8)
    return int.from_bytes(digest.digest())


def _recall(memory: Path) -> NDArray[np.uint64]:
    try:
        return np.fromfile(memory, np.uint64)
    except OSError:
        return np.empty(0, np.uint64)


def _fault(file: ImageFile, sound_headers: set[int]) -> str | None:
    header = _header_of_whole_jpeg(file.path)
    if header in sound_headers:
        return None
    try:
        read_image(file, (1, 1))  # all of a JPEG's data is read even at an eighth of its size
    except InputError as error:
        return str(error).removesuffix(".")
    if header is not None:
        sound_headers.add(header)
    return None


def _header_of_whole_jpeg(path: Path) -> int | None:
    """A hash of the header, if one scan follows it and runs unbroken to the end marker.

    libjpeg decodes any such scan. So the file is as sound as another that has its header.
    """
    content = path.read_bytes() if path.suffix.lower() in (".jpg", ".jpeg") else b""
    if not content.startswith(_JPEG) or (scan := content.find(_SCAN)) < 0:
        return None
    marker = _MARKER.search(content, scan + 2)
    whole = marker and marker.start() == len(content) - 2 and marker[0] == b"\xff\xd9"
    pixels = scan + 2 + int.from_bytes(content[scan + 2 : scan + 4])
    return hash(content[:pixels]) if whole else None
