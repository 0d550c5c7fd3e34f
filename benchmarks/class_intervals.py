"""Do `compare`'s intervals for classes cover the truth, and stay quiet between equal methods?

Each trial draws a new validation set and new training runs from a known population.
"""

import argparse

import numpy as np
import pandas as pd

import synthetic
from gamblerlab.analysis.comparison import compare_draws
from gamblerlab.analysis.correlation import correlate_draws
from gamblerlab.evaluation.bootstrap import Draws, draw_counts, resample
from gamblerlab.evaluation.clusters import Clusters
from gamblerlab.evaluation.matching import match
from gamblerlab.evaluation.precision import AveragePrecision
from gamblerlab.evaluation.protocol import Protocol
from gamblerlab.evaluation.scores import score

IMAGES, CLASSES, RESAMPLES = 250, 20, 255
SHARES = synthetic.zipf(CLASSES, 1.3)
RULES = Protocol("coco", 100)
RUN_LUCK, CLASS_LUCK = 0.03, 0.08  # a seed's effect on skill: on all classes, and on each
BINS = [1, 10, 20, 50, 150, np.inf]


def true_differences(skill, gain, luck, random):
    """Per class, on 400,000 images. Both methods get the same draws, so that noise cancels."""
    differences = []
    for _ in range(20):
        truth = synthetic.labels(20_000, SHARES, random)
        easy, seed = synthetic.ease(truth, random), random.integers(2**32)
        lucky = skill + seed_effect(luck, random)
        runs = (
            synthetic.detect(truth, easy, own, np.random.default_rng(seed))
            for own in (lucky, lucky + gain)
        )
        one, other = (score(match(truth, run, RULES)).precision[:, 0].mean(1) for run in runs)
        differences.append(other - one)
    return np.mean(differences, axis=0)


def seed_effect(luck, random):
    return luck * (random.normal(0, RUN_LUCK) + random.normal(0, CLASS_LUCK, CLASSES))


def trial(skills, runs, luck, random):
    truth = synthetic.labels(IMAGES, SHARES, random)
    easy, counts = synthetic.ease(truth, random), draw_counts(IMAGES, RESAMPLES, random)
    sides = []
    for skill in skills:
        found = [
            synthetic.detect(truth, easy, skill + seed_effect(luck, random), random)
            for _ in range(runs)
        ]
        statistics = [AveragePrecision(match(truth, each, RULES)) for each in found]
        sides.append(np.array([resample(each, counts) for each in statistics]))
    values = dict(zip(("baseline", "method"), sides, strict=True))
    return Draws(truth, statistics[0].figures, values, Clusters(np.arange(IMAGES)))


def percent(flags):
    return f"{100 * np.mean(flags):.1f}" if len(flags) else "-"


def simulate(runs, luck, trials, random):
    skill, gain = (
        np.linspace(1, 0, CLASSES)[random.permutation(CLASSES)],
        random.normal(0.15, 0.1, CLASSES),
    )
    truth = true_differences(skill, gain, luck, random)
    classes = []
    for _ in range(trials):
        result = compare_draws(trial([skill, skill + gain], runs, luck, random))
        own = result.classes
        classes.append(
            own.assign(covers=(own["low"] <= truth) & (truth <= own["high"])).dropna(subset="low")
        )
    figures = {}
    classes = pd.concat(classes)
    for span, own in classes.groupby(
        pd.cut(classes["instances"], BINS, right=False), observed=True
    ):
        upper = f"to {span.right - 1:.0f}" if span.right < np.inf else "or more"
        figures[f"Class covered, {span.left:.0f} {upper} instances, %"] = percent(own["covers"])

    equal = [correlate_draws(trial([skill, skill], runs, luck, random)) for _ in range(trials // 2)]
    rho = pd.concat([each.correlations for each in equal])
    hard = rho[rho["property"] == "baseline"]["rho"]
    return figures | {
        "Equal methods: any class flagged, %": percent(
            [each.classes["q"].min() < 0.05 for each in equal]
        ),
        "Equal methods: correlation intervals hold 0, %": percent(
            (rho["low"] <= 0) & (rho["high"] >= 0)
        ),
        "Equal methods: correlation with baseline AP": f"{hard.mean():+.3f} ± {hard.sem():.3f}",
        "The same, computed plainly": f"{np.mean([each.naive for each in equal]):+.3f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    designs = {
        "Images alone": (1, 0),
        "2 seeds": (2, 1),
        "3 seeds": (3, 1),
        "3 seeds, 4x the luck": (3, 4),
    }
    table = {
        name: simulate(*design, options.trials, np.random.default_rng([options.seed, at]))
        for at, (name, design) in enumerate(designs.items())
    }
    print(pd.DataFrame(table).to_string())


if __name__ == "__main__":
    main()
