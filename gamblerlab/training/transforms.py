"""Resizing, flipping, zooming and cropping an image together with its boxes."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gamblerlab.data.dataset import Flags, Floats, Ints
from gamblerlab.data.images import Size
from gamblerlab.runs.settings import InputSettings

MIN_VISIBLE = 0.25  # share of a box that must stay in view for it to be learned
AIMED = 0.8  # share of crops that are aimed at an object; the others fall anywhere
GREY = 114
SEAMS = (0.3, 0.7)  # where a mosaic may be cut, in shares of a side


@dataclass(frozen=True)
class Transform:
    """The image at `size`, with its top left at `corner` of a `frame`, mirrored if `flip`."""

    frame: Ints
    size: Ints
    corner: Ints
    flip: bool
    cuts_aim: bool = False  # whether it was aimed at an object that does not fit

    def paint(self, image: Image.Image) -> NDArray[np.uint8]:
        """The frame's pixels, `(H, W, 3)`."""
        start, stop = self.corner.clip(0), np.minimum(self.corner + self.size, self.frame)
        part = (np.array([start, stop]) - self.corner) / self.size * image.size
        seen = image.resize((stop - start).tolist(), Image.Resampling.BILINEAR, tuple(part.flat))
        pixels = np.full((self.frame[1], self.frame[0], 3), GREY, np.uint8)
        pixels[start[1] : stop[1], start[0] : stop[0]] = seen
        return pixels[:, ::-1] if self.flip else pixels

    def place(self, boxes: Floats) -> tuple[Floats, Flags]:
        """Boxes in fractions of the image as pixels of the frame, and which stay in view."""
        boxes = boxes * np.tile(self.size, 2) + np.tile(self.corner, 2)
        seen = boxes.clip(0, np.tile(self.frame, 2))
        before, after = ((each[:, 2:] - each[:, :2]).prod(axis=1) for each in (boxes, seen))
        if self.flip:
            seen[:, [0, 2]] = self.frame[0] - seen[:, [2, 0]]
        return seen, after > MIN_VISIBLE * before


def resize_only(size: Size) -> Transform:
    return Transform(np.array(size), np.array(size), np.zeros(2, np.int64), flip=False)


def random_transform(
    size: Size,
    frame: Size,
    boxes: Floats,
    settings: InputSettings,
    random: np.random.Generator,
    appeal: Floats | None = None,
) -> Transform:
    """Most of an image is easy background, so crops around objects teach more per pixel.

    Objects are aimed at in proportion to their `appeal`, or else all alike.
    """
    flip = settings.flip and random.random() < 0.5
    zoomed = (np.array(size) * settings.zoom ** random.uniform(-1, 1)).round().clip(1)
    slack = np.array(frame) - zoomed
    corner, cuts_aim = slack * random.random(2), False
    if len(boxes) and random.random() < AIMED:
        chances = None if appeal is None else appeal / appeal.sum()
        box = boxes[random.choice(len(boxes), p=chances)].reshape(2, 2) * zoomed
        room = np.array(frame) - (box[1] - box[0])
        aimed = room * random.random(2) - box[0]
        corner, cuts_aim = np.where(slack < 0, aimed.clip(slack, 0), corner), bool(room.min() < 0)
    return Transform(
        np.array(frame), zoomed.astype(np.int64), corner.round().astype(np.int64), flip, cuts_aim
    )


def random_tiles(frame: Size, random: np.random.Generator) -> list[tuple[Size, Size]]:
    """The top left and the size of each of a mosaic's four tiles, the largest first."""
    width, height = frame
    x, y = (np.array(frame) * random.uniform(*SEAMS, 2)).astype(int).tolist()
    tiles = [
        ((left, top), (right - left, bottom - top))
        for left, right in ((0, x), (x, width))
        for top, bottom in ((0, y), (y, height))
        if left < right and top < bottom
    ]
    return sorted(tiles, key=lambda tile: -math.prod(tile[1]))
