"""Everything that a run reads, checked before its first update."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from gamblerlab.data.categories import compare_categories
from gamblerlab.data.dataset import Dataset, Ints
from gamblerlab.data.images import ImageFile
from gamblerlab.data.locate import check_images
from gamblerlab.data.problems import raise_fatal
from gamblerlab.errors import InputError
from gamblerlab.evaluation.kept import detections_kept, most_objects
from gamblerlab.evaluation.protocol import Protocol, choose_protocol
from gamblerlab.runs.settings import ValidationSettings
from gamblerlab.runs.sources import Sources
from gamblerlab.training.checkpoints import Classes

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


def load_training_data(
    sources: Sources, whole: Dataset, rules: ValidationSettings, *, val_chosen: bool
) -> TrainingData:
    """`whole` is the training source, before any of it is held out."""
    val = sources.load_validation(whole)
    train = sources.training_part(whole, val)
    protocol = choose_protocol(val, rules.protocol, rules.max_detections or None)
    classes = Classes(
        train.category_ids.tolist(),
        train.names,
        train.federation is not None,
        most_objects(train, val),
    )
    val_categories, conflicts = compare_categories(classes.ids, classes.names, val)
    files, train_problems = check_images(train, sources.train.image_folder)
    val_files, val_problems = check_images(val, sources.val.image_folder)
    problems = [*train.problems, *train_problems, *val.problems, *val_problems, *conflicts]
    raise_fatal(problems)
    for problem in dict.fromkeys(problems):
        if problem.severity == "warning":
            log.warning("%s", problem)

    if shared := {file.path for file in files} & {file.path for file in val_files}:
        leak = (
            f"{len(shared):,} of the {len(val_files):,} validation images are training images "
            f"too, such as {min(shared).name}, which flatters AP."
        )
        if not val_chosen:
            raise InputError(f"{leak} Fix the splits, or insist with --val or --val-split.")
        log.warning("%s", leak)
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
    return TrainingData(sized, files, classes, val, val_files, val_categories, protocol, cap)
