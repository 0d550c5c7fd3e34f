"""Commands that score detections."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Context, Option

import gamblerlab
from gamblerlab.errors import InputError
from gamblerlab_cli import options
from gamblerlab_cli.output import print_json, print_table, say, withholding

if TYPE_CHECKING:
    from gamblerlab.evaluation.scores import Evaluation


def print_evaluation(evaluation: "Evaluation") -> None:
    columns = ("name", "instances", "AP", "AP50", "AP75")
    rows = [row for row in evaluation.class_rows if row["instances"]]
    print_table(("class", *columns[1:]), ([row[name] for name in columns] for row in rows))
    for figures in filter(None, (evaluation.recall, evaluation.summary)):
        intervals = evaluation.intervals or {}
        if figures.keys() <= intervals.keys():
            lows, highs = zip(*(intervals[name] for name in figures), strict=True)
            lines: Any = [["", *figures.values()], ["low", *lows], ["high", *highs]]
            print_table(["", *figures], lines)
        else:
            print_table(list(figures), [list(figures.values())], left=0)
    say("\n".join(evaluation.sentences))


def _start_numba_without_blas() -> None:
    """numba imports all of scipy.linalg to look for BLAS, a seventh of `evaluate`'s time.

    No compiled loop of ours uses it. The library leaves this alone, as a caller's loops may.
    tests/test_tricks.py fails if numba stops looking there.
    """
    name = "scipy.linalg.cython_blas"
    if name not in sys.modules:
        sys.modules[name] = None  # type: ignore[assignment]
        try:
            import numba.np.arraymath  # noqa: F401
        finally:
            del sys.modules[name]


def evaluate(
    context: Context,
    paths: Annotated[
        list[Path],
        Argument(
            metavar="[DATA] RESULTS",
            help=f"DATA: {options.DATA_HELP} A run needs none. RESULTS: {options.RESULTS_HELP}",
        ),
    ],
    moved: options.MovedData = None,
    metric: options.Metric = "AP",
    split: options.Split = None,
    images: options.Images = None,
    protocol: options.Protocol = options.Protocols.AUTO,
    iou_type: options.IouType = options.IouTypes.AUTO,
    max_detections: options.MaxDetections = None,
    common_images: options.CommonImages = False,
    as_is: options.AsIs = False,
    resamples: Annotated[
        int, Option(metavar="N", help="Give each figure a 95% interval, from N resamples.")
    ] = 0,
    cluster_by: options.ClusterBy = "auto",
    seed: options.Seed = 0,
    verify: Annotated[bool, Option("--verify", help="Rerun pycocotools or lvis too.")] = False,
    json: options.Json = False,
) -> None:
    """Score any detector: AP and recall by COCO's, LVIS's or VOC's rules, overall and per class.

    Example: gamblerlab evaluate val.json new.json --verify
    """
    if len(paths) > 2:
        raise InputError("evaluate takes DATA and one RESULTS.")
    _start_numba_without_blas()
    data = options.one_data(paths[0] if len(paths) == 2 else None, moved)
    with withholding(json):
        evaluation = gamblerlab.evaluate(
            data, paths[-1], metric=metric, verify=verify, **options.shared(context)
        )
    if json:
        print_json(evaluation.to_json())
    else:
        print_evaluation(evaluation)
    if evaluation.verification and not evaluation.verification.agrees:
        raise typer.Exit(1)
