"""`evaluate`: any detector's AP."""

from dataclasses import replace
from typing import Unpack

from gamblerlab.data.load import Data
from gamblerlab.errors import InputError, unknown_name
from gamblerlab.evaluation.bootstrap import Prepared, Resampling, check_resamples, draw
from gamblerlab.evaluation.clusters import ClusterBy
from gamblerlab.evaluation.inputs import Results, Scoring, as_results, load_benchmark
from gamblerlab.evaluation.matching import match
from gamblerlab.evaluation.options import standard_metrics
from gamblerlab.evaluation.scores import Evaluation, score


def evaluate(
    data: Data | None,
    results: Results,
    *,
    metric: str = "AP",
    verify: bool = False,
    resamples: int = 0,
    seed: int = 0,
    cluster_by: ClusterBy = "auto",
    **options: Unpack[Scoring],
) -> Evaluation:
    """Score one detector.

    `data` is a path, a COCO dict or a loaded dataset, and may be `None` for a run. `results` is a
    file or a folder that a detection tool wrote, a run, a list of COCO records, a DataFrame, or a
    mapping from image id to `boxes` (xyxy), `scores` and `labels` (category ids or names).

    `metric` is the headline figure. With `verify`, pycocotools or lvis scores the same input too.
    With `resamples`, each figure gets a 95% interval; `cluster_by` says which images are resampled
    together. `options` are `split`, `images`, `protocol`, `max_detections`, `iou_type`,
    `common_images` and `as_is`, as on the command line.
    """
    listed = as_results(results, "The set of results")
    if len(listed) > 1:
        raise InputError(f"evaluate scores one result, not {len(listed)}. Try `leaderboard`.")
    benchmark = load_benchmark(data, {"results": listed}, **options)
    bound = benchmark.read(listed[0])
    table = match(benchmark.truth, bound.detections, benchmark.protocol)
    evaluation = replace(score(table), extra_notes=(*benchmark.notes, *bound.notes))
    figures = {name.lower(): name for name in evaluation.summary | evaluation.recall}
    if metric.lower() not in figures:
        raise unknown_name("metric", metric, figures.values())
    evaluation = replace(evaluation, metric=figures[metric.lower()])
    if resamples:
        evaluation = _with_intervals(
            evaluation, resamples=resamples, seed=seed, cluster_by=cluster_by
        )
    if verify:
        from gamblerlab.evaluation.verification import verify_scores

        return replace(evaluation, verification=verify_scores(evaluation))
    return evaluation


def _with_intervals(evaluation: Evaluation, **options: Unpack[Resampling]) -> Evaluation:
    from gamblerlab.evaluation.intervals import Evidence  # which imports scipy
    from gamblerlab.reporting.basis import Basis

    table = evaluation.matches
    check_resamples(table.truth, options["resamples"])
    draws = draw(
        table.truth, {"": [Prepared.of("", table, standard_metrics(evaluation.metric))]}, **options
    )
    evidence = Evidence.of(draws, draws.rows("summary", "recall"))
    ends = zip(evidence.rows, *evidence.ends(evidence.level("")), strict=True)
    intervals = {draws.figures[row].name: (float(low), float(high)) for row, low, high in ends}
    notes = "Intervals are 95%, over the choice of images.", Basis.of(draws).resampled
    return replace(evaluation, intervals=intervals, extra_notes=(*evaluation.extra_notes, *notes))
