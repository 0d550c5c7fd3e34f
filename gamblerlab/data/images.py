"""Image headers and pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from gamblerlab.data.problems import Problems
from gamblerlab.errors import InputError

Size = tuple[int, int]  # width, height
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
_SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations that swap width and height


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


def read_headers(paths: Sequence[Path], problems: Problems) -> list[Header | None]:
    """Each image's header, or `None` and a fatal problem where it cannot be read."""
    headers: list[Header | None] = []
    missing, unreadable = [], []
    for path in paths:
        headers.append(None)
        try:
            with Image.open(path) as image:
                headers[-1] = Header(image.size, _orientation(image), image.mode)
        except (FileNotFoundError, IsADirectoryError):
            missing.append(path)
        except _UNREADABLE as error:
            unreadable.append(f"{path.name} ({error})")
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
            if file.turn:
                ImageOps.exif_transpose(image, in_place=True)
            return _to_rgb(image)
    except _UNREADABLE as error:
        raise InputError(f"{file.path} cannot be decoded: {error}.") from error


def _to_rgb(image: Image.Image) -> Image.Image:
    # Pillow's own conversion clips deep images at 255 instead of scaling them.
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.nan_to_num(np.asarray(image, np.float32))
        white = max(1 if image.mode == "F" else 65535, values.max())
        image = Image.fromarray((values.clip(0) * (255 / white)).round().astype(np.uint8))
    elif image.has_transparency_data:
        # What lies under a transparent pixel is arbitrary; viewers show the page.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
