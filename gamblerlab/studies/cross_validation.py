"""Detections for every image of a dataset, each by a detector that did not train on it."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from gamblerlab.data.builders.source import open_source
from gamblerlab.data.builders.writer import Edit, write_dataset
from gamblerlab.data.coco import index_of
from gamblerlab.data.dataset import Dataset, Ints
from gamblerlab.data.leaks import twin_pairs
from gamblerlab.data.locate import find_images
from gamblerlab.data.results.detections import Detections
from gamblerlab.errors import InputError
from gamblerlab.runs.resolve import flatten
from gamblerlab.runs.sources import fingerprint
from gamblerlab.training.train import train

log = logging.getLogger(__name__)


def assign_folds(truth: Dataset, folds: int, images: Path | None, seed: int) -> Ints:
    """Each image's fold. Twins and copies share one."""
    count = len(truth.files)
    pairs = np.array(twin_pairs(truth, find_images(truth, images)), np.int64).reshape(-1, 2)
    links = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (count, count))
    groups, group = connected_components(links, directed=False)
    if not 2 <= folds <= groups:
        raise InputError(f"--folds must be from 2 to the number of distinct images, {groups:,}.")
    return (np.random.default_rng(seed).permutation(groups) % folds)[group]


def cross_validate(
    data: Path,
    truth: Dataset,
    work: Path,
    folds: int,
    settings: Mapping[str, Any],
    images: Path | None,
    seed: int,
) -> Detections:
    """Runs lie in a folder named for the labels and the folds, so that only their equals resume."""
    fold = assign_folds(truth, folds, images, seed)
    work = work / f"{folds}-folds-seed{seed}-{fingerprint(truth)[:10]}"
    source = open_source(data, truth.split.name, [work / "rest-1.json"], True, images)
    chosen = {"gambler.enabled": False, "validation.every": 0, "validation.min_score": 0.02}
    chosen |= {"runtime.keep": 2, "seed": seed} | flatten(settings)
    parts = []
    for at in range(folds):
        log.info("Fold %d of %d.", at + 1, folds)
        rest, own = (work / f"{name}-{at + 1}.json" for name in ("rest", "fold"))
        for file, keep in ((rest, fold != at), (own, fold == at)):
            write_dataset(source, Edit({"command": "find-label-errors"}, keep_images=keep), file)
        scores = train(
            rest, work / f"run-{at + 1}", val=own, images=images, settings=chosen, resume=True
        )
        found, place = scores.matches.detections, index_of(source.dataset.image_ids)
        image = np.array([place[id_] for id_ in scores.matches.truth.image_ids])[found.image]
        parts.append((image, found.category, found.xywh, found.score))
    return Detections.from_xywh(*map(np.concatenate, zip(*parts, strict=True)))
