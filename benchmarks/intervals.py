"""Do intervals cover the truth, do ranks hold, and do plans reach their power?

Each trial draws a new validation set and new training runs from a known population, and goes
through the procedure that the commands use. docs/statistics.md describes the population.
"""

import argparse
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

import synthetic
from gamblerlab.analysis.power import plan
from gamblerlab.analysis.ranking import rank
from gamblerlab.evaluation.bootstrap import Prepared, draw
from gamblerlab.evaluation.intervals import Evidence
from gamblerlab.evaluation.matching import match
from gamblerlab.evaluation.precision import AveragePrecision
from gamblerlab.evaluation.protocol import Protocol
from gamblerlab.evaluation.scores import score

CLASSES, RESAMPLES, GAIN = 4, 127, 0.15
SHARES, SKILL = synthetic.zipf(CLASSES), np.linspace(0.8, 0.2, CLASSES)
RULES = Protocol("coco", 100)
PERSISTENCE = 0.7  # the share of a detector's luck on an object that lasts through its scene
VIDEO_LUCK = 0.2
SHARED = 0.6  # the share of a run's luck that comes with its seed, where seeds are paired


@dataclass(frozen=True)
class Design:
    images: int = 200
    frames: int = 1  # in each scene
    named: bool = False  # whether file names tell the scenes apart
    videos: int = 1  # if several, each is easier or harder for each detector
    runs: int = 1
    paired: bool = False
    luck: float = 0.0  # the spread of skill between runs
    cluster_by: str = "auto"


class Population:
    """A validation set of scenes, each filmed for some frames."""

    def __init__(self, design, random):
        scenes = synthetic.labels(design.images // design.frames, SHARES, random, 1.2)
        frame, self.object = np.indices((design.frames, len(scenes.objects))).reshape(2, -1)
        objects = scenes.objects[self.object]
        # One size class, so that only one area range has work to do.
        objects = replace(
            objects, image=objects.image * design.frames + frame, area=0 * objects.area + 5000
        )
        count = design.images
        names = [
            f"scene{at // design.frames}_{at % design.frames}" if design.named else f"{at:06}"
            for at in range(count)
        ]
        self.truth = replace(
            scenes,
            image_ids=list(range(count)),
            files=[f"{name}.jpg" for name in names],
            sizes=np.tile(scenes.sizes[0], (count, 1)),
            objects=objects,
        )
        self.easy = synthetic.ease(scenes, random)[self.object]
        self.videos, self.video = design.videos, objects.image * design.videos // count

    def run(self, skill, random):
        lasting = random.normal(0, 0.7 * PERSISTENCE**0.5, self.object.max() + 1)[self.object]
        if self.videos > 1:
            lasting += random.normal(0, VIDEO_LUCK, self.videos)[self.video]
        passing = 0.7 * (1 - PERSISTENCE) ** 0.5
        found = synthetic.detect(
            self.truth, self.easy + lasting, SKILL + skill, random, 0.7, passing
        )
        return match(self.truth, found, RULES)


def true_gain(gain, luck, random):
    """On 400,000 images. Both methods get the same draws, so that noise cancels."""
    gains = []
    for seed_luck in np.outer([-1, 1], random.normal(0, luck, 10)).flat:
        population, seed = Population(Design(20_000), random), random.integers(2**32)
        tables = (population.run(seed_luck + own, np.random.default_rng(seed)) for own in (0, gain))
        one, other = (score(table).summary["AP"] for table in tables)
        gains.append(other - one)
    return np.mean(gains)


def trial(design, gains, random):
    population = Population(design, random)
    share = SHARED if design.paired else 0
    by_seed = random.normal(0, design.luck * share**0.5, design.runs)
    sides = {}
    for at, gain in enumerate(gains):
        skills = gain + by_seed + random.normal(0, design.luck * (1 - share) ** 0.5, design.runs)
        sides[str(at)] = [
            Prepared.of(f"{at} {run}", population.run(skill, random), [AveragePrecision])
            for run, skill in enumerate(skills)
        ]
    options = {"cluster_by": design.cluster_by, "paired": design.paired}
    return draw(
        population.truth, sides, resamples=RESAMPLES, seed=random.integers(2**32), **options
    )


def difference(design, gain, random):
    draws = trial(design, (0, gain), random)
    return Evidence.of(draws, np.array([0])).difference("0", "1", draws.partners("0", "1"))


def coverage(design, trials, random):
    truth = true_gain(GAIN, design.luck, random)
    found = [difference(design, GAIN, random) for _ in range(trials)]
    value, margin = np.array([(each.value[0], each.margin()[0]) for each in found]).T
    return (
        f"covers {np.mean(abs(value - truth) <= margin):.1%}, "
        f"median half-width {np.median(margin):.2f}; "
        f"knowing the spread it would be {1.96 * value.std():.2f}"
    )


def ranks(design, gains, trials, random):
    """`gains` fall, so that a method's name is its true rank less 1."""
    boards = [rank(trial(design, gains, random)) for _ in range(trials)]
    if len(set(gains)) == 1:
        flagged = [(each.pairs["q"] < 0.05).any() for each in boards]
        return f"any pair called different {np.mean(flagged):.1%}"
    tables = [each.methods.assign(rank=each.methods["name"].astype(int) + 1) for each in boards]
    held = [each["rank"].between(each["best_rank"], each["worst_rank"]).all() for each in tables]
    single = [(each["best_rank"] == each["worst_rank"]).mean() for each in tables]
    return f"all true ranks held {np.mean(held):.1%}, single ranks {np.mean(single):.1%}"


def power(design, what, gain, trials, random):
    """Plan from a pilot, carry the plan out afresh, and see whether the difference shows."""
    detect, found, sizes = true_gain(gain, design.luck, random), [], []
    for _ in range(trials):
        planned = plan(difference(design, gain, random), design.runs, design.images, detect)
        if size := getattr(planned, what):
            new = difference(
                replace(design, **{"runs" if what == "seeds" else what: size}), gain, random
            )
            found.append(new.value[0] > new.margin()[0])
            sizes.append(size)
    return (
        f"power {np.mean(found):.1%} for {detect:.2f} AP, with a median of {np.median(sizes):.0f} "
        f"{what} in the {len(found):,} trials that had such a plan"
    )


SEEDS = Design(runs=3, luck=0.06)
CASES = {
    "independent": partial(coverage, Design()),
    "scenes-5": partial(coverage, Design(400, 5)),
    "scenes-5-named": partial(coverage, Design(400, 5, named=True)),
    "scenes-50": partial(coverage, Design(1500, 50)),
    "scenes-50-named": partial(coverage, Design(1500, 50, named=True)),
    "scenes-50-ignored": partial(coverage, Design(1500, 50, cluster_by="none")),
    "five-videos": partial(coverage, Design(500, 10, videos=5, cluster_by=r"^000(\d)")),
    "unpaired": partial(coverage, SEEDS),
    "paired": partial(coverage, replace(SEEDS, paired=True, luck=0.1)),
    "equal": partial(ranks, Design(), [0] * 8),
    "unequal": partial(ranks, Design(), [0.62, 0.6, 0.42, 0.4, 0.22, 0.2, 0.02, 0]),
    "separated": partial(ranks, Design(), [1.5, 1, 0.5, 0]),
    "plan-images": partial(power, Design(100), "images", 0.12),
    "plan-seeds": partial(power, replace(SEEDS, images=100, luck=0.12), "seeds", 0.25),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for name in options.cases:
        random = np.random.default_rng([options.seed, list(CASES).index(name)])
        print(f"{name:18}{CASES[name](options.trials, random)}", flush=True)


if __name__ == "__main__":
    main()
