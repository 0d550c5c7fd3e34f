"""Reading a run's own data after some of its images have gone.

This is safe only where the result is then checked against the run's record.
"""

from dataclasses import replace
from pathlib import Path

from gamblerlab.data.dataset import Dataset
from gamblerlab.data.layouts import choose_split, find_splits
from gamblerlab.data.load import read_split, require_sound
from gamblerlab.runs.sources import Source, Sources

_OF_LOST_IMAGES = ("missing-image", "unreadable-image", "missing-labels")


def load_remaining(source: Source) -> Dataset:
    """What is left of an image, such as its label file or its line in a list, is no error."""
    splits = find_splits(Path(source.data))
    split = replace(choose_split(splits, source.split, "train"), images=source.image_folder)
    dataset = read_split(split, splits)
    problems = [
        each
        for each in dataset.problems
        if each.severity != "error" or each.kind not in _OF_LOST_IMAGES
    ]
    return require_sound(replace(dataset, problems=tuple(problems)))


def remaining_validation(sources: Sources) -> Dataset:
    return replace(sources, train=sources.val).load_validation(load_remaining(sources.val))
