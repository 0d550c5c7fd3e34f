"""The one door for detections: tying them to a dataset's images and classes, with every check.

A reading is used only where it is certain: the source says so, or it is the only valid one. Where
another reading would fit far better than that one, the results are refused.
"""

from dataclasses import dataclass, replace

import numpy as np

from gamblerlab.data.checks import check_coordinates
from gamblerlab.data.dataset import Dataset, Flags, Ints, xyxy_to_xywh
from gamblerlab.data.locate import find_images
from gamblerlab.data.masks import pack_masks
from gamblerlab.data.problems import Problems, raise_fatal
from gamblerlab.data.results import naming, readings
from gamblerlab.data.results.detections import Detections, RawDetections
from gamblerlab.data.results.fit import Sample
from gamblerlab.data.results.silence import Coverage
from gamblerlab.errors import InputError

SEARCH_IMAGES = 60  # on which the many readings of boxes are tried
TELLING_OBJECTS = 50  # that a file needs before doing no better than chance says anything
CONFIDENT = 0.3  # a score that a detector which has learned nothing seldom gives
# A smaller share of lost images is scored, unless a verdict would hang on it.
TOLERATED_LOSS = 0.05
AS_IS = "If they are right as they stand, pass --as-is."


class WithheldError(InputError):
    """The input is valid, but any verdict from it would mislead. The message says why."""


@dataclass(frozen=True)
class Bound:
    detections: Detections
    notes: list[str]  # how it was read, where that is not plain
    mentioned: Flags  # (N,): the images that the source speaks of
    coverage: Coverage | None  # unless silence is to be taken as it is
    sample: Sample
    lost: float = 0.0  # the share of the images with objects that it seems to have lost

    def select(self, keep: Flags) -> "Bound":
        """On `truth.select(keep)`."""
        found = self.detections[keep[self.detections.image]]
        found = replace(found, image=(np.cumsum(keep) - 1)[found.image])
        return replace(self, detections=found, mentioned=self.mentioned[keep], coverage=None)

    @property
    def at_chance(self) -> bool:
        """Whether there is enough to tell, and it finds no more than it would in other images."""
        return self.sample.possible >= TELLING_OBJECTS and not self.sample.beats_chance


def bind(
    raw: RawDetections, truth: Dataset, *, as_is: bool = False, partial: bool = False
) -> Bound:
    """With `as_is`, valid results are taken however they fit. `partial` ones may omit images."""
    try:
        bound = _literally(raw, truth)
    except _OtherImages as error:
        _refuse_other_split(raw, truth, None)
        raise InputError(str(error)) from None
    if as_is or raw.categories is None or not len(bound.detections):
        return bound
    _refuse_misfits(raw, truth, bound)
    if partial or bound.mentioned.all():
        return bound
    coverage = Coverage.of(bound.detections, bound.mentioned)
    real = ~truth.objects.crowd
    silent, lost = coverage.unexplained(truth.objects.image[real], truth.objects.category[real])
    if lost >= TOLERATED_LOSS:
        _refuse_other_split(raw, truth, bound)
        raise lost_images(raw.origin, truth, silent, "hold objects")
    if silent:
        bound.notes.append(
            f"It has no detections in {silent:,} images that hold objects, which its scores do not "
            f"explain. If they were lost, that costs it about {lost:.1%} of its AP; "
            "--common-images leaves them out."
        )
    return replace(bound, coverage=coverage, lost=lost)


def lost_images(origin: str, truth: Dataset, silent: int, which: str) -> WithheldError:
    return WithheldError(
        f"{origin} has no detections in {silent:,} images that {which} ({truth.split.name} has "
        f"{len(truth.files):,}), which is far more than its scores explain. Was a shard "
        "lost, or only part of the images run? Pass --common-images to score only the images that "
        "are covered, or --as-is if it really found nothing there."
    )


def at_chance(origin: str, truth: Dataset) -> WithheldError:
    return WithheldError(
        f"{origin} does no better than chance: its detections find no more in their own images "
        f"of {truth.split.name} than they would in others. They may be for another split or "
        f"dataset, or the detector has learned nothing. {AS_IS}"
    )


class _OtherImages(InputError):
    """Some of the results' images are not the dataset's."""


@np.errstate(over="ignore", invalid="ignore")  # absurd numbers are reported with their records
def _literally(raw: RawDetections, truth: Dataset) -> Bound:
    problems = Problems(raw.origin)
    mentioned, note = naming.place_images(raw, truth)
    unlabelled = [str(each) for each in truth.problems if each.kind == "no-xml"]
    cause = " ".join(unlabelled) or "They are probably for another split or dataset."
    problems.add(
        "unknown-image",
        f"Results name images that {truth.split.path} lacks (its ids are like "
        f"{truth.image_ids[0]!r}). {cause}",
        [raw.images[at] for at in np.flatnonzero(mentioned < 0)],
        repr,
        severity="error",
    )
    if problems:
        raise _OtherImages(str(problems[0]))
    image, xywh = mentioned[raw.image], raw.xywh
    if raw.normalised:
        sizes = truth.sizes if truth.sizes.all() else [file.size for file in find_images(truth)]
        xywh = xywh * np.tile(np.asarray(sizes)[image], 2)
    mask_area = None
    if raw.masks is not None and np.isnan(xywh).any():
        packed = pack_masks(raw.masks, truth.sizes[image], raw.origin)
        xywh, mask_area = xyxy_to_xywh(packed.boxes), packed.area
    found = Detections.from_xywh(image, raw.category, xywh, raw.score)
    found = replace(found, masks=raw.masks, mask_area=mask_area)

    def describe(row: int) -> str:
        return f"record {row}, bbox {xywh[row].tolist()}"

    scores = np.flatnonzero(~np.isfinite(found.score))
    problems.add("not-finite", "Scores are NaN or infinite.", scores, describe, severity="error")
    if mask_area is None:
        check_coordinates(found.boxes, truth.sizes[image], describe, problems)
    raise_fatal(problems)

    sample = Sample.of(truth, found)
    classes, how = _place_classes(raw, truth, sample)
    found = replace(found, category=classes[raw.category])
    sample = replace(sample, found=replace(sample.found, category=classes[sample.found.category]))
    notes = [each for each in (note, how) if each]
    return Bound(found, notes, np.bincount(mentioned, minlength=len(truth.files)) > 0, None, sample)


def _place_classes(raw: RawDetections, truth: Dataset, sample: Sample) -> tuple[Ints, str | None]:
    """Each of the source's categories' position, and a note unless their ids said it."""
    if raw.categories is None or not len(raw.score):
        return np.zeros(1, np.int64), None
    keys, options = raw.categories, readings.numberings(truth)
    worded = any(isinstance(key, str) for key in keys)
    used = np.array([] if worded else keys, np.int64)
    literal = None if worded else options["ids"].positions(used)
    if worded or all(key in raw.names for key in keys):
        names = [raw.names.get(key, str(key)) for key in keys]
        named = naming.classes_by_name(names, truth)
        if literal is not None and names == [truth.names[at] for at in literal]:
            return literal, None
        unknown = [names[at] for at in np.unique(raw.category) if named[at] < 0]
        if not unknown:
            return named, "Classes are matched by their names."
        # Names that are all strange, such as class_0, say nothing.
        if worded or ((named >= 0).any() and not all(name.isdecimal() for name in names)):
            raise InputError(
                f"{raw.origin} names {len(unknown):,} classes that {truth.split.path} lacks, such "
                f"as {unknown[0]!r}. Its own are like {truth.names[0]!r}. Rename or remove them."
            )

    if conventions := _conventions(raw, truth):
        valid = [
            (options[key].name, positions)
            for key in conventions
            if key in options and (positions := options[key].positions(used)) is not None
        ]
        if valid:
            # The tool's first convention, unless only another of its own fits.
            hits = [
                sample.hits(category=positions[sample.found.category]) for _, positions in valid
            ]
            name, positions = valid[int(np.argmax(hits)) if max(hits) >= 3 * hits[0] + 2 else 0]
            plain = literal is not None and np.array_equal(positions, literal)
            return (
                positions,
                None if plain else f"Classes are read as {name}, as its tool writes them.",
            )
    if literal is None:
        ids, problems = truth.category_ids, Problems(raw.origin)
        fits = {
            each.name: sample.hits(category=positions[sample.found.category])
            for each in options.values()
            if (positions := each.positions(used)) is not None
        }
        cause = "the detector was probably trained on other categories"
        if fits:
            cause = f"they look like {max(fits, key=fits.__getitem__)}, not category ids"
        message = (
            f"Results name categories that {truth.split.path} lacks. They run from {used.min()} to "
            f"{used.max()}, its ids from {ids.min()} to {ids.max()}: {cause}."
        )
        problems.add("unknown-category", message, np.setdiff1d(used, ids), severity="error")
        raise InputError(str(problems[0]))
    return literal, None


def _conventions(raw: RawDetections, truth: Dataset) -> tuple[str, ...]:
    """The numberings that the source's tool is known to use, the likeliest first."""
    declared = ("declared from 0", "declared from 1")
    if raw.numbering == "indices":
        return declared[0], "from 0", "low"
    # Ultralytics adds 1 to the class since 8.3, and later came to write file names as well.
    if raw.numbering == "ultralytics":
        return "coco", "from 1", "ids", declared[1]
    if truth.split.format == "yolo":
        return "ids", "from 1", "coco"
    if raw.origin.removesuffix(".gz").endswith("predictions.json"):
        return "ids", "from 0", "from 1", "coco", *declared
    return ()


def _far_better(hits: float, literal: float, possible: int, *, margin: float) -> bool:
    """`margin` is the evidence that it takes: the more, the more readings were tried."""
    return hits >= 3 * literal + margin and (hits >= 0.25 * possible or hits >= 3 * literal + 15)


def _better_classes(sample: Sample, hits: float) -> tuple[float, str] | None:
    """The hits under the best other reading of the classes, and what it is, if it is far better."""
    truth, said, found = sample.truth, np.unique(sample.found.category), []
    # Detections of classes that are never labelled are far more often misnumbered than wrong.
    margin = 4 if truth.instances[said].all() else 2
    for numbering in readings.numberings(truth).values():
        if (meant := numbering.positions(truth.category_ids[said])) is not None:
            better = sample.hits(category=meant[np.searchsorted(said, sample.found.category)])
            if _far_better(better, hits, sample.possible, margin=margin):
                found.append((better, f"the category ids look like {numbering.name}"))

    swaps, moved = readings.swapped_classes(sample)
    mutual = any(swaps.get(target) == source for source, target in swaps.items())
    several = len(swaps) > 1 or not truth.instances[list(swaps)].any()
    if (moved >= max(6, 0.2 * len(sample.confusion[0])) and several) or (moved >= 10 and mutual):
        category = np.arange(len(truth.names))
        category[list(swaps)] = list(swaps.values())
        pairs = [f"{truth.names[one]!r} lies on {truth.names[to]!r}" for one, to in swaps.items()]
        cause = f"the classes look to be in another order ({', '.join(pairs[:4])})"
        found.append((sample.hits(category=category[sample.found.category]), cause))
    return max(found, key=lambda each: each[0], default=None)


def _refuse_misfits(raw: RawDetections, truth: Dataset, bound: Bound) -> None:
    sample, hits = bound.sample, bound.sample.hits()

    def refusal(cause: str, step: str, literal: float, better: float) -> InputError:
        return InputError(
            f"{raw.origin}: {cause}. In a sample of the images, as they stand {literal:,.0f} "
            f"detections hit an object; corrected, {better:,.0f} would. {step} {AS_IS}"
        )

    renumber = f"Write the ids of {truth.split.path}, or a category_name in each record."
    if found := _better_classes(sample, hits):
        raise refusal(found[1], renumber, hits, found[0])

    if hits > 0.3 * sample.possible:
        return
    few = Sample.of(truth, sample.found, SEARCH_IMAGES)
    if len(few.found):
        tried = (
            (few.hits(boxes=boxes), form, step) for form, step, boxes in readings.box_readings(few)
        )
        better, form, step = max(tried, key=lambda each: each[0])
        if _far_better(better, few.hits(), few.possible, margin=3):
            raise refusal(f"the boxes seem to be {form}", step, few.hits(), better)

    meant = naming.images_by_number(raw.images, truth)
    if (meant >= 0).all():
        other = Sample.of(truth, replace(bound.detections, image=meant[raw.image]))
        if _far_better(other.hits(), hits, other.possible, margin=3):
            cause = "the image ids look like the numbers in the file names"
            raise refusal(
                cause,
                f"Write the ids of {truth.split.path}, or a file_name in each record.",
                hits,
                other.hits(),
            )

    if not sample.beats_chance or hits < 0.05 * sample.possible:
        _refuse_other_split(raw, truth, bound)
    if bound.at_chance:
        if (sample.found.score >= CONFIDENT).sum() > 0.1 * sample.possible:
            raise at_chance(raw.origin, truth)
        bound.notes.append("The detections do no better than chance.")


def _refuse_other_split(raw: RawDetections, truth: Dataset, bound: Bound | None) -> None:
    """`bound` is the literal reading, if there is a valid one."""
    share = bound.sample.hits() / max(bound.sample.possible, 1) if bound else 0
    for other in readings.other_splits(truth):
        try:
            sample = _literally(raw, other).sample
        except (InputError, IndexError):
            continue
        if not bound or _far_better(
            sample.hits(), share * sample.possible, sample.possible, margin=2
        ):
            file = f", or name {other.split.labels}" if other.split.format == "coco" else ""
            raise InputError(
                f"{raw.origin} is for another split: it fits {other.split.name}, and not "
                f"{truth.split.name}. Pass --split {other.split.name}{file}."
            )
