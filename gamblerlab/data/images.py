"""Image headers and pixels."""

import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from gamblerlab.data.paths import base_name, first_bytes
from gamblerlab.data.problems import Problems
from gamblerlab.errors import InputError

Size = tuple[int, int]  # width, height
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
_SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations that swap width and height
_PNG_MODES = {0: "L", 2: "RGB", 6: "RGBA"}
_JPEG_MODES = {1: "L", 3: "RGB"}
_PLAIN_MARKERS = (0xC4, 0xDB, 0xDD, 0xE0, 0xE2, 0xFE)  # tables, JFIF, a colour profile, a comment
_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")


@dataclass(frozen=True)
class Header:
    stored: Size
    orientation: int
    mode: str

    @property
    def shown(self) -> Size:
        """The size once the EXIF orientation is applied."""
        return self.stored[::-1] if self.orientation in _SIDEWAYS else self.stored


@dataclass(frozen=True)
class ImageFile:
    """An image on disk, and the frame that its boxes are in."""

    path: Path
    size: Size
    turn: bool  # whether that frame has the EXIF orientation applied


def _orientation(image: Image.Image) -> int:
    # PNG's own `getexif` decodes every pixel in case the tag comes after them.
    tag = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    if image.format == "TIFF" and tag in _SIDEWAYS:
        raise ValueError("Pillow misreads a TIFF that is stored sideways; save it upright")
    return tag if tag in range(1, 9) and image.format != "TIFF" else 1  # Pillow turns TIFF itself


_shared_header = lru_cache(4096)(Header)


def _upright(width: int, height: int, mode: str | None) -> Header | None:
    within_limit = 0 < width * height <= (Image.MAX_IMAGE_PIXELS or 0)
    return _shared_header((width, height), 1, mode) if mode and within_limit else None


def _plain_header(start: bytes) -> Header | None:
    """The header of a JPEG or an 8-bit PNG that has no metadata, from the file's first bytes.

    Pillow, which reads all other headers, takes five times as long.
    """
    if start.startswith(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR") and start[37:41] == b"IDAT":
        width, height, depth, colours = struct.unpack_from(">IIBB", start, 16)
        return _upright(width, height, _PNG_MODES.get(colours) if depth == 8 else None)
    at, header = 2, None
    while start.startswith(b"\xff\xd8") and at + 10 <= len(start) and start[at] == 0xFF:
        marker = start[at + 1]
        if marker == 0xDA:  # the pixels begin
            return header
        if marker in (0xC0, 0xC1, 0xC2):  # the frame
            depth, height, width, channels = struct.unpack_from(">BHHB", start, at + 4)
            header = _upright(width, height, _JPEG_MODES.get(channels) if depth == 8 else None)
        elif marker not in _PLAIN_MARKERS:
            break
        at += 2 + (start[at + 2] << 8) + start[at + 3]
    return None


def _header(path: Path | str) -> Header:
    if header := _plain_header(first_bytes(path, 4096)):
        return header
    with Image.open(path) as image:
        return Header(image.size, _orientation(image), image.mode)


def read_headers(paths: Sequence[Path | str], problems: Problems) -> list[Header | None]:
    """Each image's header, or `None` and a fatal problem where it cannot be read."""
    headers: list[Header | None] = []
    missing, unreadable = [], []
    for path in paths:
        headers.append(None)
        try:
            headers[-1] = _header(path)
        except (FileNotFoundError, IsADirectoryError):
            missing.append(path)
        except _UNREADABLE as error:
            unreadable.append(f"{base_name(str(path))} ({error})")
    message = "Images are missing. If they lie elsewhere, name their folder with --images."
    problems.add("missing-image", message, missing, severity="error")
    problems.add("unreadable-image", "Images cannot be read.", unreadable, severity="error")
    return headers


def read_image(file: ImageFile, at_least: Size | None = None) -> Image.Image:
    """Decode to 8-bit RGB. A large JPEG is decoded at a fraction that still covers `at_least`."""
    try:
        with Image.open(file.path) as image:
            if at_least:
                sideways = file.turn and _orientation(image) in _SIDEWAYS
                image.draft(None, at_least[::-1] if sideways else at_least)
            low_bytes = _low_bytes(image, file)
            if file.turn:
                ImageOps.exif_transpose(image, in_place=True)
            if low_bytes is not None:
                return _from_deep(np.asarray(image, np.float32)[..., :3] * 256 + low_bytes)
            return _to_rgb(image)
    except _UNREADABLE as error:
        raise InputError(f"{file.path} cannot be decoded: {error}.") from error


def _low_bytes(image: Image.Image, file: ImageFile) -> NDArray[np.uint8] | None:
    """Of 16-bit colour Pillow keeps the high bytes. Told the other byte order, it gives the low."""
    if image.format not in ("PNG", "TIFF") or not _DEEP_COLOUR.search(str(image.tile[:1])):  # type: ignore[attr-defined]
        return None

    def swapped(layout: Any) -> Any:
        if not isinstance(layout, str):
            return (swapped(layout[0]), *layout[1:])
        return _DEEP_COLOUR.sub(lambda found: found[1] + ("L" if found[2] == "B" else "B"), layout)

    with Image.open(file.path) as again:
        again.tile = [tile._replace(args=swapped(tile.args)) for tile in again.tile]
        if file.turn:
            ImageOps.exif_transpose(again, in_place=True)
        return np.asarray(again)[..., :3]


def _from_deep(values: NDArray[np.float32]) -> Image.Image:
    """White is the top of the fewest bits that hold the image, as sensors seldom fill all 16.

    An image that this would leave with little contrast, such as a thermal one, is stretched.
    """
    low, high = float(values.min()), float(values.max())
    black, white = 0.0, next((top for top in (1, 255, 1023, 4095, 16383) if high <= top), 65535.0)
    if low < high and (low < 0 or high > white or high - low < white / 4):
        black, white = low, high
    levels = ((values - black) * (255 / (white - black))).clip(0, 255).round()
    return Image.fromarray(levels.astype(np.uint8)).convert("RGB")


def _to_rgb(image: Image.Image) -> Image.Image:
    # Pillow's own conversion clips deep images at 255 instead of scaling them.
    if image.mode == "F" or image.mode.startswith("I"):
        return _from_deep(np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0))
    if image.has_transparency_data:
        # What lies under a transparent pixel is arbitrary; viewers show the page.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
