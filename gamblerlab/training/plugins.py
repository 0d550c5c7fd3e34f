"""A user's own part of a training method, by name."""

import inspect
import pkgutil
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gamblerlab.errors import InputError

Plugin = Callable[..., Any] | str  # a class or function, `package.module:name` or `file.py:name`


def find_plugin(plugin: Plugin) -> Callable[..., Any]:
    if not isinstance(plugin, str):
        return plugin
    place, _, name = plugin.rpartition(":")
    try:
        is_file = place.endswith(".py") and Path(place).is_file()
        found = runpy.run_path(place)[name] if is_file else pkgutil.resolve_name(plugin)
    except (ImportError, AttributeError, KeyError, ValueError) as error:
        raise InputError(
            f"Cannot import {plugin} ({error}). Name it as package.module:name or file.py:name."
        ) from error
    if not callable(found):
        raise InputError(f"{plugin} is not a class or a function.")
    return found


def name_of(plugin: Callable[..., Any]) -> str:
    return getattr(plugin, "__qualname__", type(plugin).__name__)


def source_of(plugin: str) -> Path:
    """The file that defines it."""
    found, place = find_plugin(plugin), plugin.rpartition(":")[0]
    return Path(place if place.endswith(".py") else inspect.getfile(found))
