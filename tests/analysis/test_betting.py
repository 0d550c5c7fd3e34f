from dataclasses import replace

import numpy as np

from gamblerlab import load_dataset
from gamblerlab.analysis.betting import ImageBets, summarize_bets
from support import scattered


def test_frames_that_repeat_a_scene_do_not_narrow_the_interval():
    random, even = np.random.default_rng(0), np.full(4, 0.25)
    image = ImageBets(np.full(4, 3), np.array([0, 0, -1, -1]), np.arange(4.0), even, even, even)
    scenes = [replace(image, bets=random.dirichlet(np.ones(4))) for _ in range(30)]

    def width(frames, **options):
        dataset = load_dataset(scattered(0, images=30 * frames))
        images = [(int(at), scenes[at // frames]) for at in random.permutation(30 * frames)]
        won = summarize_bets(images, dataset, ["a"], np.ones((2, 4)), **options).winnings
        return won["high"][0] - won["low"][0]

    assert width(20, cluster_by="none") < 0.3 * width(1) < 0.4 * width(20)
