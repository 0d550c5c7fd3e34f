"""File names as other computers wrote them.

Where there is a name for every image, names are strings: `pathlib` would take most of the time.
"""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from operator import attrgetter, eq
from pathlib import Path
from urllib.parse import unquote

from gamblerlab.data.dataset import Role
from gamblerlab.files import read_bytes, read_text

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpeg", ".jpg", ".mpo", ".pgm", ".png", ".ppm"}
    | {".tif", ".tiff", ".webp", ".heic", ".dng"}
)
IMAGE_FOLDERS = ("images", "jpegimages", "imgs", "img", "data")
LABEL_FOLDERS = ("annotations", "annotation", "labels", "anns")
_SMALL = 1 << 16
ROLES: dict[str, Role] = {
    "train": "train",
    "training": "train",
    "trainval": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "minival": "val",
    "test": "test",
    "testing": "test",
}


def role_of(name: str) -> Role | None:
    """The split that a name such as `instances_val2017` speaks of."""
    return next((ROLES[word] for word in re.findall("[a-z]+", name.lower()) if word in ROLES), None)


def fold(name: str) -> str:
    """A key that is equal for the names that Windows or macOS takes for one file."""
    return unicodedata.normalize("NFC", name).casefold()


def split_path(recorded: str) -> list[str]:
    return [part for part in recorded.replace("\\", "/").split("/") if part not in ("", ".")]


def base_name(recorded: str) -> str:
    return recorded.replace("\\", "/").rpartition("/")[2]


def stem_of(name: str) -> str:
    """A name that has an extension, without it."""
    return name.rpartition(".")[0]


def is_image(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def from_url(recorded: str) -> str:
    """The path in a URL, such as Label Studio's `/data/local-files/?d=my%20photos/a.jpg`."""
    path, _, query = recorded.partition("?")
    named = re.search(r"(?:^|&)d=([^&]*)", query)
    return unquote(named[1] if named else path)


def before_upload(name: str) -> str | None:
    """Label Studio puts eight hexadecimal digits before a file's name, and `_` for its spaces."""
    found = re.fullmatch(r"[0-9a-f]{8}(?:-|__)(.+)", name)
    return found[1] if found else None


def _entries(folder: Path | str) -> list[os.DirEntry[str]]:
    """In name order, less hidden ones such as macOS's `._` files."""
    if not Path(folder).is_dir():
        return []
    with os.scandir(folder) as entries:
        shown = [entry for entry in entries if not entry.name.startswith((".", "__MACOSX"))]
    return sorted(shown, key=attrgetter("name"))


def names_in(folder: Path | str) -> list[str]:
    return [entry.name for entry in _entries(folder)]


def listing(folder: Path, ending: str | tuple[str, ...] = "") -> list[Path]:
    """A folder's entries, or those whose names have an `ending`, in any case."""
    return [folder / name for name in names_in(folder) if name.lower().endswith(ending)]


def subfolders(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in _entries(folder) if entry.is_dir()]


def walk(folder: Path, prefix: str = "", above: tuple[Path, ...] = ()) -> Iterator[str]:
    """The paths, from `folder`, of all the files in it: its own, then each subfolder's."""
    entries = _entries(folder)
    if entries and folder.resolve() not in above:  # a link may lead back up
        yield from (prefix + entry.name for entry in entries if not entry.is_dir())
        for name in [entry.name for entry in entries if entry.is_dir()]:
            yield from walk(folder / name, f"{prefix}{name}/", (*above, folder.resolve()))


def image_files(folder: Path, *, recursive: bool = False) -> list[Path]:
    return [folder / name for name in (walk if recursive else names_in)(folder) if is_image(name)]


def first_bytes(file: Path | str, count: int, start: int = 0) -> bytes:
    descriptor = os.open(file, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        if start:
            os.lseek(descriptor, start, os.SEEK_SET)
        return os.read(descriptor, count)
    finally:
        os.close(descriptor)


def small_file(file: str) -> bytes:
    """`read_bytes`, in a third of the time for one image's labels."""
    content = first_bytes(file, _SMALL)
    return content if len(content) < _SMALL else read_bytes(Path(file))


def small_text(file: str) -> str:
    content = small_file(file)
    return content.decode() if content.isascii() and 0 not in content else read_text(Path(file))


class NameIndex:
    """`files` by their keys: their paths from one folder, without extension."""

    def __init__(self, files: dict[str, str]) -> None:
        self.files = files

    @cached_property
    def _folded(self) -> dict[str, str]:
        return {fold(key): key for key in self.files}

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        keys = defaultdict(list)
        for key in self.files:
            keys[fold(base_name(key))].append(key)
        return keys

    def find(self, key: str) -> str | None:
        """The key as it is spelt here."""
        return key if key in self.files else self._folded.get(fold(key))

    def find_ending(self, path: str) -> str | None:
        """The one key that has the most of `path`'s ending, and is not of another split."""
        parts = split_path(fold(path))
        keys = self._by_name.get(parts[-1], []) if parts else []
        if len(keys) == 1 and "/" not in keys[0]:
            return keys[0]
        role, fits = _role_in(parts[-3:-1]), {}
        for key in keys:
            own = split_path(fold(key))
            own_role = _role_in(own[:-1])
            if own_role == role or None in (role, own_role):
                fits[key] = (_shared_ending(own, parts), own_role == role)
        top = max(fits.values(), default=None)
        best = [key for key, fit in fits.items() if fit == top]
        return best[0] if len(best) == 1 else None

    def find_listed(self, line: str) -> str | None:
        """For a line of a list: a name or a path, and perhaps an extension or more words."""
        if line in self.files:
            return line
        first = line.partition(" ")[0]
        for spelling in (line, stem_of(line), first, stem_of(first)):
            if key := self.find_ending(spelling):
                own, parts = split_path(fold(key)), split_path(fold(spelling))
                if _shared_ending(own, parts) == min(len(own), len(parts)):
                    return key
        return None


def _shared_ending(one: list[str], other: list[str]) -> int:
    return sum(takewhile(bool, map(eq, reversed(one), reversed(other))))


def _role_in(folders: list[str]) -> Role | None:
    return next(filter(None, map(role_of, reversed(folders))), None)


def as_named(data: Path) -> Path:
    """The absolute path. A file keeps its name and its neighbours, though it may be a link."""
    data = data.expanduser()
    if not data.is_file():
        return data.resolve()
    return data.parent.resolve() / data.name if ".." in data.parts else data.absolute()


def relocate(recorded: str, roots: Sequence[Path]) -> Path:
    """Find a recorded path: as it stands, or else its longest ending under one of `roots`."""
    written = roots[0] / recorded.replace("\\", "/")
    parts = split_path(recorded)
    # Roboflow writes `../train/images` for a folder that lies beside the description.
    candidates = [] if ".." in parts else [written]
    endings = [parts[start:] for start in range(len(parts)) if ".." not in parts[start:]]
    candidates += [root.joinpath(*ending) for ending in endings for root in roots]
    return next((path for path in candidates if path.exists()), written)
