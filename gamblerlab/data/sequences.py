"""What images' names and records say of their kinship: twins, frames and videos."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from gamblerlab.data.dataset import Dataset, Ints
from gamblerlab.data.fields import image_fields
from gamblerlab.data.paths import IMAGE_SUFFIXES

_SUFFIXES = "|".join(suffix[1:] for suffix in IMAGE_SUFFIXES)
_ENDING = re.compile(rf"((_({_SUFFIXES}))?\.rf\.[0-9a-z]+)?\.({_SUFFIXES})$", re.IGNORECASE)
_NUMBER = re.compile(r"(\d{1,18})")
VIDEO_FIELDS = ("video_id", "video", "vid_id", "seq_id", "sequence_id", "sequence")
FRAME_FIELDS = ("frame_id", "frame_index", "frame_num", "frame", "fid")


@dataclass(frozen=True)
class Sequences:
    """One way to read the images as frames. All arrays are `(N,)`."""

    source: Ints  # equal for the twins of one image
    video: Ints
    order: Ints  # the images, by video and then by frame
    stated: bool = False  # whether a field, and not just the names, says so


def numbered(values: list[Any]) -> Ints:
    """Equal values get equal numbers, from 0 in order of first appearance."""
    index: dict[Any, int] = {}
    return np.array([index.setdefault(value, len(index)) for value in values], np.int64)


def source_names(dataset: Dataset) -> list[str]:
    """File names less their extension, and less what Roboflow adds to each twin of an image."""
    return [
        _ENDING.sub("", file.replace("\\", "/")) or str(id_)
        for file, id_ in zip(dataset.files, dataset.image_ids, strict=True)
    ]


def readings(dataset: Dataset) -> list[Sequences]:
    """The plausible ones, likeliest first."""
    names = source_names(dataset)
    source, pieces = numbered(names), [_NUMBER.split(name) for name in names]
    found = [_by_number(source, pieces, 1)]
    if 2 * sum(len(each) > 3 for each in pieces) > len(names):  # as in frame17_camera2
        found.append(_by_number(source, pieces, 2))

    fields = image_fields(dataset, VIDEO_FIELDS + FRAME_FIELDS)
    if videos := next((fields[name] for name in VIDEO_FIELDS if name in fields), None):
        frames = next((fields[name] for name in FRAME_FIELDS if name in fields), [None])
        known = all(isinstance(each, int | float) for each in frames)
        frame = np.array(frames) if known else np.argsort(found[0].order)
        # An image that belongs to no video is one of its own.
        video = numbered([at if each is None else str(each) for at, each in enumerate(videos)])
        found.insert(0, Sequences(source, video, np.lexsort((frame, video)), stated=True))
    if dataset.split.format == "coco":  # names may be random where the listing is not
        listed = Sequences(source, np.zeros_like(source), np.argsort(source, kind="stable"))
        found += [] if np.array_equal(listed.order, found[-1].order) else [listed]
    return found


def _by_number(source: Ints, pieces: list[list[str]], place: int) -> Sequences:
    """The number at `place` from the end of each name is its frame, and the rest is its video."""
    keys = []
    for parts in pieces:
        at = len(parts) - 2 * place
        folder = parts[0].rpartition("/")[0]
        rest = (*parts[:at], *parts[at + 1 :]) if at > 0 else (folder,)
        natural = tuple(each.rjust(18, "0") if each.isdecimal() else each for each in rest)
        keys.append((natural, int(parts[at]) if at > 0 else 0, parts[0]))
    order = sorted(range(len(keys)), key=keys.__getitem__)
    return Sequences(source, numbered([key[0] for key in keys]), np.array(order))
