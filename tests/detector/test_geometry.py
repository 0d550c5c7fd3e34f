import math

import pytest
import torch

from gamblerlab.detector.anchors import (
    anchor_shapes,
    decode_boxes,
    encode_boxes,
    grid_anchors,
)
from gamblerlab.detector.decoding import decode, vote
from gamblerlab.detector.interface import Predictions
from gamblerlab.gambler.focal_loss import BACKGROUND, IGNORED
from gamblerlab.training.assigners import MaxIoUAssigner, Targets

SHAPES = anchor_shapes(32, [1, 2 ** (1 / 3), 2 ** (2 / 3)], [1])


def test_the_thesis_anchors_at_640():
    with torch.autocast("cpu"):
        anchors = grid_anchors(SHAPES, [(side, side) for side in (80, 40, 20, 10, 5)])
    assert sum(map(len, anchors)) == 25_575
    half = 16 * 2 ** (1 / 3)
    assert anchors[0][0].tolist() == [-16, -16, 16, 16]
    assert anchors[0][3 * (80 + 79) + 1].tolist() == pytest.approx(
        [632 - half, 8 - half, 632 + half, 8 + half]
    )
    assert anchors[4][-3].tolist() == [256, 256, 768, 768]


def test_labels_worked_by_hand():
    # Against the first box these overlap by 1, 0.5, 0.45 and 0.39; the last is the second's best.
    widths = [(0, 100), (0, 50), (0, 45), (0, 39), (200, 300)]
    anchors = torch.tensor([[x0, 0, x1, 10.0] for x0, x1 in widths])
    boxes = torch.tensor([[0, 0, 100, 10.0], [200, 0, 210, 10], [900, 0, 910, 10]])
    targets = [Targets(boxes, torch.tensor([4, 7, 9])), Targets(boxes[:0], torch.tensor([]))]
    assignment = MaxIoUAssigner(0.5, 0.4)([anchors], targets)
    labels, matched = assignment.labels, assignment.boxes
    assert labels.tolist() == [[4, 4, IGNORED, BACKGROUND, 7], [BACKGROUND] * 5]
    assert matched[0, [1, 4]].tolist() == boxes[:2].tolist()


def test_offsets_worked_by_hand():
    anchor, box = torch.tensor([[0, 0, 20, 10.0]]), torch.tensor([[5, 0, 45, 5.0]])
    offsets = encode_boxes(box, anchor)
    assert offsets[0].tolist() == pytest.approx([0.75, -0.25, math.log(2), -math.log(2)])
    torch.testing.assert_close(decode_boxes(offsets, anchor), box)
    assert decode_boxes(torch.full((1, 4), 300, dtype=torch.bfloat16), anchor).isfinite().all()


def test_decoding_finds_planted_detections_and_suppresses_within_a_class():
    grids = [(8, 12), (4, 6), (2, 3), (1, 2), (1, 1)]
    logits = [torch.full((1, 3 * 2, *grid), -9.0) for grid in grids]
    offsets = [torch.zeros(1, 3 * 4, *grid) for grid in grids]
    logits[1][0, 1, 2, 5] = 3  # the first shape, class 1
    logits[1][0, 3, 2, 5] = 2  # the second shape, class 1: suppressed
    logits[1][0, 2, 2, 5] = 1  # the second shape, class 0: kept
    logits[0][0, 0, 0, 0] = -3  # below the threshold
    offsets[1][0, 0, 2, 5] = 0.0625
    predictions = Predictions(logits, offsets, grid_anchors(SHAPES, grids))
    boxes, scores, classes = decode(predictions, 0, 0.05, 100)
    assert classes.tolist() == [1, 0]
    assert boxes[0].tolist() == [52, 0, 116, 64]
    torch.testing.assert_close(scores, torch.tensor([3.0, 1.0]).sigmoid())
    assert len(decode(predictions, 0, 0.05, 1)[0]) == 1


def test_box_voting_by_hand():
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 0, 11, 10], [0, 1, 10, 11], [5, 0, 15, 10]])
    boxes = torch.cat([boxes, torch.full((1, 4), 3.0)])  # an empty box overlaps nothing
    scores, classes = torch.tensor([0.8, 0.4, 0.7, 0.6, 0.1]), torch.tensor([0, 0, 1, 0, 0])
    voted = vote(torch.tensor([0, 2, 4]), boxes, scores, classes)
    # Only the second box has the first's class and an IoU above 0.6. Its vote is 0.16 of 0.8.
    torch.testing.assert_close(voted, torch.tensor([[0.2, 0, 10.2, 10], [0, 1, 10, 11], [3] * 4]))
