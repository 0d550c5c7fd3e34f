"""Instance masks, kept as COCO's compressed run lengths.

Runs go down each column and then across the image, and start with background.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from gamblerlab.caches import settle_kernel_cache
from gamblerlab.data.annotations import has_annotations, read_field
from gamblerlab.data.dataset import Dataset, Floats, Ints
from gamblerlab.errors import InputError

settle_kernel_cache()

Text = NDArray[np.uint8]
MAX_MASK_PIXELS = 2**31 - 1  # pycocotools counts pixels in 32 bits
MAX_REACH = 10  # of a polygon's corner, in sides of its image


@dataclass(frozen=True)
class Masks:
    text: Text  # the compressed runs of all masks, end to end
    starts: Ints  # where each mask's text starts, and where the last one ends
    boxes: Floats  # tight, xyxy
    area: Floats  # in pixels

    def runs(self, row: int) -> str:
        """One mask's `counts`, as COCO files hold them."""
        return self.text[self.starts[row] : self.starts[row + 1]].tobytes().decode()


def read_true_masks(truth: Dataset) -> Masks:
    """A mask for each true box. `Dataset.masks` keeps them once they are read."""
    origin = str(truth.split.path)
    if not has_annotations(truth):
        raise InputError(
            f"Mask AP needs a COCO or LVIS file with masks, which {origin} is not. "
            "Score boxes with --iou-type bbox."
        )
    given = read_field(truth, "segmentation", list[list[float]] | dict[str, Any])
    if bare := [row for row, each in enumerate(given) if not each]:
        raise InputError(
            f"{origin}: {len(bare):,} of {len(given):,} true boxes have no mask, such as "
            f"{truth.describe(bare[0])}. Score boxes with --iou-type bbox."
        )
    return pack_masks(given, truth.sizes[truth.objects.image], origin)


def pack_masks(segmentations: Sequence[Any] | NDArray[Any], sizes: Ints, origin: str) -> Masks:
    """Check and measure RLEs and polygons. `sizes` are each one's image's width and height."""
    pixels = sizes.prod(axis=1)
    if not ((pixels > 0) & (pixels <= MAX_MASK_PIXELS)).all():
        raise InputError(
            f"{origin}: masks need each image's width and height in the annotation file, and at "
            f"most {MAX_MASK_PIXELS:,} pixels in an image."
        )
    texts: list[bytes] = []
    try:
        for each, width, height in zip(segmentations, *sizes.T.tolist(), strict=True):
            texts.append(_compress(each, height, width))
    except (KeyError, OverflowError, TypeError, ValueError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{origin}: mask {len(texts)} cannot be used: {cause}.") from error
    starts = np.cumsum(np.fromiter(chain([0], map(len, texts)), np.int64, len(texts) + 1))
    text = np.frombuffer(b"".join(texts), np.uint8)
    boxes, area = _measure(text, starts, sizes[:, 1].copy(), pixels)
    if len(broken := np.flatnonzero(area < 0)):
        raise InputError(
            f"{origin}: the run lengths of {len(broken):,} masks do not add up to their images, "
            f"such as those of mask {broken[0]}."
        )
    return Masks(text, starts, boxes, area)


def _compress(segmentation: Any, height: int, width: int) -> bytes:
    if isinstance(segmentation, dict):
        rows, columns = segmentation["size"]
        if rows != height or columns != width:
            raise ValueError(
                f"it is {columns} x {rows} pixels, but its image is {width} x {height}. "
                "Masks must have the size of the original image"
            )
        counts = segmentation["counts"]
        if isinstance(counts, str):
            return counts.encode()
        if isinstance(counts, bytes):
            return counts
        plain = {"size": [height, width], "counts": list(counts)}
        return coco_mask.frPyObjects(plain, height, width)["counts"]
    if not isinstance(segmentation, list | tuple):
        raise ValueError("it is neither an RLE nor a list of polygons")
    polygons = [list(each) for each in segmentation if len(each) >= 6]  # others cover nothing
    if not polygons:
        return _compress({"size": (height, width), "counts": [height * width]}, height, width)
    reach = MAX_REACH * max(height, width)
    if not all(
        -reach <= min(each) <= max(each) <= reach and sum(each) < np.inf for each in polygons
    ):
        raise ValueError("a corner is NaN or lies far outside the image")
    parts = coco_mask.frPyObjects(polygons, height, width)
    return (parts[0] if len(parts) == 1 else coco_mask.merge(parts))["counts"]


@numba.njit(cache=True, nogil=True)
def _decode(text: Text, ends: Ints) -> int:
    """Write the pixel at which each run ends. Returns the number of runs, or -1 for bad text.

    A number takes five bits from each character, lowest first, for as long as the sixth is set.
    From the fourth on, a run is told by its difference from the one two before.
    """
    runs = end = value = shift = last = before_last = 0
    for character in text:
        code = int(character) - 48
        if code < 0 or code > 63 or shift > 35:
            return -1
        value |= (code & 31) << shift
        shift += 5
        if code < 32:
            value -= (code >> 4) << shift
            length = value + before_last if runs > 2 else value
            if length < 0:
                return -1
            end += length
            ends[runs] = end
            runs, before_last, last, value, shift = runs + 1, last, length, 0, 0
    return runs if shift == 0 else -1


@numba.njit(cache=True, nogil=True)
def _room_for_runs(starts: Ints) -> Ints:
    return np.empty(np.diff(starts).max() if len(starts) > 1 else 0, np.int64)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _measure(text: Text, starts: Ints, heights: Ints, pixels: Ints) -> tuple[Floats, Floats]:
    """Boxes and areas. The area is -1 where the runs are not those of the image."""
    boxes, area = np.zeros((len(heights), 4)), np.zeros(len(heights))
    ends = _room_for_runs(starts)
    for at, height in enumerate(heights):
        runs = _decode(text[starts[at] : starts[at + 1]], ends)
        if runs < 1 or ends[runs - 1] != pixels[at]:
            area[at] = -1
            continue
        first = last = covered = column_start = bottom = 0
        top = height
        for run in range(1, runs, 2):
            start, stop = ends[run - 1], ends[run]
            if start == stop:
                continue
            if covered == 0:
                first, column_start = start, start - start % height
            while start >= column_start + height:
                column_start += height
            wraps = stop > column_start + height
            top = 0 if wraps else min(top, start - column_start)
            bottom = height if wraps else max(bottom, stop - column_start)
            covered, last = covered + stop - start, stop - 1
        if covered:
            boxes[at, 0], boxes[at, 1] = first // height, top
            boxes[at, 2], boxes[at, 3] = last // height + 1, bottom
            area[at] = covered
    return boxes, area


def shared_pixels(one: Masks, rows: Ints, other: Masks, other_rows: Ints) -> Floats:
    """The intersection of each pair of masks, which must be of one image."""
    return _shared_pixels(one.text, one.starts, rows, other.text, other.starts, other_rows)


@numba.njit(cache=True, nogil=True)
def _shared_pixels(
    text: Text, starts: Ints, rows: Ints, other_text: Text, other_starts: Ints, other_rows: Ints
) -> Floats:
    shared = np.zeros(len(rows))
    ends, other_ends = _room_for_runs(starts), _room_for_runs(other_starts)
    for pair in range(len(rows)):
        row, other = rows[pair], other_rows[pair]
        runs = _decode(text[starts[row] : starts[row + 1]], ends)
        other_runs = _decode(other_text[other_starts[other] : other_starts[other + 1]], other_ends)
        i, j, total = 1, 1, 0
        while i < runs and j < other_runs:
            total += max(min(ends[i], other_ends[j]) - max(ends[i - 1], other_ends[j - 1]), 0)
            if ends[i] < other_ends[j]:
                i += 2
            else:
                j += 2
        shared[pair] = total
    return shared
