"""File names as other computers wrote them."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from gamblerlab.data.dataset import Role

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpeg", ".jpg", ".mpo", ".pgm", ".png", ".ppm"}
    | {".tif", ".tiff", ".webp", ".heic", ".dng"}
)
IMAGE_FOLDERS = ("images", "jpegimages", "imgs", "img", "data")
LABEL_FOLDERS = ("annotations", "annotation", "labels", "anns")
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


def listing(folder: Path) -> list[Path]:
    """A folder's entries in name order, less hidden ones such as macOS's `._` files."""
    if not folder.is_dir():
        return []
    entries = [path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX"))]
    return sorted(entries, key=lambda path: path.name)


def subfolders(folder: Path) -> list[Path]:
    return [path for path in listing(folder) if path.suffix not in IMAGE_SUFFIXES and path.is_dir()]


def image_files(folder: Path, *, recursive: bool = False) -> list[Path]:
    images = [path for path in listing(folder) if path.suffix.lower() in IMAGE_SUFFIXES]
    for child in subfolders(folder) if recursive else ():
        images += image_files(child, recursive=True)
    return images


def relocate(recorded: str, roots: Sequence[Path]) -> Path:
    """Find a recorded path: as it stands, or else its longest ending under one of `roots`."""
    written = roots[0] / recorded.replace("\\", "/")
    parts = split_path(recorded)
    # Roboflow writes `../train/images` for a folder that lies beside the description.
    candidates = [] if ".." in parts else [written]
    endings = [parts[start:] for start in range(len(parts)) if ".." not in parts[start:]]
    candidates += [root.joinpath(*ending) for ending in endings for root in roots]
    return next((path for path in candidates if path.exists()), written)
