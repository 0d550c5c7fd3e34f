"""Did this change to training help my detector, on which classes, and why?

Each command is a function here. They load on first use, so that importing the package is free.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gamblerlab.data.load import load_dataset as load_dataset
    from gamblerlab.errors import InputError as InputError
    from gamblerlab.evaluation.evaluate import evaluate as evaluate
    from gamblerlab.studies.demo import demo as demo
    from gamblerlab.training.predict import predict as predict
    from gamblerlab.training.train import train as train

_HOMES = {
    "InputError": "errors",
    "demo": "studies.demo",
    "evaluate": "evaluation.evaluate",
    "load_dataset": "data.load",
    "predict": "training.predict",
    "train": "training.train",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
