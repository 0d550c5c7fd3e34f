import io
import shutil

import numpy as np
import pytest

from gamblerlab import correlate, load_dataset, train
from gamblerlab.analysis.correlation import correlate_draws
from gamblerlab.evaluation.bootstrap import Draws
from gamblerlab.evaluation.clusters import Clusters
from gamblerlab.evaluation.metrics import Figure
from gamblerlab.plots import differences
from support import TINY, coco, perfect, write

CLASSES = 300


def test_properties_worked_by_hand_come_from_the_training_set_by_name(tmp_path):
    boxes = [
        (1, 7, (0, 0, 50, 40)),
        (1, 7, (0, 0, 10, 8)),
        (2, 7, (0, 0, 20, 16)),
        (2, 3, (0, 0, 100, 80)),
    ]
    write(tmp_path / "data/train.json", coco(boxes, (1, 2), {3: "dog", 7: "cat"}))
    val = coco([(1, 1, (5, 5, 9, 9)), (2, 2, (5, 5, 9, 9))], (1, 2))
    write(tmp_path / "data/val.json", val)
    sides = write(tmp_path / "a.json", []), write(tmp_path / "b.json", perfect(val))
    result = correlate(tmp_path / "data", *sides, resamples=20)
    assert result.source == "the training set (train)"
    assert result.classes[["frequency", "size", "entropy"]].to_numpy().tolist() == [
        pytest.approx([3, (25 + 1 + 4) / 3, 1.5]),
        [1, 100, 1],
    ]
    alone = correlate(tmp_path / "data/val.json", *sides, resamples=20)
    assert (alone.source, alone.classes["frequency"].tolist()) == (
        "the validation set (val)",
        [1, 1],
    )


@pytest.fixture(scope="module")
def simulate(tmp_path_factory):
    """Correlate runs whose class APs are a true AP, a gain that depends on it, and noise."""
    names = {k: f"${k}$" for k in range(CLASSES)}
    boxes = [(image, k, (5, 5, 9 + k / 9, 9)) for k in names for image in range(10 + k // 20)]
    file = tmp_path_factory.mktemp("classes") / "val.json"
    truth = load_dataset(write(file, coco(boxes, range(25), names)))
    figures = [Figure("AP", np.arange(len(boxes)))] + [
        Figure(name, np.flatnonzero(truth.objects.category == k), "class")
        for k, name in names.items()
    ]

    def run(runs, slope, seed):
        random = np.random.default_rng(seed)
        true = random.uniform(30, 50, CLASSES)

        def side(ap, count):
            scores = (ap + random.normal(0, 5, (count, CLASSES)))[..., None] + np.linspace(0, 1, 4)
            return np.hstack([scores.mean(axis=1, keepdims=True), scores])

        sides = side(true, runs[0]), side(true + slope * (true - 40), runs[1])
        values = dict(zip(("baseline", "method"), sides, strict=True))
        return correlate_draws(Draws(truth, figures, values, Clusters(np.arange(25))))

    return run


@pytest.mark.parametrize("runs", [(1, 1), (1, 3), (2, 2), (3, 1)])
def test_equal_methods_do_not_seem_to_help_hard_classes_but_a_real_help_shows(simulate, runs):
    equal = [simulate(runs, 0, seed) for seed in range(8)]
    assert np.mean([each.naive for each in equal]) < -0.15
    assert np.mean([each.correlations["rho"].iloc[-1] for each in equal]) == pytest.approx(
        0, abs=0.06
    )
    assert simulate(runs, -0.8, 0).correlations["high"].iloc[-1] < 0


@pytest.mark.parametrize("count", [3, CLASSES])
def test_the_figures_show_the_tables(simulate, count):
    result = simulate((1, 1), -0.5, 0)
    classes = result.classes[:count]
    figure = differences.sorted_classes(classes, "baseline", "Baseline AP", "From $here$.")
    figure.savefig(io.BytesIO())
    expected = classes.sort_values("baseline")
    top, middle, _ = figure.axes
    marks = [
        point
        for line in top.lines
        if line.get_linestyle() == "None"
        for point in line.get_xydata().tolist()
    ]
    assert [y for _, y in sorted(marks)] == expected["difference"].tolist()
    bars = sorted(each.tolist() for lines in top.collections for each in lines.get_segments())
    assert [[low, high] for (_, low), (_, high) in bars] == expected[
        ["low", "high"]
    ].to_numpy().tolist()
    assert middle.lines[0].get_ydata().tolist() == expected["baseline"].tolist()

    panels = differences.scatter(result.points, result.correlations).axes
    assert f"{result.correlations['rho'][5]:+.2f}" in panels[5].get_title()
    assert sum(len(line.get_xdata()) for line in panels[0].lines[:-1]) == CLASSES


def test_clutter_is_measured_on_a_runs_own_image_folder(scenes, tmp_path, monkeypatch):
    folders = []

    def measure(dataset, proposals, folder):
        folders.append(folder)
        return np.ones(len(dataset.names)), "a stand-in"

    monkeypatch.setattr("gamblerlab.analysis.correlation.measure_clutter", measure)
    monkeypatch.setattr("gamblerlab.data.results.fit.Sample.has_learned", True)
    labels = shutil.copy(scenes / "annotations/instances_train.json", tmp_path / "labels.json")
    run, other = tmp_path / "run", shutil.copytree(scenes / "train", tmp_path / "far/other")
    train(labels, run, images=scenes / "train", settings=TINY)
    correlate(None, run, run, clutter=True, resamples=20)
    correlate(None, run, run, clutter=True, images=other, resamples=20)
    assert folders == [scenes / "train", other]
