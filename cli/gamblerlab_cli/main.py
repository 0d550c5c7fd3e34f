"""The command's entry point. Commands import the library only when they run."""

import atexit
import gc
import io
import logging
import sys
from collections.abc import Callable
from itertools import chain
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import gamblerlab
from gamblerlab.cores import spare_shared_cores
from gamblerlab.errors import DivergenceError, InputError, ProcessError
from gamblerlab_cli import (
    comparing,
    datasets,
    explaining,
    ilsvrc,
    labels,
    scoring,
    studying,
    training,
    visualizing,
)
from gamblerlab_cli.output import StderrHandler, complain

JOBS: dict[str, list[Callable[..., None]]] = {
    "Judge any detector's results": [
        scoring.evaluate,
        comparing.compare,
        explaining.explain,
        comparing.leaderboard,
        comparing.correlate,
        visualizing.viz_detections,
        studying.report,
        ilsvrc.guesses,
    ],
    "Check and mend a dataset": [
        datasets.inspect,
        labels.find_label_errors,
        labels.fix_labels,
        ilsvrc.difficulty,
    ],
    "Build a harder dataset": [
        datasets.make_noisy_dataset,
        datasets.make_subset,
        datasets.make_long_tail,
    ],
    "Train, and study the Gambler": [
        studying.demo,
        training.train,
        training.predict,
        visualizing.viz_bets,
        visualizing.diagnose,
        studying.study,
    ],
}


class _ByJob(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for job, functions in JOBS.items():
            names = [each.__name__.replace("_", "-") for each in functions]
            rows = [
                (name.ljust(width), self.commands[name].get_short_help_str(200)) for name in names
            ]
            with formatter.section(job):
                formatter.write_dl(rows)


app = typer.Typer(
    cls=_ByJob,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in chain.from_iterable(JOBS.values()):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(gamblerlab.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Did this change to training help my detector, on which classes, and why?"""


def main() -> None:
    # Imports and large files make millions of lasting objects, which are not worth rescanning.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    spare_shared_cores()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("gamblerlab")
    log.handlers = [StderrHandler()]
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        app()
    except (InputError, DivergenceError, ProcessError) as error:
        complain(f"Error: {error}")
        sys.exit(1)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        complain(f"Error: {place}{error.strerror or error}.")
        sys.exit(1)
