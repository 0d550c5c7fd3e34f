"""The HTML report: sections of sentences, tables and figures in one file."""

import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from gamblerlab.plots.style import save_figure
from gamblerlab.reporting.tables import Rows
from gamblerlab.tables import write_csv


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    draw: Callable[[pd.DataFrame], Any]
    table: pd.DataFrame
    narrow: bool = False


@dataclass(frozen=True)
class Section:
    heading: str
    tables: Sequence[Rows] = ()
    sentences: Sequence[str] = ()
    plots: Sequence[Plot] = ()
    blocks: Sequence[tuple[str, str]] = ()  # a caption, and text to copy
    folded: bool = False
    parts: Sequence["Section"] = ()


def render(
    title: str,
    verdict: str,
    remarks: list[str],
    failures: list[str],
    sections: list[Section],
    figures: Path,
) -> str:
    """The page. Each plot is also saved in `figures`, beside its table."""

    def embed(plot: Plot) -> str:
        path = figures / f"{plot.name}.png"
        write_csv(path.with_suffix(".csv"), plot.table)
        save_figure(plot.draw(plot.table), path)
        return f"data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}"

    source = Path(__file__).with_name("page.html").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return template.render(
        title=title,
        verdict=verdict,
        remarks=remarks,
        failures=failures,
        sections=sections,
        embed=embed,
    )
