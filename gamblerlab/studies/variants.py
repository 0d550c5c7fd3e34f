"""The training sets that a sweep derives from a study's data."""

from dataclasses import dataclass
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np

from gamblerlab.data.builders.long_tail import make_long_tail
from gamblerlab.data.builders.noise import make_noisy_dataset
from gamblerlab.data.builders.subset import make_subset
from gamblerlab.data.dataset import Dataset
from gamblerlab.errors import InputError, unknown_name
from gamblerlab.runs.sources import Source
from gamblerlab.studies.design import Sweep

# Each builder, the argument that is swept, and the value of it that changes nothing.
BUILDERS: dict[str, tuple[Any, str, float]] = {
    "noise": (make_noisy_dataset, "rate", 0),
    "subset": (make_subset, "fraction", 1),
    "long-tail": (make_long_tail, "keep", 1),
}
RARE_CLASSES = 10  # COCO-LT's; a dataset with few classes has a third of them thinned


@dataclass(frozen=True)
class Variant:
    builder: str
    options: dict[str, Any]

    def build(self, source: Source, out: Path) -> None:
        BUILDERS[self.builder][0](
            source.data,
            out,
            split=source.split,
            images=source.images,
            overwrite=True,
            **self.options,
        )


def variant_for(sweep: Sweep, value: Any, seed: int, dataset: Dataset) -> Variant | None:
    """`None` stands for the data as it is. Each seed draws its own noise or subset."""
    build, swept, neutral = BUILDERS[sweep.over]
    accepted = signature(build).parameters.keys() - {
        "data",
        "out",
        "split",
        "images",
        "overwrite",
        swept,
    }
    for key in sweep.options.keys() - accepted:
        raise unknown_name(f"option of {sweep.over}:", key, sorted(accepted))
    if isinstance(value, str | bool) or not 0 <= value <= 1:
        raise InputError(f"A sweep over {sweep.over} takes values from 0 to 1, not {value!r}.")
    classes = min(RARE_CLASSES, max(1, int(np.count_nonzero(dataset.instances)) // 3))
    defaults = {key: own for key, own in (("seed", seed), ("classes", classes)) if key in accepted}
    options = defaults | sweep.options | {swept: float(value)}
    return None if value == neutral else Variant(sweep.over, options)
