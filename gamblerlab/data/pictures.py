"""What tells one picture from another: its file, its name, its boxes and its pixels."""

import hashlib
import re
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gamblerlab.data.dataset import Dataset, Floats
from gamblerlab.data.images import ImageFile, read_image
from gamblerlab.data.paths import first_bytes
from gamblerlab.errors import InputError

Grey = NDArray[np.float32]

SIDE = 16  # of a thumbnail
TURNS = range(8)  # bit 0 mirrors left and right, bit 1 top and bottom, and bit 2 then transposes
BLANK_LEVELS = 2.5  # how far from an even slope of brightness a blank image strays

_ROBOFLOW = re.compile(r"(.+?)(?:_(?:jpe?g|png|bmp|webp|tiff?))*[.-]rf[.-]\w+", re.IGNORECASE)
_VIDEO = re.compile(r"(?<![a-z])(mp4|mov|avi|mkv|frames?|vid|video|clip|seq|cam)(?![a-z])")


class Pictures:
    """A dataset's images, each decoded only when it is asked for."""

    def __init__(self, dataset: Dataset, files: list[ImageFile]) -> None:
        self.files = files
        stats = (file.path.stat() for file in files)
        self.stats = [(stat.st_size, stat.st_dev, stat.st_ino) for stat in stats]
        # Roboflow calls every version of `a.jpg` `a_jpg.rf.HASH.jpg`.
        stems = [file.path.name.rpartition(".")[0] for file in files]
        found = [_ROBOFLOW.match(stem) if "rf" in stem else None for stem in stems]
        self.exported = [each is not None for each in found]
        self.names = [each[1] if each else stem for each, stem in zip(found, stems, strict=True)]

        objects = dataset.objects[np.argsort(dataset.objects.image, kind="stable")]
        sizes = np.array([file.size for file in files]).reshape(-1, 2)
        self._image = objects.image
        self._starts = np.searchsorted(objects.image, np.arange(len(files) + 1))
        self._corners = objects.boxes / np.tile(sizes, 2)[objects.image] - 0.5
        self._classes = np.array(dataset.names, object)[objects.category]
        self.thumbnail = cache(self._thumbnail)
        self.blank = cache(self._blank)

    def __len__(self) -> int:
        return len(self.files)

    @cached_property
    def videos(self) -> list[str | None]:
        """Each name up to its last number, where it speaks of a video."""
        starts = [name.lower().rstrip("0123456789") for name in self.names]
        known = {start: start if _VIDEO.search(start) else None for start in set(starts)}
        return [known[start] for start in starts]

    def length(self, at: int) -> int:
        return self.stats[at][0]

    def middle(self, at: int) -> int:
        """A checksum of a few bytes, since uncompressed images all have one length."""
        return zlib.crc32(first_bytes(self.files[at].path, 512, self.length(at) // 2))

    def digest(self, at: int) -> int:
        return int.from_bytes(hashlib.sha256(self.files[at].path.read_bytes()).digest())

    def classes(self, at: int) -> list[str]:
        return sorted(self._classes[self._starts[at] : self._starts[at + 1]])

    def boxes(self, at: int, turn: int = 0) -> Floats:
        """`(M, 2, 2)`: each box's centre and size, in shares of the image from its middle."""
        corners = self._corners[self._starts[at] : self._starts[at + 1]]
        mirror = [-1 if turn & 1 else 1, -1 if turn & 2 else 1]
        centres = (corners[:, :2] + corners[:, 2:]) / 2 * mirror
        boxes = np.stack([centres, corners[:, 2:] - corners[:, :2]], axis=1)
        return boxes[..., ::-1] if turn & 4 else boxes

    def layouts(self) -> Floats:
        """`(N, 5)`: the count of boxes, and means that no flip, turn or rescaling changes."""
        first, last = self._corners[:, :2], self._corners[:, 2:]
        count = np.diff(self._starts)
        means = [
            np.bincount(self._image, pick(*values.T), len(count)) / count.clip(1)
            for values in (abs(first + last) / 2, last - first)
            for pick in (np.minimum, np.maximum)
        ]
        return np.nan_to_num(np.column_stack([count, *means]))

    def grey(self, at: int, side: int, detail: int = 3) -> Grey:
        """From at least `detail` times as many pixels a side. Blank if it does not decode."""
        try:
            image = read_image(self.files[at], (detail * side, detail * side)).convert("L")
        except InputError:
            return np.zeros((side, side), np.float32)
        return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR), np.float32)

    def _thumbnail(self, at: int) -> Grey:
        # Means over exact cells, which Pillow's box filter would round to whole pixels.
        return self.grey(at, 3 * SIDE, detail=1).reshape(SIDE, 3, SIDE, 3).mean(axis=(1, 3))

    def _blank(self, at: int) -> bool:
        side = min(96, *self.files[at].size)
        return not pattern(self.grey(at, side)).any()

    @cached_property
    def patterns(self) -> Grey:
        """`(N, SIDE, SIDE)`, of every image."""
        with ThreadPoolExecutor(4) as pool:
            return pattern(np.array(list(pool.map(self.thumbnail, range(len(self))))))


def turned(grey: Grey, turn: int) -> Grey:
    mirrored = grey[..., :: -1 if turn & 2 else 1, :: -1 if turn & 1 else 1]
    return mirrored.swapaxes(-1, -2) if turn & 4 else mirrored


def pattern(grey: Grey) -> Grey:
    """Square images less their slope of brightness, at length 1; or 0, if nothing is left.

    The product of two patterns is their correlation.
    """
    axes = (-2, -1)
    ramp = np.linspace(-1, 1, grey.shape[-1], dtype=np.float32)
    rest = grey - grey.mean(axes, keepdims=True)
    for slope in (ramp[None], ramp[:, None]):
        rest = rest - slope * (rest * slope).mean(axes, keepdims=True) / (ramp**2).mean()
    rest = rest * (abs(rest).max(axes, keepdims=True) > BLANK_LEVELS)
    return rest / np.sqrt((rest**2).sum(axes, keepdims=True)).clip(1e-6)
