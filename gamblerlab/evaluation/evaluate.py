"""`evaluate`: any detector's COCO or LVIS AP."""

from dataclasses import replace
from pathlib import Path

from gamblerlab.evaluation.inputs import load_matches, load_truth, settle_protocol
from gamblerlab.evaluation.protocol import ProtocolName
from gamblerlab.evaluation.scores import Evaluation, score
from gamblerlab.evaluation.verification import verify_scores
from gamblerlab.files import PathLike


def evaluate(
    data: PathLike | None,
    results: PathLike,
    *,
    split: str | None = None,
    protocol: ProtocolName = "auto",
    max_detections: int | None = None,
    verify: bool = False,
) -> Evaluation:
    """Score a COCO results file, a run folder or a detectron2 output folder.

    `data` may be `None` for a run. With `verify`, pycocotools or lvis scores the same input too.
    """
    truth = load_truth(data, split, [Path(results)])
    rules = settle_protocol(truth, [Path(results)], protocol, max_detections)
    found, table = load_matches(truth, Path(results), rules)
    evaluation = score(table)
    if verify:
        return replace(evaluation, verification=verify_scores(evaluation, found))
    return evaluation
