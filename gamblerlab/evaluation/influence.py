"""How much each image raises or lowers AP: what tells whether neighbouring images are alike."""

import numba
import numpy as np

from gamblerlab.data.dataset import Floats, Ints
from gamblerlab.evaluation.matching import Bits, MatchTable


def influence(table: MatchTable) -> Floats:
    """`(2, N)`: each image's pull on AP, and the same if common classes counted for more.

    The second is the steadier, since a few rare objects can dominate the first.
    """
    objects, scored = table.truth.objects, table.counted[:, 0]
    classes = len(table.truth.names)
    return _influence(
        np.searchsorted(table.category, np.arange(classes + 1)),
        table.image,
        np.ascontiguousarray(table.hit[:, 0]),
        np.ascontiguousarray(table.false_alarm[:, 0]),
        objects.image[scored],
        objects.category[scored],
        len(table.truth.image_ids),
    )


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _influence(
    starts: Ints,
    image: Ints,
    hit: Bits,
    false_alarm: Bits,
    true_image: Ints,
    true_class: Ints,
    images: int,
) -> Floats:
    """The derivative, by each image's weight, of AP taken as the mean precision at the hits."""
    classes = len(starts) - 1
    positives, area = np.zeros(classes), np.zeros(classes)
    for k in true_class:
        positives[k] += 1
    pulls = np.zeros((2, images))
    for k in range(classes):
        for bit in (1, 4, 32, 128):  # IoU 0.5, 0.6, 0.75 and 0.85
            hits, rank = 0.0, 0.0
            for d in range(starts[k], starts[k + 1]):
                hits += hit[d] & bit > 0
                rank += (hit[d] | false_alarm[d]) & bit > 0
            helped, harmed = 0.0, 0.0  # the hits below, by one more hit or one more false alarm
            for d in range(starts[k + 1] - 1, starts[k] - 1, -1):
                pull = 0.0
                if hit[d] & bit:
                    precision = hits / rank
                    area[k] += precision
                    helped, harmed = helped + (1 - precision) / rank, harmed + precision / rank
                    pull, hits, rank = precision + helped, hits - 1, rank - 1
                elif false_alarm[d] & bit:
                    pull, rank = -harmed, rank - 1
                if pull:
                    pulls[0, image[d]] += pull / positives[k]
                    pulls[1, image[d]] += pull
    for m in range(len(true_image)):
        k = true_class[m]
        pulls[0, true_image[m]] -= area[k] / positives[k] ** 2
        pulls[1, true_image[m]] -= area[k] / positives[k]
    return pulls
