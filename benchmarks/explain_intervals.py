"""Do `explain`'s intervals cover the truth?

A large set of images with two detectors' results is the population, and its parts are the truth.
Each trial draws a validation set from it, with replacement.
"""

import argparse
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd

import gamblerlab
import synthetic
from gamblerlab.analysis.attribution import parts_table
from gamblerlab.data.results.detections import Detections
from gamblerlab.evaluation.bootstrap import Prepared, draw
from gamblerlab.evaluation.causes import CAUSES, Diagnosis
from gamblerlab.evaluation.matching import match
from gamblerlab.evaluation.parts import Parts, choose_target
from gamblerlab.evaluation.precision import once_each
from gamblerlab.evaluation.protocol import Protocol

RULES, RESAMPLES = Protocol("coco", 100), 255


def erring_detector(truth, easy, skill, rate, random):
    """`synthetic.detect`, with a share `rate` of wrong classes, of loose boxes and of repeats."""
    found = synthetic.detect(truth, easy, skill, random, false_per_image=3)
    confused, loose, repeated = random.random((3, len(found))) < np.array([[1], [1], [0.3]]) * rate
    others = random.choice(truth.objects.category, len(found))
    xywh = found.xywh
    xywh[loose, :2] += 0.3 * xywh[loose, 2:]
    category = np.where(confused, others, found.category)
    rows = np.concatenate([np.arange(len(found)), np.flatnonzero(repeated)])
    score = found.score[rows] * np.where(np.arange(len(rows)) < len(found), 1, 0.8)
    return Detections.from_xywh(found.image[rows], category[rows], xywh[rows], score)


def simulated(classes, random, images=100_000):
    truth = synthetic.labels(images, synthetic.zipf(classes), random)
    easy, skill = synthetic.ease(truth, random), np.linspace(1, 0, classes)
    skill = random.permutation(skill)
    return truth, [
        erring_detector(truth, easy, skill + gain, rate, random)
        for gain, rate in ((0, 0.05), (0.3, 0.08))
    ]


class Sampler:
    """Draws the rows of images, repeats included."""

    def __init__(self, rows, images):
        self.rows = rows[np.argsort(rows.image, kind="stable")]
        self.edges = np.searchsorted(self.rows.image, np.arange(images + 1))

    def __call__(self, chosen):
        starts, sizes = self.edges[chosen], self.edges[chosen + 1] - self.edges[chosen]
        rows = np.repeat(starts - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())
        return replace(self.rows[rows], image=np.repeat(np.arange(len(chosen)), sizes))


def validation_sets(truth, detectors, images, random):
    population = len(truth.image_ids)
    samplers = [Sampler(each, population) for each in (truth.objects, *detectors)]
    while True:
        chosen = random.integers(population, size=images)
        objects, *found = (sampler(chosen) for sampler in samplers)
        ids = list(range(images))
        files = [f"{at}.jpg" for at in ids]
        sizes = truth.sizes[chosen]
        yield replace(truth, image_ids=ids, files=files, sizes=sizes, objects=objects), found


def population_parts(truth, detectors, metric):
    """`(3, 6)`: what each detector loses, and the parts of their difference."""
    target, lost = choose_target(truth, RULES, metric), []
    for found in detectors:
        table = match(truth, found, RULES)
        lost.append(Parts(Diagnosis(table), target)(once_each(table))[1:7, 0])
    return np.array([*lost, lost[0] - lost[1]])


def trial(truth, detectors, metric, seed):
    """`(3, 6, 3)`: the same figures, each with the ends of its interval."""
    target = choose_target(truth, RULES, metric)
    metrics = [lambda table: Parts(Diagnosis(table), target)]
    sides = {
        name: [Prepared.of(name, match(truth, found, RULES), metrics)]
        for name, found in zip(("baseline", "method"), detectors, strict=True)
    }
    draws = draw(truth, sides, resamples=RESAMPLES, seed=seed, cluster_by="none")
    overall = draws.rows("score")[:1]
    own = [parts_table(draws.of(name), overall)[["lost", "low", "high"]] for name in sides]
    return np.array([*own, parts_table(draws, overall)[["difference", "low", "high"]]])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help="DATA and two RESULTS; by default, simulated ones")
    parser.add_argument("--classes", type=int, default=5, help="of the simulated population")
    parser.add_argument("--images", type=int, default=500, help="of each validation set")
    parser.add_argument("--metric", default="AP50")
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    random = np.random.default_rng(options.seed)
    if options.files:
        data, *results = options.files
        tables = [gamblerlab.evaluate(data, each).matches for each in results]
        truth, detectors = tables[0].truth, [table.detections for table in tables]
    else:
        truth, detectors = simulated(options.classes, random)
    true = population_parts(truth, detectors, options.metric)
    sets = islice(validation_sets(truth, detectors, options.images, random), options.trials)
    trials = np.array([trial(*each, options.metric, seed) for seed, each in enumerate(sets)])
    value, low, high = np.moveaxis(trials, -1, 0)
    tables = {
        "The population's parts": true,
        "Covered, %": 100 * ((low <= true) & (true <= high)).mean(axis=0),
        "Bias of the estimates, in standard errors": (value.mean(axis=0) - true)
        / value.std(axis=0),
    }
    for title, table in tables.items():
        shown = pd.DataFrame(table, ["baseline", "method", "difference"], CAUSES)
        print(f"{title}\n{shown.round(2).to_string()}\n")


if __name__ == "__main__":
    main()
