"""`predict`: a trained detector's boxes, as a COCO results file."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from gamblerlab.data.categories import compare_categories
from gamblerlab.data.locate import find_images
from gamblerlab.data.problems import raise_fatal
from gamblerlab.data.results.coco import write_detections
from gamblerlab.data.unlabelled import load_images
from gamblerlab.evaluation.kept import detections_kept, most_objects
from gamblerlab.files import PathLike, claim_file
from gamblerlab.progress import progress_bar
from gamblerlab.runs.resolve import build, flatten
from gamblerlab.training.checkpoints import load_detector, open_checkpoint
from gamblerlab.training.detection import detect
from gamblerlab.training.hardware import choose_hardware

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)


def predict(
    run: PathLike,
    source: PathLike,
    out: PathLike | None = None,
    *,
    split: str | None = None,
    images: PathLike | None = None,
    min_score: float | None = None,
    max_detections: int | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> "pd.DataFrame":
    """Detect objects in an image, a folder of images or a dataset, with a run or a checkpoint.

    Returns a row per detection, and writes them to `out` as COCO results if that is given. On a
    dataset the ids are that dataset's. Bare images are identified by their file names, and
    categories by the training set's ids.
    """
    import pandas as pd

    checkpoint = open_checkpoint(Path(run))
    classes = checkpoint.header.classes
    chosen = {"validation.min_score": min_score, "validation.max_detections": max_detections}
    settings = build(
        flatten(checkpoint.header.settings)
        | {key: value for key, value in chosen.items() if value is not None}
        | {"runtime.device": device, "runtime.workers": -1}
    )
    dataset = load_images(Path(source), split, classes.ids, classes.names, images)
    if out is not None:
        inputs = [checkpoint.path, dataset.split.labels, *dataset.split.members]
        claim_file(Path(out), overwrite=overwrite, inputs=inputs)
    categories, conflicts = compare_categories(classes.ids, classes.names, dataset)
    raise_fatal(conflicts)
    for problem in conflicts:
        log.warning("%s", problem)
    files = find_images(dataset, None if images is None else Path(images))

    hardware = choose_hardware(settings.runtime)
    if hardware.device.type == "cpu" and hardware.precision == torch.float16:
        hardware = replace(hardware, precision=torch.float32)  # most CPUs only emulate float16
    detector = hardware.place(load_detector(checkpoint))
    objects = max(classes.most_objects, most_objects(dataset))
    cap = max_detections or detections_kept(
        settings.validation, federated=classes.federated, objects=objects
    )
    with progress_bar("Predicting", len(files)) as advance:
        found = detect(detector, files, settings, hardware, cap, categories, advance)
    if full := int((np.bincount(found.image) >= cap).sum()):
        log.info("%d images reached the cap of %d detections (--max-detections).", full, cap)
    if out is not None:
        write_detections(Path(out), found, dataset.image_ids, dataset.category_ids)
    return pd.DataFrame(
        {
            "image_id": [dataset.image_ids[at] for at in found.image],
            "category_id": dataset.category_ids[found.category],
            "name": [dataset.names[at] for at in found.category],
            **dict(zip(("x", "y", "width", "height"), found.xywh.T, strict=True)),
            "score": found.score,
        }
    )
