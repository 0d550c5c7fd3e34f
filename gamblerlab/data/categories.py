"""Matching one file's categories to another's, by name and id and never by position."""

from collections.abc import Sequence

import numpy as np

from gamblerlab.data.dataset import Dataset, Ints
from gamblerlab.data.problems import Problems


def compare_categories(
    ids: Sequence[int], names: Sequence[str], target: Dataset
) -> tuple[Ints, Problems]:
    """Each category's position in `target` (-1 where it has none), and any conflicts."""
    theirs = list(zip(target.category_ids.tolist(), target.names, strict=True))
    exact = {category: at for at, category in enumerate(theirs)}
    ours = list(zip(ids, names, strict=True))
    if all(category in exact for category in ours if category[1] in target.names):
        position = [exact.get(category, -1) for category in ours]
    else:
        # Roboflow's unused parent may share a child's name: the one with boxes is meant.
        by_name = {theirs[at][1]: at for at in np.argsort(target.instances, kind="stable").tolist()}
        position = [by_name.get(name, -1) for name in names]

    problems = Problems(target.split.path)
    unmatched = {id_: name for (id_, name), at in zip(ours, position, strict=True) if at < 0}
    matched = set(position)
    strangers = [
        each for at, each in enumerate(theirs) if target.instances[at] and at not in matched
    ]
    problems.add(
        "category-conflict",
        "Categories have the training set's id under another name. Make the names agree.",
        [
            f"id {id_} is {name!r}, not {unmatched[id_]!r}"
            for id_, name in strangers
            if id_ in unmatched
        ],
        severity="error",
    )
    problems.add(
        "untrained-category",
        "Categories with boxes are not in the training set, so their AP is 0.",
        [name for id_, name in strangers if id_ not in unmatched],
        severity="error" if matched == {-1} else "warning",
    )
    return np.array(position, np.int64), problems
