"""`evaluate`: any detector's COCO or LVIS AP."""

from dataclasses import replace

from gamblerlab.data.load import Data
from gamblerlab.evaluation.inputs import Results, as_result, load_benchmark
from gamblerlab.evaluation.protocol import ProtocolName
from gamblerlab.evaluation.scores import Evaluation, score
from gamblerlab.evaluation.verification import verify_scores


def evaluate(
    data: Data | None,
    results: Results,
    *,
    split: str | None = None,
    protocol: ProtocolName = "auto",
    max_detections: int | None = None,
    verify: bool = False,
) -> Evaluation:
    """Score a COCO results file, a run, a detectron2 output folder or a list of records.

    `data` may be `None` for a run. With `verify`, pycocotools or lvis scores the same input too.
    """
    result = as_result(results, "The results")
    benchmark = load_benchmark(
        data, {"results": result}, split=split, protocol=protocol, max_detections=max_detections
    )
    table = benchmark.match(result)
    evaluation = score(table)
    if verify:
        return replace(evaluation, verification=verify_scores(evaluation))
    return evaluation
