"""Parts and metrics from outside the package, and inputs that are not on disk."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

import gamblerlab
from gamblerlab import InputError
from gamblerlab.detector.losses import box_losses
from gamblerlab.evaluation.metrics import Figure
from gamblerlab.gambler import anchor_losses
from gamblerlab.training.assigners import Assignment, MaxIoUAssigner
from gamblerlab.training.checkpoints import open_checkpoint
from gamblerlab.training.criteria import Criterion
from support import TINY, awkward_case, coco, perfect, read_lines, write

PACKAGE = Path(gamblerlab.__file__).parent


class Doubled(Criterion):
    def __init__(self, classes, anchors_per_cell):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def class_losses(self, predictions, assignment):
        self.calls += 1
        return 2 * anchor_losses(predictions.logits, assignment.labels, 0.5, 2)

    def box_losses(self, predictions, assignment):
        return box_losses(predictions, assignment.labels, assignment.boxes, "giou")


def test_an_own_criterion_is_trained_on_bet_on_saved_and_resumed(scenes, tmp_path):
    run, focal = tmp_path / "run", tmp_path / "focal"
    gamblerlab.train(scenes, run, settings=TINY, criterion=Doubled)
    gamblerlab.train(scenes, focal, settings=TINY | {"loss.criterion": "focal"})
    plain, doubled = (read_lines(each / "metrics.jsonl") for each in (focal, run))
    assert doubled[0]["uniform_winnings"] == pytest.approx(2 * plain[0]["uniform_winnings"])
    assert doubled[2]["class_loss"] == pytest.approx(2 * plain[2]["class_loss"])
    assert doubled[2]["box_loss"] == plain[2]["box_loss"]
    with pytest.raises(InputError, match="another criterion: it used Doubled"):
        gamblerlab.train(scenes, run, resume=True)
    gamblerlab.train(scenes, run, settings={"schedule.steps": 9}, criterion=Doubled, resume=True)
    assert open_checkpoint(run).tensors("criterion.")["calls"] == 9 + 6


def test_an_own_sampler_and_an_assigner_that_sees_the_predictions(scenes, tmp_path):
    seen = []

    class NoForeground(MaxIoUAssigner):
        def __init__(self, classes, anchors_per_cell):
            super().__init__(0.5, 0.4)

        def revise(self, assignment, predictions, targets):
            seen.extend(each.classes.tolist() for each in targets)
            return Assignment(assignment.labels.clamp(max=-1), assignment.boxes)

    def only_the_first(dataset):
        return lambda random: np.zeros(4, int)

    settings = TINY | {"gambler.enabled": False, "input.zoom": 1}
    gamblerlab.train(
        scenes, tmp_path / "run", settings=settings, assigner=NoForeground, sampler=only_the_first
    )
    objects = gamblerlab.load_dataset(scenes).objects
    assert seen == [objects.category[objects.image == 0].tolist()] * 12
    assert {line["box_loss"] for line in read_lines(tmp_path / "run/metrics.jsonl")} == {0}


class Missed:
    def __init__(self, table):
        self.image, self.missed = table.truth.objects.image, table.taken_by[:, 0] < 0
        self.figures = [Figure("missed", np.arange(len(self.image)), higher_is_better=False)]

    def __call__(self, counts):
        weights = counts[self.image]
        return 100 * weights[self.missed].sum(axis=0, keepdims=True) / weights.sum(axis=0)


def test_an_own_metric_gets_an_interval_and_its_direction():
    truth = coco([(image, 1, (5, 5, 40, 40)) for image in range(400)], range(400))
    found = perfect(truth)
    weak = [found[at] for at in np.random.default_rng(0).permutation(400)[:300]]
    weak += [each | {"bbox": [60, 50, 9, 9], "score": 0.1} for each in found]
    row = gamblerlab.compare(truth, weak, found, metrics=[Missed]).to_json()["missed"]
    assert (row["baseline"], row["method"], row["verdict"]) == (25, 0, "better")
    assert row["high"] - row["low"] == pytest.approx(2 * 1.96 * np.sqrt(25 * 75 / 400), rel=0.1)


def test_what_is_in_memory_scores_as_its_files_do(tmp_path):
    truth, results = awkward_case(3)
    files = write(tmp_path / "truth.json", truth), write(tmp_path / "results.json", results)
    expected = gamblerlab.evaluate(*files).summary
    for data in (truth, gamblerlab.load_dataset(files[0])):
        assert gamblerlab.evaluate(data, results).summary == expected


def test_a_coco_dict_can_be_inspected_and_measured(tmp_path):
    truth = awkward_case(3)[0]
    file = write(tmp_path / "truth.json", truth)
    assert gamblerlab.inspect(truth).classes.equals(gamblerlab.inspect(file).classes)
    ours, theirs = gamblerlab.difficulty([truth, file], clutter=False)
    assert ours.classes.equals(theirs.classes)


def test_the_table_says_which_detection_took_which_true_box():
    truth = coco([(1, 1, (0, 0, 10, 10)), (1, 1, (50, 50, 10, 10)), (1, 2, (0, 0, 9, 9))])
    truth["annotations"][1]["id"] = 77
    results = [{"image_id": 1, "category_id": 1, "bbox": [50, 50, 10, 7.2], "score": 0.9}]
    results += [{"image_id": 1, "category_id": 1, "bbox": [50, 50, 10, 9.2], "score": 0.8}]
    table = gamblerlab.evaluate(truth, results).matches
    assert table.truth.objects.id.tolist() == [1, 77, 3]
    assert table.taken_by.tolist() == [[-1] * 10, [0] * 5 + [1] * 4 + [-1], [-1] * 10]


def test_only_the_factory_names_a_method_and_the_bootstrap_names_no_metric():
    naming = re.compile(r"""["'](tipster|adversary)["']|Tipster\b|OnLoss|OnForeground|Adviser\(""")
    files = [
        path
        for part in ("training", "inference", "studies")
        for path in PACKAGE.glob(f"{part}/*.py")
    ]
    named = {
        path.name for path in files if naming.search(path.read_text().replace("class Adviser(", ""))
    }
    assert named == {"method.py"}
    assert not re.search(r"\bAP|[Pp]recision", (PACKAGE / "evaluation/bootstrap.py").read_text())
