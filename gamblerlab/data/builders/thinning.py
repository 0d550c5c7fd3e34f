"""What removing whole images did to each class."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from gamblerlab.data.dataset import Dataset, Flags
from gamblerlab.tables import as_frame

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Thinning:
    images_before: int
    images_after: int
    table: dict[str, Any] = field(repr=False)

    @property
    def classes(self) -> "pd.DataFrame":
        """A row per class: `id`, `name`, and its instances `before` and `after`."""
        return as_frame(self.table)

    @property
    def vanished(self) -> list[str]:
        """The classes that had instances and now have none."""
        gone = (self.table["before"] > 0) & (self.table["after"] == 0)
        return [self.table["name"][at] for at in np.flatnonzero(gone)]


def thinning(dataset: Dataset, keep: Flags, **columns: Any) -> Thinning:
    objects = dataset.objects
    after = np.bincount(
        objects.category[keep[objects.image] & ~objects.crowd], minlength=len(dataset.names)
    )
    table = {
        "id": dataset.category_ids,
        "name": dataset.names,
        "before": dataset.instances,
        "after": after,
    }
    return Thinning(len(keep), int(keep.sum()), table | columns)
