"""Validation images that the training set gives away."""

import logging

from gamblerlab.data.dataset import Dataset
from gamblerlab.data.images import ImageFile
from gamblerlab.data.pictures import Pictures
from gamblerlab.data.problems import Problems
from gamblerlab.data.twins import find_kin
from gamblerlab.errors import InputError

log = logging.getLogger(__name__)

LEAK = "split-overlap"
_FINDINGS = {
    "twin": (
        LEAK,
        "Images are training images too, as links, copies or augmented twins, which flatters AP.",
    ),
    "namesake": (
        "shared-source-name",
        "Images have the Roboflow source name of a training image, but do not look like it. "
        "If the two come from one photograph, that flatters AP.",
    ),
    "scene": (
        "shared-scene",
        "Images show the same video or scene as a training image, so AP on new scenes will be "
        "lower.",
    ),
}


def check_leaks(train: Pictures, val: Pictures, file: object) -> Problems:
    """Each validation image is counted once, under its closest tie to the training set."""
    kin, problems = find_kin(val, train), Problems(str(file))
    counted: set[int] = set()
    for kinship, (kind, message) in _FINDINGS.items():
        pairs = {at: other for (at, other), found in reversed(kin.items()) if found == kinship}
        problems.add(
            kind,
            message,
            [(val.files[at], train.files[pairs[at]]) for at in sorted(pairs.keys() - counted)],
            _describe,
        )
        counted.update(pairs)
    return problems


def _describe(pair: tuple[ImageFile, ImageFile]) -> str:
    one, other = (f"{file.path.parent.name}/{file.path.name}" for file in pair)
    return one if pair[0].path == pair[1].path else f"{one} and {other}"


def refuse_leaks(
    train: Dataset,
    files: list[ImageFile],
    val: Dataset,
    val_files: list[ImageFile],
    *,
    insisted: bool,
) -> None:
    """Stop at twins unless the user has `insisted`, and report whatever else the sets share."""
    for problem in check_leaks(Pictures(train, files), Pictures(val, val_files), val.split.path):
        if problem.kind == LEAK and not insisted:
            raise InputError(f"{problem}\nFix the splits, or insist with --val or --val-split.")
        log.warning("%s", problem)


def twin_pairs(dataset: Dataset, files: list[ImageFile]) -> list[tuple[int, int]]:
    """Pairs of the dataset's images that must not be parted by a split."""
    pictures = Pictures(dataset, files)
    return [pair for pair, found in find_kin(pictures, pictures).items() if found != "scene"]
