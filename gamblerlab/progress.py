"""Progress bars on stderr."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import progress
from rich.console import Console

log = logging.getLogger(__name__)

Advance = Callable[[int, str], None]  # units done since the last call, and a remark
LOG_INTERVAL = 30  # seconds between lines where there is no terminal to draw on


@contextmanager
def progress_bar(title: str, total: int, done: int = 0, *, shown: bool = True) -> Iterator[Advance]:
    console = Console(stderr=True)
    columns = (
        progress.TextColumn(title, markup=False),
        progress.BarColumn(bar_width=24),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("ETA"),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.description}", markup=False),
    )
    drawn = shown and (console.is_terminal or console.is_jupyter)
    with progress.Progress(
        *columns,
        console=console,
        transient=True,
        disable=not drawn,
        refresh_per_second=2,
        speed_estimate_period=600,
    ) as bar:
        task = bar.add_task("", total=total, completed=done)
        logged = time.monotonic()

        def advance(units: int, remark: str) -> None:
            nonlocal logged
            bar.update(task, advance=units, description=remark)
            if not drawn and time.monotonic() - logged > LOG_INTERVAL:
                logged, state = time.monotonic(), bar.tasks[0]
                eta = timedelta(seconds=state.time_remaining) if state.time_remaining else "unknown"
                log.info("%s %d/%d, ETA %s %s", title, state.completed, total, eta, remark)

        yield advance
