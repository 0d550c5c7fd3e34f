"""The errors that gamblerlab raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A file, option or setting that the user can correct. The message says how."""


class DivergenceError(RuntimeError):
    """Training produced a loss or a gradient that is not finite."""


class ProcessError(RuntimeError):
    """One of several training processes died."""


class Interrupted(KeyboardInterrupt):
    """Training was told to stop by the signal numbered `signal`."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message, signal)
        self.message, self.signal = message, signal

    def __str__(self) -> str:
        return self.message


def unknown_name(what: str, name: str, valid: Iterable[str]) -> InputError:
    """Build the error for a misspelt name, pointing at the nearest valid one."""
    names = list(valid)
    nearest = get_close_matches(name, names, n=1, cutoff=0.5)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names[:20])}."
    return InputError(f"Unknown {what} {name!r}. {hint}")
