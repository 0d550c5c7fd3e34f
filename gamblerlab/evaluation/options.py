"""What the analyses with intervals share: their options, and the way from those to draws."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from gamblerlab.data.fields import Selection
from gamblerlab.data.load import Data
from gamblerlab.evaluation.bootstrap import Draws, Resampling, bootstrap
from gamblerlab.evaluation.inputs import Benchmark, Results, Scoring, load_benchmark
from gamblerlab.evaluation.metrics import Metric
from gamblerlab.evaluation.precision import AveragePrecision
from gamblerlab.evaluation.recall import AverageRecall


class Options(Scoring, Resampling, total=False):
    pass


def split_options(options: Options) -> tuple[Scoring, Resampling]:
    keys = Resampling.__optional_keys__
    scoring: Any = {key: value for key, value in options.items() if key not in keys}
    resampling: Any = {key: value for key, value in options.items() if key in keys}
    return scoring, resampling


def standard_metrics(headline: str) -> list[Metric]:
    """AP, and average recall where one of its figures is asked for."""
    return (
        [AveragePrecision, AverageRecall]
        if headline.upper().startswith("AR")
        else [AveragePrecision]
    )


def load_and_draw(
    data: Data | None,
    methods: Mapping[str, Results],
    metrics: Sequence[Metric],
    slices: Mapping[str, Selection] | None = None,
    **options: Unpack[Options],
) -> tuple[Benchmark, Draws]:
    scoring, resampling = split_options(options)
    benchmark = load_benchmark(data, methods, **scoring)
    return benchmark, bootstrap(benchmark, metrics, slices, **resampling)
