"""Choosing a run's training and validation data, and finding them again."""

import hashlib
import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np

from gamblerlab.data.dataset import Dataset, Split
from gamblerlab.data.layouts import choose_split, find_splits, is_built, listed, sibling_splits
from gamblerlab.data.leaks import twin_pairs
from gamblerlab.data.load import load_dataset
from gamblerlab.data.locate import check_images
from gamblerlab.data.paths import as_named, base_name, relocate
from gamblerlab.errors import InputError

log = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.2


@dataclass(frozen=True)
class Source:
    data: str  # absolute
    split: str
    images: str | None = None

    def load(self) -> Dataset:
        return load_dataset(self.data, self.split, images=self.images)

    @property
    def image_folder(self) -> Path | None:
        return Path(self.images) if self.images else None

    def found_in(self, data: Path, *, renamed: bool) -> "Source | None":
        """The same split within `data`. If `renamed`, a lone split by any name is taken for it."""
        data = as_named(data)
        images = self.images
        if images and not Path(images).is_dir():
            moved = relocate(images.lstrip("/"), [data, data.parent])
            images = str(moved) if moved.is_dir() else None
        if data.is_dir() and (file := relocate(self.data.lstrip("/"), [data])).is_file():
            return Source(str(file), self.split, images)
        splits = find_splits(data)
        for split in splits + sibling_splits(splits[0]):
            if split.name == self.split:
                return Source(
                    str(split.labels if split.format == "coco" else data), split.name, images
                )
        lone = splits[0]
        if self.split == "all" and listed(splits):
            return Source(str(data), "all", images)
        # A built copy has the images and categories of its original, but not its labels.
        if renamed and len(splits) == 1 and not (lone.format == "coco" and is_built(lone.labels)):
            return Source(str(data), lone.name, images)
        return None


@dataclass(frozen=True)
class Sources:
    """With `held_out`, a fixed share of `val` validates, and its images are kept from training."""

    train: Source
    val: Source
    held_out: bool = False
    regrouped: tuple[str, ...] = ()  # file names that change sides, so that twins stay together

    def moved_to(self, data: Path) -> "Sources":
        """Each source that `data` holds, as it lies there. The others stay where they were."""
        train = self.train.found_in(data, renamed=self.train == self.val)
        val = self.val.found_in(data, renamed=self.train == self.val or train is None)
        return replace(self, train=train or self.train, val=val or self.val)

    def training_part(self, whole: Dataset, val: Dataset) -> Dataset:
        if not self.held_out:
            return whole
        taken = set(map(base_name, val.files))
        part = whole.select(np.array([base_name(file) not in taken for file in whole.files]))
        if not part.image_ids:
            raise InputError(f"{self.train.data} has too few images to hold any out. Pass --val.")
        return part

    def load_validation(self, train: Dataset | None = None) -> Dataset:
        """`train` is all of the training source, if it has been read already."""
        whole = train if train and self.val == self.train else self.val.load()
        if not self.held_out:
            return whole
        names = [base_name(file) for file in whole.files]
        held = _fifth(names).symmetric_difference(self.regrouped)
        return whole.select(np.array([name in held for name in names]))


def choose_sources(
    data: Path,
    split: str | None,
    val: Path | None,
    val_split: str | None,
    images: Path | None,
    stored: Sources | None = None,
) -> tuple[Sources, Dataset]:
    """Settle what to train and validate on. Also returns all of the training split.

    A run or study that is being continued passes its `stored` sources, to hold out what it did.
    """
    data = as_named(data)
    folder = str(images.resolve()) if images else None
    splits = find_splits(data)
    chosen = choose_split(splits, split, "train")
    train = Source(str(data), chosen.name, folder)
    whole = train.load()
    if val or val_split:
        place = as_named(val or (Path(whole.origin.data) if whole.origin else data))
        named = choose_split(find_splits(place), val_split, "val")
        if named.format == "coco" and is_built(named.labels):
            log.warning("Validating on %s, which is a built copy of other labels.", named.path)
        return Sources(train, Source(str(place), named.name, folder)), whole

    # A noisy or subsampled training set is judged on the clean validation set of its origin.
    if whole.origin:
        data = Path(whole.origin.data)
        if not data.exists():
            raise InputError(f"{chosen.path} was made from {data}, which is gone. Pass --val.")
        splits = find_splits(data)
        chosen = choose_split(splits, whole.origin.split, "train")
    if partner := _partner(chosen, splits if len(splits) > 1 else sibling_splits(chosen)):
        place = partner.labels if partner.format == "coco" else data
        return Sources(train, Source(str(place), partner.name, folder)), whole
    log.warning("%s has no validation split: holding out a fifth of it. Or pass --val.", data)
    source = Source(str(data), chosen.name, folder)
    clean = source.load() if whole.origin else whole
    if clean.history:
        raise InputError(
            f"{train.data} was made from {data}, but that is now a built copy itself, and its "
            "labels cannot be the truth. Restore the original, or pass --val."
        )
    regrouped = stored.regrouped if stored else _regrouped(clean, source.image_folder)
    return Sources(train, source, held_out=True, regrouped=regrouped), whole


def _partner(chosen: Split, splits: list[Split]) -> Split | None:
    """The split that validates a detector trained on `chosen`."""
    if chosen.role != "train":
        return None
    for role in ("test",) if "trainval" in chosen.name else ("val", "test"):
        found = [split for split in splits if split.role == role]
        found = [each for each in found if each.name == chosen.name.replace("train", role)] or found
        if len(found) > 1:
            names = ", ".join(str(split.path) for split in found)
            raise InputError(f"Several validation sets fit. Choose one with --val: {names}.")
        if found:
            return found[0]
    return None


def _fifth(names: Iterable[str]) -> set[str]:
    """Decided by file name alone, so that every seed and arm is judged on the same images."""
    ranked = sorted(set(names), key=lambda name: hashlib.sha256(os.fsencode(name)).digest())
    return set(ranked[: max(1, round(HELD_OUT_SHARE * len(ranked)))])


def _regrouped(dataset: Dataset, folder: Path | None) -> tuple[str, ...]:
    """What changes when the fifth is drawn from groups of twins, each known by its first name."""
    files = check_images(dataset, folder)[0]
    pairs = twin_pairs(dataset, files) if len(files) == len(dataset.files) else []
    names = [base_name(file) for file in dataset.files]
    earlier = {name: name for name in names}

    def first(name: str) -> str:
        while earlier[name] != name:
            earlier[name] = earlier[earlier[name]]
            name = earlier[name]
        return name

    for pair in pairs:
        one, other = sorted(first(names[at]) for at in pair)
        earlier[other] = one
    groups = {name: first(name) for name in earlier}
    if not pairs or len(set(groups.values())) < 2:
        return ()
    held = _fifth(groups.values())
    return tuple(sorted(_fifth(names) ^ {name for name in groups if groups[name] in held}))


def identity(dataset: Dataset) -> str:
    """Equal for datasets whose image and category ids mean the same, whatever their boxes."""
    images = sorted(zip(map(str, dataset.image_ids), map(base_name, dataset.files), strict=True))
    categories = sorted(zip(dataset.category_ids.tolist(), dataset.names, strict=True))
    return hashlib.sha256(msgspec.json.encode([images, categories])).hexdigest()


def fingerprint(*datasets: Dataset) -> str:
    """Changes when any image's name, size or labels do, and not when the data is moved."""
    digest = hashlib.sha256()
    for dataset in datasets:
        digest.update(identity(dataset).encode())
        objects = dataset.objects
        labels = (objects.image, objects.category, objects.boxes, objects.crowd, objects.difficult)
        for array in (dataset.sizes, dataset.category_ids, *labels):
            digest.update(array.tobytes())
    return digest.hexdigest()
