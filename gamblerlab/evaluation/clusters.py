"""Which images must be resampled together, because their errors are not independent."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gamblerlab.data.dataset import Dataset, Floats, Ints
from gamblerlab.data.fields import group_images
from gamblerlab.data.sequences import Sequences, numbered, readings
from gamblerlab.errors import InputError
from gamblerlab.files import PathLike

ClusterBy = PathLike | Mapping[Any, Any]

MANY_VIDEOS = 10  # from which on they are a sample of videos, and not just these cameras
FEWEST_BLOCKS = 10
LOST_AT_EDGES = 0.25  # the share of the variance that blocks may miss, which is then added back
# In standard errors. Videos that names or fields spell out need less evidence than a bare order.
NAMED_EVIDENCE, EVIDENCE = 2.5, 3.3
CLIP = 4  # standard deviations; one odd image must neither hide a correlation nor fake one


@dataclass(frozen=True)
class Clusters:
    member: Ints  # (N,): each image's cluster, from 0
    kind: str = "images"  # or "twins", "blocks", "videos" or "given"
    widening: float = 1.0  # of the variance, for the correlation across the edges of blocks
    looked: bool = True  # for dependence

    @property
    def count(self) -> int:
        return int(self.member.max()) + 1


def find_clusters(truth: Dataset, by: ClusterBy, errors: list[Floats]) -> Clusters:
    """`errors` are sets of series `(S, N)` over the images; the series of a set count as one."""
    if by == "none":
        return Clusters(np.arange(len(truth.files)), looked=False)
    if by == "auto":
        found = [_from_errors(each, errors) for each in readings(truth)]
        return max(found, key=lambda each: each[0])[1]
    if by == "video":
        clusters = Clusters(readings(truth)[0].video, "videos")
    else:
        clusters = Clusters(numbered(group_images(truth, by)), "given")
    if clusters.count < 2:
        raise InputError("--cluster-by puts all images in one cluster, which leaves no interval.")
    return clusters


def effective_count(sizes: Ints | Floats) -> float:
    """How many equal groups these are worth (Kish's)."""
    return float(sizes.sum() ** 2 / max((sizes**2).sum(), 1))


def _from_errors(reading: Sequences, errors: list[Floats]) -> tuple[float, Clusters]:
    """The clusters under one reading, after the strength of the evidence for them."""
    order, video = reading.order, reading.video
    unit, kind = reading.source, "twins" if reading.source.max() + 1 < len(order) else "images"
    many = effective_count(np.bincount(video)) >= MANY_VIDEOS
    named = max(_between_videos(_summed(each, unit), _label(video, unit)) for each in errors)
    named = named if named > NAMED_EVIDENCE else 0
    if many and (named or reading.stated):
        unit, kind, named = video, "videos", np.inf if reading.stated else named
    if many:  # the videos, or what only looked like them, may follow one another in turn
        video = np.zeros_like(video)

    in_turn = numbered(unit[order].tolist())
    unit = in_turn[np.argsort(order)]
    video = numbered(_label(video, unit).tolist())
    spans = [_span(_summed(each, unit), video) for each in errors]
    evidence = max(each[0] for each in spans)
    if evidence > EVIDENCE:
        reaches = [reach for strength, reach in spans if strength > EVIDENCE]
        length = max(2, min(max(reaches) / LOST_AT_EDGES, len(video) / FEWEST_BLOCKS))
        widening = 1 / (1 - min(float(np.mean(reaches)) / length, 0.5))
        return evidence + named, Clusters(_blocks(video, length)[unit], "blocks", widening)
    if named and not many:  # frames are alike however far apart they lie
        return named, Clusters(reading.video, "videos")
    return named, Clusters(unit if kind == "videos" else reading.source, kind)


def _label(labels: Ints, unit: Ints) -> Ints:
    """Each unit's label, from its images'."""
    own = np.zeros(unit.max() + 1, np.int64)
    own[unit] = labels
    return own


def _summed(series: Floats, unit: Ints) -> Floats:
    """Each unit's total, centred, scaled and clipped."""
    totals = np.array([np.bincount(unit, each - each.mean()) for each in series])
    totals = (totals / np.maximum(totals.std(axis=1, keepdims=True), 1e-9)).clip(-CLIP, CLIP)
    return totals - totals.mean(axis=1, keepdims=True)


def _between_videos(series: Floats, video: Ints) -> float:
    """How much more the videos differ than chance would have it, in standard errors."""
    sizes = np.bincount(video)
    groups, count = np.count_nonzero(sizes), len(video)
    if not 1 < groups < count or not series.any():
        return 0
    between = sum((np.bincount(video, each) ** 2 / sizes.clip(1)).sum() for each in series)
    within = max((series**2).sum() - between, 1e-9)
    root = (between / (groups - 1) / (within / (count - groups))) ** (1 / 3)
    # Paulson's normal approximation to the F distribution.
    one, other = 2 / 9 / (groups - 1), 2 / 9 / (count - groups)
    return float(((1 - other) * root - (1 - one)) / np.sqrt(one + other * root**2))


def _span(series: Floats, video: Ints) -> tuple[float, float]:
    """The evidence that neighbours within a video are correlated, and how far that reaches.

    Blocks of `L` units miss the share `reach / L` of the variance.
    """
    count = len(video)
    lags = min(count // 4, 2000)
    means = np.array([np.bincount(video, each) / np.bincount(video) for each in series])
    centred = series - means[:, video]
    if lags < 2 or np.allclose(centred, 0):
        return 0, 0
    power = (abs(np.fft.rfft(centred, 2 * count)) ** 2).sum(axis=0)
    covariance = np.fft.irfft(power)[: lags + 1]
    rho = covariance[1:] / covariance[0]

    evidence = 0.0
    for width in (1, 3, 9, 27, 81):
        if width == 1 or 16 * width <= count:
            weights = 1 - np.arange(width) / width
            # The ratio of the variances with and without these lags is nearly a chi-square's.
            ratio = max(1 + weights @ rho[:width], 0)
            spread = weights @ weights / count / 9
            evidence = max(evidence, (ratio ** (1 / 3) - 1 + spread) / np.sqrt(spread))

    # Geyer's rule: add up pairs of lags for as long as they are positive.
    pairs = rho[: lags // 2 * 2].reshape(-1, 2).sum(axis=1)
    used = rho[: max(1, 2 * int(np.argmax(np.append(pairs, 0) <= 0)))].clip(0)
    return evidence, float(2 * (np.arange(1, len(used) + 1) @ used) / (1 + 2 * used.sum()))


def _blocks(video: Ints, length: float) -> Ints:
    """Cut each video, whose units adjoin, into equal blocks of about `length`."""
    sizes = np.bincount(video)
    parts = np.round(sizes / length).clip(1).astype(np.int64)
    place = np.arange(len(video)) - (np.cumsum(sizes) - sizes)[video]
    return (np.cumsum(parts) - parts)[video] + place * parts[video] // sizes[video]
