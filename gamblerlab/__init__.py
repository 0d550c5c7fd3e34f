"""Did this change to training help my detector, on which classes, and why?

Each command is a function here. They load on first use, so that importing the package is free.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gamblerlab.cores import spare_shared_cores

if TYPE_CHECKING:
    from gamblerlab.analysis.comparison import compare as compare
    from gamblerlab.analysis.correlation import correlate as correlate
    from gamblerlab.analysis.difficulty import difficulty as difficulty
    from gamblerlab.analysis.disagreement import viz_detections as viz_detections
    from gamblerlab.analysis.explanation import explain as explain
    from gamblerlab.analysis.guessing import guesses as guesses
    from gamblerlab.analysis.inspection import inspect as inspect
    from gamblerlab.analysis.label_errors.fixing import fix_labels as fix_labels
    from gamblerlab.analysis.ranking import leaderboard as leaderboard
    from gamblerlab.data.builders.long_tail import make_long_tail as make_long_tail
    from gamblerlab.data.builders.noise import make_noisy_dataset as make_noisy_dataset
    from gamblerlab.data.builders.subset import make_subset as make_subset
    from gamblerlab.data.load import load_dataset as load_dataset
    from gamblerlab.data.results.bind import WithheldError as WithheldError
    from gamblerlab.detector.catalog import register_dataset as register_dataset
    from gamblerlab.errors import InputError as InputError
    from gamblerlab.evaluation.evaluate import evaluate as evaluate
    from gamblerlab.inference.bet_maps import viz_bets as viz_bets
    from gamblerlab.inference.diagnose import diagnose as diagnose
    from gamblerlab.inference.predict import predict as predict
    from gamblerlab.studies.auditing import find_label_errors as find_label_errors
    from gamblerlab.studies.demo import demo as demo
    from gamblerlab.studies.report import report as report
    from gamblerlab.studies.study import study as study
    from gamblerlab.training.train import train as train

__version__ = "0.1.0"

_HOMES = {
    "InputError": "errors",
    "WithheldError": "data.results.bind",
    "compare": "analysis.comparison",
    "correlate": "analysis.correlation",
    "demo": "studies.demo",
    "diagnose": "inference.diagnose",
    "difficulty": "analysis.difficulty",
    "evaluate": "evaluation.evaluate",
    "explain": "analysis.explanation",
    "find_label_errors": "studies.auditing",
    "fix_labels": "analysis.label_errors.fixing",
    "guesses": "analysis.guessing",
    "inspect": "analysis.inspection",
    "leaderboard": "analysis.ranking",
    "load_dataset": "data.load",
    "make_long_tail": "data.builders.long_tail",
    "make_noisy_dataset": "data.builders.noise",
    "make_subset": "data.builders.subset",
    "predict": "inference.predict",
    "register_dataset": "detector.catalog",
    "report": "studies.report",
    "study": "studies.study",
    "train": "training.train",
    "viz_bets": "inference.bet_maps",
    "viz_detections": "analysis.disagreement",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _HOMES[name].startswith(("training.", "inference.", "studies.")):
        spare_shared_cores()
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
