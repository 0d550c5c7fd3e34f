"""Finding the images that are one picture: links, copies, and flipped or rescaled twins.

Cheap evidence names the pairs that are worth a look, and their pixels decide.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Literal

import numpy as np

from gamblerlab.data.checks import repeated
from gamblerlab.data.dataset import Floats
from gamblerlab.data.pictures import SIDE, TURNS, Grey, Pictures, pattern, turned

# A namesake has the other's Roboflow source name, but not its looks.
Kinship = Literal["twin", "namesake", "scene"]
Pair = tuple[int, int]
Keys = Iterable[tuple[int, Hashable]]

# Up to these, every image is decoded. Beyond, only those that names, bytes or boxes point at.
ALL_IMAGES, ALL_BYTES = 5000, 400 << 20
NEAREST = 8  # suspects for an image, from each kind of evidence
ALIKE = 0.97  # the correlation of two thumbnails of one scene
# Rescaling, darkening and JPEG quality 30 moved no cell of real photographs by more than 6 grey
# levels. The closest frames from fixed traffic cameras differed by 16.
SAME_LEVELS = 10
BOX_SLACK = 0.005  # the share of an image's side by which rounding may move a box


def find_kin(ours: Pictures, theirs: Pictures) -> dict[Pair, Kinship]:
    """Related images, by their positions. `theirs` may be `ours`, to search within one set."""
    if not len(ours) or not len(theirs):
        return {}
    kin: dict[Pair, Kinship] = dict.fromkeys(_copies(ours, theirs), "twin")
    kin = _versions(ours, theirs) | kin

    stats = ours.stats if ours is theirs else ours.stats + theirs.stats
    small = len(stats) <= ALL_IMAGES and sum(stat[0] for stat in stats) <= ALL_BYTES
    for at, other in (_look_alike if small else _boxed_alike)(ours, theirs):
        new = kin.get((at, other)) != "twin" and (ours is not theirs or other < at)
        if new and (found := _compare(ours, theirs, at, other)):
            kin[at, other] = found if found == "twin" else kin.get((at, other), found)

    frames = {video: at for at, video in enumerate(theirs.videos) if video}
    for at, video in enumerate(ours.videos):
        if video in frames:
            kin.setdefault((at, frames[video]), "scene")
    return kin


def _equal(ours: Keys, theirs: Keys, within: bool) -> Iterator[Pair]:
    """Pairs of positions that have one key."""
    index = defaultdict(list)
    for at, key in theirs:
        index[key].append(at)
    for at, key in ours:
        if key in index:
            yield from ((at, other) for other in index[key][:NEAREST] if not within or other < at)


def _copies(ours: Pictures, theirs: Pictures) -> Iterator[Pair]:
    """One file under two names, or equal bytes. A blank image has nothing to give away."""
    within = ours is theirs
    sets = [ours] if within else [ours, theirs]
    rows: list[Iterable[int]] = [range(len(each)) for each in sets]
    # Each test costs more than the last, and is put only to the files that passed that.
    for test in (Pictures.length, Pictures.middle, Pictures.digest):
        keys = [{at: test(each, at) for at in own} for each, own in zip(sets, rows, strict=True)]
        own, others = list(keys[0].values()), keys[-1].values()
        shared = set(repeated(own)) if within else set(own).intersection(others)
        rows = [[at for at, key in each.items() if key in shared] for each in keys]
    files = [[(at, each.stats[at]) for at in own] for each, own in zip(sets, rows, strict=True)]
    yield from (pair for pair in _equal(files[0], files[-1], within) if ours.stats[pair[0]][2])
    equal = _equal(keys[0].items(), keys[-1].items(), within)
    yield from (pair for pair in equal if not theirs.blank(pair[1]))


def _versions(ours: Pictures, theirs: Pictures) -> dict[Pair, Kinship]:
    """Images with one Roboflow source name."""
    pairs = _equal(enumerate(ours.names), enumerate(theirs.names), ours is theirs)
    alike = {
        (at, other): _resemble(ours, theirs, at, other)
        for at, other in pairs
        if ours.exported[at] or theirs.exported[other]
    }
    # Among many uploads that only share a name, a few look alike by chance.
    named, resembling = {at for at, _ in alike}, {at for (at, _), yes in alike.items() if yes}
    telling = len(resembling) >= 0.2 * len(named)
    return {pair: "twin" if yes and telling else "namesake" for pair, yes in alike.items()}


def _look_alike(ours: Pictures, theirs: Pictures) -> Iterator[Pair]:
    own, others = ours.patterns, theirs.patterns.reshape(len(theirs), -1)
    alike = np.zeros((len(ours), len(theirs)), np.float32)
    for turn in TURNS:
        np.maximum(alike, turned(own, turn).reshape(len(own), -1) @ others.T, out=alike)
    for at in np.flatnonzero(alike.max(axis=1) >= ALIKE).tolist():
        close = np.flatnonzero(alike[at] >= ALIKE)
        yield from (
            (at, other) for other in close[np.argsort(-alike[at, close])][:NEAREST].tolist()
        )


def _boxed_alike(ours: Pictures, theirs: Pictures) -> Iterator[Pair]:
    from scipy.spatial import KDTree

    def telling(pictures: Pictures) -> tuple[list[int], Floats]:
        """A layout that many images have, such as none at all, points at no one of them."""
        layouts = pictures.layouts()
        key = (layouts * np.sqrt([2, 3, 5, 7, 11])).sum(axis=1)
        _, kind, count = np.unique(key, return_inverse=True, return_counts=True)
        rows = np.flatnonzero((count[kind] <= NEAREST) & (layouts[:, 0] > 0))
        return rows.tolist(), layouts[rows]

    (own, own_layouts), (others, layouts) = telling(ours), telling(theirs)
    if not own or not others:
        return
    nearest = KDTree(layouts).query(own_layouts, NEAREST, 0, np.inf, BOX_SLACK / 2)[1]
    for row, column in np.argwhere(nearest < len(others)).tolist():
        at, other = own[row], others[nearest[row, column]]
        if (ours is not theirs or other < at) and ours.classes(at) == theirs.classes(other):
            boxes = theirs.boxes(other)
            if any(_same_boxes(ours.boxes(at, turn), boxes) for turn in TURNS):
                yield at, other


def _correlations(ours: Pictures, theirs: Pictures, at: int, other: int) -> list[float]:
    own, target = pattern(ours.thumbnail(at)), pattern(theirs.thumbnail(other))
    return [float((turned(own, turn) * target).sum()) for turn in TURNS]


def _resemble(ours: Pictures, theirs: Pictures, at: int, other: int) -> bool:
    """For versions of one name, which cropping, rotation and noise may have taken far apart."""
    classes = ours.classes(at)
    agreeing = len(classes) if classes == theirs.classes(other) else 0
    needed = 0.6 if agreeing == 0 else 0.45 if agreeing < 3 else 0.3
    return max(_correlations(ours, theirs, at, other)) >= needed


def _compare(ours: Pictures, theirs: Pictures, at: int, other: int) -> Kinship | None:
    correlations = _correlations(ours, theirs, at, other)
    upright = correlations[0] >= ALIKE
    video = ours.videos[at]
    if (
        upright
        and video
        and video == theirs.videos[other]
        and ours.names[at] != theirs.names[other]
    ):
        return "scene"
    for turn in TURNS:
        if correlations[turn] >= ALIKE and _is_twin(ours, theirs, at, other, turn):
            return "twin"
    return "scene" if upright else None


def _is_twin(ours: Pictures, theirs: Pictures, at: int, other: int, turn: int) -> bool:
    own, target = ours.boxes(at, turn), theirs.boxes(other)
    same_boxes = _same_boxes(own, target)
    # Plain drawings that differ only in their colours are different pictures.
    photograph = len(np.unique(theirs.thumbnail(other).round())) > 24
    if same_boxes and photograph and len(target) >= 3:
        return True  # whatever noise, blur or exposure did to the pixels
    shortest = min(*ours.files[at].size, *theirs.files[other].size)
    side = min(max(shortest // 4, SIDE), 96)
    if not same_boxes and len(own) and len(target) and target[:, 1].max() < 1 / side:
        return False  # objects have moved that are too small to show

    def close(one: Grey, another: Grey) -> bool:
        if photograph:  # at the other's brightness and contrast
            one = (one - one.mean()) * another.std() / max(one.std(), 1e-6) + another.mean()
        return bool(abs(turned(one, turn) - another).max() <= SAME_LEVELS)

    # Small images' thumbnails are too coarse to rule anything out, and cheap to decode again.
    if shortest > 200 and not close(ours.thumbnail(at), theirs.thumbnail(other)):
        return False
    return close(ours.grey(at, side), theirs.grey(other, side))


def _same_boxes(own: Floats, others: Floats) -> bool:
    if len(own) != len(others):
        return False
    apart = abs(own[:200, None] - others).max(axis=(2, 3))
    return bool((apart.min(axis=1, initial=1) <= BOX_SLACK).all())
