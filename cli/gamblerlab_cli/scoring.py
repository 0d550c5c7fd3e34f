"""Commands that score detections."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import gamblerlab
from gamblerlab.errors import InputError
from gamblerlab_cli import options
from gamblerlab_cli.output import print_json, print_table, say

if TYPE_CHECKING:
    from gamblerlab.evaluation.scores import Evaluation


def print_evaluation(evaluation: "Evaluation") -> None:
    columns = ("name", "instances", "AP", "AP50", "AP75")
    rows = [row for row in evaluation.class_rows if row["instances"]]
    print_table(("class", *columns[1:]), ([row[name] for name in columns] for row in rows))
    print_table(list(evaluation.summary), [list(evaluation.summary.values())], left=0)
    if absent := len(evaluation.class_rows) - len(rows):
        say(f"Classes with no true box, left out of the mean: {absent:,}.")
    for note in evaluation.notes:
        say(note)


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
    paths: Annotated[
        list[Path],
        Argument(
            metavar="[DATA] RESULTS",
            help=f"DATA: {options.DATA_HELP} RESULTS: A COCO results file, a run folder (which "
            "needs no DATA) or a detectron2 output folder.",
        ),
    ],
    moved: options.MovedData = None,
    split: options.Split = None,
    protocol: options.Protocol = options.Protocols.AUTO,
    max_detections: options.MaxDetections = None,
    verify: Annotated[bool, Option("--verify", help="Rerun pycocotools or lvis too.")] = False,
    json: options.Json = False,
) -> None:
    """Score any detector: COCO or LVIS AP, overall and per class.

    Example: gamblerlab evaluate instances_val2017.json results.json --verify
    """
    if len(paths) > 2:
        raise InputError("evaluate takes DATA and one RESULTS.")
    _start_numba_without_blas()
    evaluation = gamblerlab.evaluate(
        options.one_data(paths[0] if len(paths) == 2 else None, moved),
        paths[-1],
        split=split,
        protocol=protocol.value,
        max_detections=max_detections,
        verify=verify,
    )
    if json:
        print_json(evaluation.to_json())
    else:
        print_evaluation(evaluation)
    if evaluation.verification and not evaluation.verification.agrees:
        raise typer.Exit(1)
