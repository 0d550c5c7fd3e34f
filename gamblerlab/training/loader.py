"""Batches of images and boxes. Each is a pure function of the seed and its place in its stream."""

import math
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor

from gamblerlab.data.dataset import Dataset, Floats, Ints
from gamblerlab.data.images import ImageFile, Size
from gamblerlab.errors import InputError
from gamblerlab.runs.settings import InputSettings
from gamblerlab.training.assigners import Targets
from gamblerlab.training.decoded import DecodedImages
from gamblerlab.training.distributed import World
from gamblerlab.training.draws import RECENT, Draw, Seed
from gamblerlab.training.hardware import Hardware
from gamblerlab.training.transforms import (
    GREY,
    Transform,
    random_tiles,
    random_transform,
    resize_only,
)

PAD_TO = 32
# This keeps P6 two cells wide. On a CPU, torch gives a bfloat16 convolution of stride 2 arbitrary
# weight gradients when its input is one cell wide.
MIN_PADDED = 96


@dataclass(frozen=True)
class Batch:
    indices: list[int]
    pixels: Tensor  # (N, 3, H, W) uint8, channels-last, padded at the right and the bottom
    sizes: list[Size]  # without the padding
    boxes: Tensor  # (M, 4), all images' in turn
    classes: Tensor  # (M,)
    counts: list[int]  # boxes per image
    whole: int  # images in the batch that this is one process's share of
    lost: list[int]  # images that could not be decoded; they are blank, and have no boxes

    @property
    def targets(self) -> list[Targets]:
        return list(map(Targets, self.boxes.split(self.counts), self.classes.split(self.counts)))

    def _map(self, move: Any) -> "Batch":
        moved = {name: move(getattr(self, name)) for name in ("pixels", "boxes", "classes")}
        return replace(self, **moved)

    def to(self, device: torch.device) -> "Batch":
        return self._map(lambda tensor: tensor.to(device, non_blocking=True))

    def pin_memory(self) -> "Batch":
        return self._map(Tensor.pin_memory)


def fitted_size(size: Size, settings: InputSettings) -> Size:
    scale = min(settings.image_size / max(size), (settings.short_side or math.inf) / min(size))
    return max(1, int(size[0] * scale + 0.5)), max(1, int(size[1] * scale + 0.5))


def padded_size(size: Size) -> Size:
    width, height = (max(MIN_PADDED, -(-side // PAD_TO) * PAD_TO) for side in size)
    return width, height


class Examples:
    """Images at the network's size, with their usable boxes if `dataset` is given.

    One that cannot be decoded is an error, unless `forgiving`.
    """

    def __init__(
        self,
        files: list[ImageFile],
        settings: InputSettings,
        dataset: Dataset | None = None,
        *,
        forgiving: bool = False,
    ) -> None:
        self.files, self.settings, self.forgiving = files, settings, forgiving
        self.sizes = [fitted_size(file.size, settings) for file in files]
        crop = settings.crop or settings.image_size
        self.frames = [(min(width, crop), min(height, crop)) for width, height in self.sizes]
        self.boxes, self.classes = np.empty((0, 4)), np.empty(0, np.int64)
        self.starts = np.zeros(len(files) + 1, np.int64)
        self.appeal: Floats | None = None  # of each box, to a crop
        latest = 4 * RECENT if settings.mosaic and dataset else 0  # two streams, and their overlap
        self.images = DecodedImages(files, self.sizes, settings.zoom, latest)
        if dataset is None:
            return
        objects = dataset.objects[np.argsort(dataset.objects.image, kind="stable")]
        limits = np.tile(np.array([file.size for file in files])[objects.image], 2)
        boxes = objects.boxes.clip(0, limits)
        usable = ~objects.crowd & (boxes[:, 2:] - boxes[:, :2] > 1e-2).all(axis=1)
        self.boxes = (boxes / limits)[usable]  # as fractions of the image
        self.classes = objects.category[usable]
        self.starts = np.searchsorted(objects.image[usable], np.arange(len(files) + 1))
        if settings.aim_at_rare:
            self.appeal = (1 / np.bincount(self.classes)[self.classes]) ** settings.aim_at_rare

    def __getitem__(self, order: tuple[list[Draw], World]) -> Batch:
        """One process's share of a batch, padded as the whole batch would be."""
        whole, world = order
        sizes = [self._frame(index, seed) for index, seed, *_ in whole]
        width, height = padded_size(np.max(sizes, axis=0).tolist())
        draws, sizes = world.shard(whole), world.shard(sizes)
        pixels = np.zeros((len(draws), height, width, 3), np.uint8)
        labels, lost = [], list[int]()
        for canvas, size, draw in zip(pixels, sizes, draws, strict=True):
            # A mosaic's images are used again, so they are worth shrinking first.
            shrink = self.settings.mosaic > 0 and draw[1] is not None
            tiles = [self._paint(canvas, *tile, shrink, lost) for tile in self._layout(size, draw)]
            labels.append(list(map(np.concatenate, zip(*tiles, strict=True))))
        boxes, classes = (
            torch.from_numpy(np.concatenate(each)) for each in zip(*labels, strict=True)
        )
        return Batch(
            [index for index, *_ in draws],
            torch.from_numpy(pixels).permute(0, 3, 1, 2),
            sizes,
            boxes.float(),
            classes,
            [len(own) for _, own in labels],
            len(whole),
            lost,
        )

    def _frame(self, index: int, seed: Seed | None) -> Size:
        if seed is None:
            return self.sizes[index]
        if not self.settings.min_short_side:
            return self.frames[index]
        sides = range(self.settings.short_side, self.settings.min_short_side - 1, -PAD_TO)
        side = int(np.random.default_rng([*seed, 1]).choice(sides))
        return fitted_size(
            self.files[index].size, msgspec.structs.replace(self.settings, short_side=side)
        )

    def _layout(self, frame: Size, draw: Draw) -> list[tuple[int, Size, Transform]]:
        """Each image that the frame shows, with its top left there and its view.

        A mosaic is given up if the drawn image's object needs more than the largest tile.
        """
        index, seed, *others = draw
        if seed is None:
            return [(index, (0, 0), resize_only(frame))]
        size = frame if self.settings.min_short_side else self.sizes[index]
        if self.settings.mosaic and others:
            random = np.random.default_rng([*seed, 2])
            (start, largest), *rest = random_tiles(frame, random)
            lead = self._view(index, size, largest, np.random.default_rng(seed))
            if random.random() < self.settings.mosaic and not lead.cuts_aim:
                return [(index, start, lead)] + [
                    (other, start, self._view(other, self.sizes[other], tile, random))
                    for other, (start, tile) in zip(others, rest, strict=False)
                ]
        return [(index, (0, 0), self._view(index, size, frame, np.random.default_rng(seed)))]

    def _view(self, index: int, size: Size, frame: Size, random: np.random.Generator) -> Transform:
        rows = slice(self.starts[index], self.starts[index + 1])
        appeal = None if self.appeal is None else self.appeal[rows]
        return random_transform(size, frame, self.boxes[rows], self.settings, random, appeal)

    def _paint(
        self, canvas: Any, index: int, start: Size, view: Transform, shrink: bool, lost: list[int]
    ) -> tuple[Floats, Ints]:
        """Paint one image into `canvas`, and return its boxes and classes there."""
        rows = slice(self.starts[index], self.starts[index + 1])
        tile = canvas[start[1] :, start[0] :][: view.frame[1], : view.frame[0]]
        try:
            tile[:] = view.paint(self.images.get(index, shrink=shrink))
        except InputError:
            if not self.forgiving:
                raise
            tile[:], rows = GREY, slice(0)
            lost.append(index)
        boxes, keep = view.place(self.boxes[rows])
        return boxes[keep] + np.tile(start, 2), self.classes[rows][keep]


def inference_draws(sizes: Sequence[Size], batch_size: int) -> list[list[Draw]]:
    """Batches of one padded size, so that no image's result depends on its neighbours."""
    groups: dict[Size, list[Draw]] = {}
    for index, size in enumerate(sizes):
        groups.setdefault(padded_size(size), []).append((index, None))
    return [
        group[start : start + batch_size]
        for group in groups.values()
        for start in range(0, len(group), batch_size)
    ]


def load_batches(
    examples: Examples, draws: Iterable[list[Draw]], hardware: Hardware, world: World | None = None
) -> Generator[Batch, None, None]:
    """With a `world`, only this process's share of each batch is loaded.

    Workers are threads, since Pillow decodes and resizes without the interpreter's lock. Unlike
    processes they need no shared memory, and no copy of torch each.
    """

    def load(whole: list[Draw]) -> Batch:
        batch = examples[whole, world or World()]
        if hardware.device.type != "cuda":
            return batch
        with torch.cuda.device(hardware.device):  # a new thread's is the first GPU
            return batch.pin_memory()

    if hardware.workers == 0:
        yield from (load(whole).to(hardware.device) for whole in draws)
        return
    pool = ThreadPoolExecutor(hardware.workers, "loader")
    try:
        jobs = (pool.submit(load, whole) for whole in draws)
        ahead: deque[Future[Batch]] = deque(islice(jobs, hardware.workers))
        while ahead:
            batch = ahead.popleft().result()
            ahead.extend(islice(jobs, 1))
            yield batch.to(hardware.device)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
