"""Decoded images, kept so that few are decoded twice."""

import math
from functools import lru_cache

from PIL import Image

from gamblerlab.data.images import ImageFile, Size, read_image

# A dataset that fits in this is kept shrunk. Its pixels depend on that, so this never changes.
SHRUNK_BYTES = 1 << 30
_PIXEL_BYTES = 4


def _decode(file: ImageFile, size: Size, shrink: bool) -> Image.Image:
    image = read_image(file, size)
    return (
        image.resize(size, Image.Resampling.BILINEAR) if shrink and image.width > size[0] else image
    )


class DecodedImages:
    """Each at about the largest size that zooming can ask for, or at its own if that is smaller.

    The `latest` that were decoded are kept, for any number of threads.
    """

    def __init__(self, files: list[ImageFile], sizes: list[Size], zoom: float, latest: int) -> None:
        self.files, self.sizes, self.zoom = files, sizes, zoom
        self.kept: dict[int, Image.Image] = {}
        self.all_shrunk, self.room = False, 0
        largest = _PIXEL_BYTES * zoom**2 * max(map(math.prod, sizes), default=1)
        self._decode = lru_cache(min(latest, int(SHRUNK_BYTES / largest)))(_decode)

    def keep(self, room: int) -> None:
        """Also keep the first images that fit in `room` bytes. For one thread alone."""
        whole = _PIXEL_BYTES * self.zoom**2 * sum(map(math.prod, self.sizes))
        self.all_shrunk, self.room = whole <= SHRUNK_BYTES, max(room, SHRUNK_BYTES)

    def get(self, index: int, *, shrink: bool) -> Image.Image:
        if index in self.kept:
            return self.kept[index]
        width, height = (round(side * self.zoom) for side in self.sizes[index])
        image = self._decode(self.files[index], (width, height), shrink or self.all_shrunk)
        if (size := _PIXEL_BYTES * math.prod(image.size)) <= self.room:
            self.kept[index], self.room = image, self.room - size
        return image
