"""Everything that a run reads, checked before its first update."""

import logging
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np

from gamblerlab.data.categories import compare_categories
from gamblerlab.data.dataset import Dataset, Flags, ImageId, Ints
from gamblerlab.data.decoding import undecodable
from gamblerlab.data.images import ImageFile
from gamblerlab.data.leaks import refuse_leaks
from gamblerlab.data.locate import check_images
from gamblerlab.data.problems import Problems, raise_fatal
from gamblerlab.errors import InputError
from gamblerlab.evaluation.kept import detections_kept, most_objects
from gamblerlab.evaluation.protocol import Protocol, choose_protocol
from gamblerlab.runs.folder import Record
from gamblerlab.runs.forgiving import remaining_validation
from gamblerlab.runs.settings import ValidationSettings
from gamblerlab.runs.sources import Sources, identity
from gamblerlab.runs.validated import describe
from gamblerlab.training.checkpoints import Classes
from gamblerlab.training.lost_images import refuse_many, without_unreadable

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingData:
    train: Dataset
    files: list[ImageFile]
    classes: Classes
    val: Dataset
    val_files: list[ImageFile]
    val_categories: Ints  # each class's position in `val`, or -1
    protocol: Protocol
    cap: int  # detections kept per image
    val_ids: list[ImageId]  # with those of any images that have been left out

    @property
    def left_out(self) -> tuple[ImageId, ...]:
        kept = set(self.val.image_ids)
        return tuple(id_ for id_ in self.val_ids if id_ not in kept)

    def described_in(self, record: Record) -> Record:
        """The record of a run whose results speak of these validation images."""
        return replace(
            record,
            scored_on=identity(self.val),
            validated=describe(self.val, self.val_files),
            kept=self.cap,
            left_out=self.left_out,
        )

    def select_training(self, keep: Flags) -> "TrainingData":
        return replace(self, train=self.train.select(keep), files=list(compress(self.files, keep)))

    def select_validation(self, keep: Flags) -> "TrainingData":
        files = list(compress(self.val_files, keep))
        return replace(self, val=self.val.select(keep), val_files=files)


def load_training_data(
    sources: Sources,
    whole: Dataset,
    rules: ValidationSettings,
    *,
    val_chosen: bool,
    resuming: bool = False,
) -> TrainingData:
    """`whole` is the training source, before any of it is held out.

    When `resuming`, a few images may be gone or broken.
    """
    val = remaining_validation(sources) if resuming else sources.load_validation(whole)
    train, val_ids = sources.training_part(whole, val), val.image_ids
    protocol = choose_protocol(val, rules.protocol, rules.max_detections or None)
    classes = Classes(
        train.category_ids.tolist(),
        train.names,
        train.federation is not None,
        most_objects(train, val),
    )
    val_categories, conflicts = compare_categories(classes.ids, classes.names, val)
    train, files, train_problems = _find_images(train, sources.train.image_folder, resuming)
    val, val_files, val_problems = _find_images(val, sources.val.image_folder, resuming)
    problems = [*train.problems, *train_problems, *val.problems, *val_problems, *conflicts]
    raise_fatal(problems)
    _check_pixels(train, files, "training", resuming)
    _check_pixels(val, val_files, "validation", resuming)
    for problem in dict.fromkeys(problems):
        if problem.severity == "warning":
            log.warning("%s", problem)

    if not resuming:
        refuse_leaks(train, files, val, val_files, insisted=val_chosen)
    cap = detections_kept(rules, federated=protocol.federated, objects=classes.most_objects)
    if crowded := int((np.bincount(val.objects.image) > cap).sum()):
        log.warning(
            "%d validation images hold more objects than the %d detections kept per image. "
            "Raise validation.max_detections.",
            crowded,
            cap,
        )
    if not train.instances.any():
        raise InputError(f"{train.split.path} has no boxes to learn from.")
    sized = replace(train, sizes=np.array([file.size for file in files]))
    return TrainingData(
        sized, files, classes, val, val_files, val_categories, protocol, cap, val_ids
    )


def _find_images(
    dataset: Dataset, folder: Path | None, resuming: bool
) -> tuple[Dataset, list[ImageFile], Problems]:
    files, problems = check_images(dataset, folder)
    if resuming and len(files) < len(dataset.files):
        dataset = without_unreadable(dataset, files)
        files, problems = check_images(dataset, folder)
    return dataset, files, problems


def _check_pixels(dataset: Dataset, files: list[ImageFile], part: str, resuming: bool) -> None:
    faults = undecodable(files)
    if resuming:
        refuse_many(faults, len(files), part)
        return
    problems = Problems(dataset.split.path)
    message = "Images are cut short or damaged. Replace or remove them."
    problems.add("undecodable-image", message, faults, severity="error")
    raise_fatal(problems)
