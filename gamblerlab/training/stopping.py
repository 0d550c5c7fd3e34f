"""Requests to stop, held until the update in hand is done."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from gamblerlab.errors import Interrupted


@contextmanager
def stop_requests() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM in the yielded list. A second Ctrl-C stops at once."""
    stops: list[int] = []

    def note(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in stops:
            raise Interrupted("Stopped. Continue from the last checkpoint with --resume.", number)
        stops.append(number)

    main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield stops
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
