"""What can be wrong with a file, said the same way everywhere."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from gamblerlab.errors import InputError

EXAMPLES = 3
Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Problem:
    """One kind of fault in one file.

    An error would make results wrong, and stops every command but `inspect`. A warning changes
    what is learned or scored. A note is handled with no effect on either.
    """

    kind: str
    file: str
    count: int
    message: str
    examples: tuple[str, ...]
    severity: Severity

    def __str__(self) -> str:
        if not self.examples:
            return self.message
        examples = "; ".join(self.examples) + ("; ..." if self.count > len(self.examples) else "")
        return f"{self.file}: {self.message} Found {self.count:,}: {examples}"


class Problems(list[Problem]):
    """Collects the problems of one file."""

    def __init__(self, file: Path | str) -> None:
        super().__init__()
        self.file = file

    def add(
        self,
        kind: str,
        message: str,
        cases: Sequence[Any] | Any,
        describe: Callable[[Any], str] = str,
        *,
        severity: Severity = "warning",
    ) -> None:
        """Record a problem, unless `cases` (a list or an array) is empty."""
        if len(cases):
            examples = tuple(describe(case) for case in cases[:EXAMPLES])
            self.append(Problem(kind, str(self.file), len(cases), message, examples, severity))


def raise_fatal(problems: Iterable[Problem]) -> None:
    if fatal := [str(problem) for problem in problems if problem.severity == "error"]:
        raise InputError("\n".join(fatal))
