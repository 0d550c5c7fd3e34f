"""What can be known of our own runs, and not of anyone else's results."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from gamblerlab.data.dataset import Dataset
from gamblerlab.data.locate import check_images
from gamblerlab.data.results.bind import Bound, WithheldError, bind
from gamblerlab.data.results.detections import RawDetections
from gamblerlab.errors import InputError
from gamblerlab.evaluation.kept import detections_kept
from gamblerlab.evaluation.matching import match
from gamblerlab.evaluation.protocol import choose_protocol
from gamblerlab.evaluation.scores import score
from gamblerlab.files import read_json
from gamblerlab.runs import validated
from gamblerlab.runs.folder import RunFolder
from gamblerlab.runs.resolve import effective, flatten

_RELABELLED = "The labels have changed since {} was validated; it is scored on today's."


def _images_changed(run: RunFolder, truth: Dataset) -> InputError:
    return InputError(
        f"The images of {truth.split.path} have changed since {run.path} was validated, so its "
        "results no longer speak of them. Name the original data with --data, or run "
        "`gamblerlab predict` on today's validation images and use its file."
    )


def check_validation_set(
    runs: Sequence[RunFolder], truth: Dataset, folder: Path | None
) -> list[str]:
    """Refuse changed images, and return a note on changed labels."""
    known = [(run, run.record.validated) for run in runs if run.record.validated]
    if not known:
        return []
    try:
        files = check_images(truth, folder)[0]
    except InputError:
        files = []
    # Scoring needs no images, so those that are not at hand are not compared.
    contents = validated.files_digest(truth, files) if len(files) == len(truth.files) else None
    sizes, labels = validated.sizes_digest(truth), validated.labels_digest(truth)
    for run, then in known:
        if contents not in (None, then.files) or (sizes and then.sizes and sizes != then.sizes):
            raise _images_changed(run, truth)
    stale = [str(run.path) for run, then in known if then.labels != labels]
    return [_RELABELLED.format(stale[0])] if stale else []


def check_results(
    run: RunFolder, raw: RawDetections, truth: Dataset, bound: Bound, cap: int | None
) -> list[str]:
    """Refuse what the run's stored detections cannot answer, and return any notes."""
    notes = [] if run.record.validated else _check_oldest(run, raw, truth, bound)
    federated = truth.federation is not None
    kept = run.record.kept or detections_kept(run.settings.validation, federated=federated)
    found, objects = (
        np.bincount(each.image, minlength=len(truth.files))
        for each in (bound.detections, truth.objects)
    )
    if cut := int(((found >= 0.95 * kept) & (2 * objects > kept)).sum()):
        cause = (
            f"It kept only {kept:,} detections in each image, which cut {cut:,} crowded ones short."
        )
        advice = "For more, run `gamblerlab predict --max-detections N` and score that file."
        if cap is not None and cap > kept:
            raise InputError(f"{run.path} cannot be scored with a cap of {cap:,}. {cause} {advice}")
        notes.append(f"{cause} {advice}")
    return notes


def _check_oldest(run: RunFolder, raw: RawDetections, truth: Dataset, bound: Bound) -> list[str]:
    """These recorded no digest of the validation set alone, but they did record their AP on it."""
    if not run.evaluation.is_file():
        return []
    rules = run.settings.validation
    protocol = choose_protocol(truth, rules.protocol, rules.max_detections or None)
    now = score(match(truth, bound.detections, protocol)).summary["AP"]
    then = read_json(run.evaluation, dict[str, Any], "a run's scores").get("AP")
    if abs((now or 0) - (then or 0)) < 1e-6:
        return []
    # Boxes were clipped to their images, so the farthest of them mark the images' edges.
    sizes = truth.sizes[bound.detections.image]
    if (
        len(sizes)
        and sizes.all()
        and not 0.9 < (bound.detections.boxes[:, 2:] / sizes).max() < 1.001
    ):
        raise _images_changed(run, truth)
    try:
        bind(raw, truth, partial=True)
    except WithheldError:
        pass
    except InputError as error:
        raise _images_changed(run, truth) from error
    return [_RELABELLED.format("it")]


def _steps(run: RunFolder) -> list[dict[str, Any]]:
    """The builders that made its training set, whatever they drew."""
    drawn = ("seed", "version")
    return [{key: step[key] for key in step if key not in drawn} for step in run.record.history]


def difference(one: RunFolder, other: RunFolder) -> str | None:
    """What makes two runs more than two seeds of one method, if anything does."""
    ours, theirs = effective(one.settings), effective(other.settings)
    for key in sorted(
        (ours.keys() | theirs.keys()) - {"seed"}, key=lambda key: "enabled" not in key
    ):
        if ours.get(key) != theirs.get(key):
            return f"{key} ({flatten(one.settings)[key]!r} and {flatten(other.settings)[key]!r})"
    if one.record.own_parts != other.record.own_parts:
        return "their own code"
    if (one.record.init is None) != (other.record.init is None):
        return "the weights that they started from"
    drawn = any("seed" in step for step in one.record.history)
    if _steps(one) != _steps(other) or not (drawn or _same_data(one, other)):
        return "their training data"
    return None


def _same_data(one: RunFolder, other: RunFolder) -> bool:
    return one.record.fingerprint == other.record.fingerprint


def check_seeds(name: str, runs: Sequence[RunFolder]) -> None:
    for one, other in combinations(runs, 2):
        if cause := difference(one, other):
            raise InputError(
                f"{one.path} and {other.path} are not seeds of one method ({name}): they differ in "
                f"{cause}. Give each method its own side, or its own name in `leaderboard`."
            )
        same_start = (
            one.settings.seed == other.settings.seed and one.record.init == other.record.init
        )
        if same_start and _same_data(one, other):
            raise InputError(
                f"{one.path} and {other.path} both have seed {one.settings.seed}. Counting one run "
                "as two seeds would make the interval too narrow."
            )


def share_luck(one: RunFolder, other: RunFolder) -> bool:
    """Whether two runs had the same seed, the same start and the same batches of images."""

    def luck(run: RunFolder) -> tuple[Any, ...]:
        settings, record = run.settings, run.record
        thinned = [step for step in record.history if step.get("command") != "make-noisy-dataset"]
        batches = (
            settings.input,
            settings.schedule.batch_size,
            record.own_parts.get("sampler"),
            thinned,
        )
        return settings.seed, settings.detector, record.init, batches

    relabelled = one.record.history != other.record.history
    return luck(one) == luck(other) and (relabelled or _same_data(one, other))
