"""`diagnose`: numbers on what a run's Gambler has learned."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gamblerlab.analysis.betting import Diagnosis, ImageBets, summarize_bets
from gamblerlab.data.locate import find_images
from gamblerlab.errors import InputError
from gamblerlab.evaluation.clusters import ClusterBy
from gamblerlab.evaluation.inputs import image_folder
from gamblerlab.files import PathLike
from gamblerlab.inference.probing import (
    examples_for,
    gradient_norms,
    load_probe,
    open_gambler,
    subjects,
    watch,
)
from gamblerlab.progress import progress_bar
from gamblerlab.training.method import has_gambler


def diagnose(
    run: PathLike,
    data: PathLike | None = None,
    *,
    split: str | None = None,
    images: PathLike | None = None,
    limit: int | None = None,
    batches: int = 8,
    seed: int = 0,
    cluster_by: ClusterBy = "auto",
    device: str = "auto",
) -> Diagnosis:
    """Measure a run's or a checkpoint's bets on `data`, by default its validation set.

    `limit` takes that many images at random. The gradient is measured on `batches` batches.
    """
    if batches < 1 or (limit is not None and limit < 1):
        raise InputError("--batches and --limit must be at least 1.")
    checkpoint = open_gambler(Path(run))
    if not has_gambler(checkpoint.header.settings):
        player = checkpoint.header.settings.gambler.player
        raise InputError(f"diagnose measures an adversary, but the player of {run} is {player!r}.")
    dataset = subjects(checkpoint, data, split, images)
    if len(dataset.objects) == 0:
        raise InputError(f"{dataset.split.path} has no boxes. For bets alone, use viz-bets.")
    if limit:
        dataset = dataset.select(
            np.random.default_rng(seed).permutation(len(dataset.files)) < limit
        )
    files = find_images(dataset, image_folder(images, [checkpoint.run], data))
    probe = load_probe(checkpoint, device)
    examples = examples_for(probe, dataset, files)
    with progress_bar("Measuring gradients", batches) as advance:
        norms = []
        for row in gradient_norms(probe, examples, batches, seed):
            norms.append(row)
            advance(1, "")

    def bets() -> Iterator[tuple[int, ImageBets]]:
        with progress_bar("Watching bets", len(files)) as advance:
            for watched in watch(probe, examples):
                advance(1, "")
                yield watched.index, watched.bets

    return summarize_bets(bets(), dataset, probe.classes.names, np.array(norms), seed, cluster_by)
