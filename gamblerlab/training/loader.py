"""Batches of images and boxes. Each is a pure function of the seed and its place in its stream."""

import math
from collections import Counter, deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import count, islice
from typing import Any

import msgspec
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from gamblerlab.data.dataset import Dataset, Floats, Ints
from gamblerlab.data.images import ImageFile, Size, read_image
from gamblerlab.errors import InputError
from gamblerlab.runs.settings import InputSettings
from gamblerlab.training.assigners import Targets
from gamblerlab.training.distributed import World
from gamblerlab.training.hardware import Hardware
from gamblerlab.training.samplers import Sampler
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
# A dataset that fits in this is kept shrunk. Its pixels depend on that, so this never changes.
SHRUNK_BYTES = 1 << 30

# A mosaic's other images come from so many of the latest draws, and so need no decoding again.
RECENT = 128

Seed = Sequence[int]
# An image; in training, the seed of its augmentation and three images to share a mosaic with.
Draw = tuple[int, Seed | None, *tuple[int, ...]]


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


def _decoded(zoom: float, file: ImageFile, size: Size, *, shrink: bool) -> Image.Image:
    """At about the largest size that zooming can ask for, or at its own if that is smaller."""
    width, height = (round(side * zoom) for side in size)
    image = read_image(file, (width, height))
    if shrink and image.width > width:
        return image.resize((width, height), Image.Resampling.BILINEAR)
    return image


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
        self.cache: dict[int, Image.Image] = {}
        self.shrink, self.room = settings.mosaic > 0, 0
        self.appeal: Floats | None = None  # of each box, to a crop
        largest = 4 * settings.zoom**2 * max(map(math.prod, self.sizes), default=1)
        held = min(4 * RECENT, int(SHRUNK_BYTES / largest)) if settings.mosaic and dataset else 0
        self._recently_decoded = lru_cache(held)(partial(_decoded, settings.zoom))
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

    def keep_in_memory(self, room: int) -> None:
        """Decode only once the first images that fit in `room` bytes. For one thread alone."""
        self.shrink |= 4 * self.settings.zoom**2 * sum(map(math.prod, self.sizes)) <= SHRUNK_BYTES
        self.room = max(room, SHRUNK_BYTES)

    def __getitem__(self, order: tuple[list[Draw], World]) -> Batch:
        """One process's share of a batch, padded as the whole batch would be."""
        whole, world = order
        sizes = [self._frame(index, seed) for index, seed, *_ in whole]
        width, height = padded_size(np.max(sizes, axis=0).tolist())
        draws, sizes = world.shard(whole), world.shard(sizes)
        pixels = np.zeros((len(draws), height, width, 3), np.uint8)
        labels, lost = [], list[int]()
        for canvas, size, draw in zip(pixels, sizes, draws, strict=True):
            tiles = [self._paint(canvas, *tile, lost) for tile in self._layout(size, draw)]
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

    def _source(self, index: int) -> Image.Image:
        if index in self.cache:
            return self.cache[index]
        image = self._recently_decoded(self.files[index], self.sizes[index], shrink=self.shrink)
        if (size := 4 * math.prod(image.size)) <= self.room:
            self.cache[index], self.room = image, self.room - size
        return image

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
        self, canvas: Any, index: int, start: Size, view: Transform, lost: list[int]
    ) -> tuple[Floats, Ints]:
        """Paint one image into `canvas`, and return its boxes and classes there."""
        rows = slice(self.starts[index], self.starts[index + 1])
        tile = canvas[start[1] :, start[0] :][: view.frame[1], : view.frame[0]]
        try:
            tile[:] = view.paint(self._source(index))
        except InputError:
            if not self.forgiving:
                raise
            tile[:], rows = GREY, slice(0)
            lost.append(index)
        boxes, keep = view.place(self.boxes[rows])
        return boxes[keep] + np.tile(start, 2), self.classes[rows][keep]


def training_draws(
    sampler: Sampler, sizes: Sequence[Size], batch_size: int, seed: int, stream: int, start: int
) -> Iterator[list[Draw]]:
    """Endless batches from number `start` on; wide and tall images apart, to pad less."""

    def batches() -> Iterator[list[Draw]]:
        waiting: dict[bool, list[Draw]] = {True: [], False: []}
        recent: deque[int] = deque(maxlen=RECENT)
        for epoch in count():
            repeats: Counter[int] = Counter()
            random = np.random.default_rng([seed, stream, epoch])
            order = sampler(random).tolist()
            for index, picks in zip(order, random.random((len(order), 3)).tolist(), strict=True):
                recent.append(index)
                others = [recent[int(pick * len(recent))] for pick in picks]
                # An image that comes again within an epoch is augmented afresh.
                place = index + 1 + repeats[index] * len(sizes)
                repeats[index] += 1
                wide = sizes[index][0] >= sizes[index][1]
                waiting[wide].append((index, (seed, stream, epoch, place), *others))
                if len(waiting[wide]) == batch_size:
                    yield waiting[wide]
                    waiting[wide] = []

    return islice(batches(), start, None)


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
