"""A user's own anchor weighting, by name."""

import inspect
import pkgutil
import runpy
from collections.abc import Callable
from pathlib import Path

from torch import nn

from gamblerlab.errors import InputError

MakeWeighting = Callable[[int, int], nn.Module]  # from the counts of classes and anchors per cell


def find_weighting(weighting: MakeWeighting | str) -> MakeWeighting:
    """The callable itself, or the one at `package.module:name` or `file.py:name`."""
    if not isinstance(weighting, str):
        return weighting
    place, _, name = weighting.rpartition(":")
    try:
        is_file = place.endswith(".py") and Path(place).is_file()
        found = runpy.run_path(place)[name] if is_file else pkgutil.resolve_name(weighting)
    except (ImportError, AttributeError, KeyError, ValueError) as error:
        raise InputError(
            f"Cannot import the weighting {weighting} ({error}). "
            "Name it as package.module:name or file.py:name."
        ) from error
    if not callable(found):
        raise InputError(f"The weighting {weighting} is not a class or a function.")
    return found


def source_of(weighting: str) -> Path:
    """The file that defines the weighting at `package.module:name` or `file.py:name`."""
    found, place = find_weighting(weighting), weighting.rpartition(":")[0]
    return Path(place if place.endswith(".py") else inspect.getfile(found))
