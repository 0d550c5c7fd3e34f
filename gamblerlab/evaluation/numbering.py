"""Results whose ids are all valid, and yet wrong.

Class indices can all be ids, as after Roboflow's unused category 0. So can the numbers in file
names, which Ultralytics writes as image ids. The sign is that almost nothing is found, and far
more would be under another reading.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from gamblerlab.data.dataset import Dataset
from gamblerlab.data.paths import base_name
from gamblerlab.data.results.detections import Detections
from gamblerlab.errors import InputError
from gamblerlab.evaluation.matching import MatchTable, match

MIN_TELLING_HITS = 20


def refuse_misnumbered(file: str, table: MatchTable) -> None:
    truth, found, hits = table.truth, table.detections, _hits(table)
    if 4 * hits >= min(len(found), len(truth.objects)):
        return
    for cause, meant in _readings(truth, found):
        better = _hits(match(truth, meant, table.protocol))
        if better >= max(MIN_TELLING_HITS, 4 * hits):
            raise InputError(
                f"{file}: {cause}. As they stand {hits:,} detections hit an object; corrected, "
                f"{better:,} would. Write the ids of {truth.split.path}."
            )


def _hits(table: MatchTable) -> int:
    return int((table.hit[:, 0] & 1).sum())


def _readings(truth: Dataset, found: Detections) -> Iterator[tuple[str, Detections]]:
    ids = truth.category_ids
    rank = np.arange(len(ids))
    numberings = {
        "one too low": rank + 1,
        "one too high": rank - 1,
        "like contiguous class indices from 0": ids,
        "like contiguous class indices from 1": ids - 1,
    }
    for cause, numbering in numberings.items() if np.ptp(found.category) else ():
        meant = numbering[found.category]
        if ((meant >= 0) & (meant < len(ids))).all():
            yield f"the category ids look {cause}", replace(found, category=meant)

    stems = {Path(base_name(file)).stem.lstrip("0"): at for at, file in enumerate(truth.files)}
    meant = np.array([stems.get(str(id_).lstrip("0"), -1) for id_ in truth.image_ids])[found.image]
    if (meant >= 0).all() and (meant != found.image).any():
        yield "the image ids look like the numbers in the file names", replace(found, image=meant)
