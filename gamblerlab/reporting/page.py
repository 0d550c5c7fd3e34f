"""The HTML report: sections of sentences, tables and figures in one file."""

import base64
import hashlib
import io
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from gamblerlab.files import write_bytes
from gamblerlab.plots.style import save_figure
from gamblerlab.reporting.outputs import Output
from gamblerlab.reporting.tables import Rows
from gamblerlab.tables import as_frame, write_csv

PIXELS_PER_INCH = 132  # on a screen, where a figure's text should be about as large as the page's


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    draw: Callable[[pd.DataFrame], Any]
    table: pd.DataFrame

    @classmethod
    def of(cls, output: Output, name: str, caption: str) -> "Plot":
        assert output.draw is not None
        assert output.table is not None
        return cls(name, caption, output.draw, as_frame(output.table))


@dataclass(frozen=True)
class Section:
    heading: str
    tables: Sequence[Rows] = ()
    sentences: Sequence[str] = ()
    plots: Sequence[Plot] = ()
    blocks: Sequence[tuple[str, str]] = ()  # a caption, and text to copy
    folded: bool = False
    parts: Sequence["Section"] = ()
    bold: Container[tuple[int, int]] = ()  # rows and columns of the first table


def render(
    title: str,
    verdict: str,
    remarks: list[str],
    failures: list[str],
    sections: list[Section],
    figures: Path,
    format: str,
    shorten: Callable[[str], str],
) -> str:
    """The page, with `shorten` applied to its sentences. Plots are also saved in `figures`."""

    def embed(plot: Plot) -> dict[str, Any]:
        path, png = figures / f"{plot.name}.{format}", io.BytesIO()
        write_csv(path.with_suffix(".csv"), plot.table)
        figure = plot.draw(plot.table).get_figure(root=True)
        figure.savefig(png, format="png")
        if format == "png":
            write_bytes(path, png.getvalue())
        else:
            save_figure(figure, path)
        encoded = base64.b64encode(png.getvalue()).decode()
        return {"png": encoded, "width": round(PIXELS_PER_INCH * figure.get_figwidth())}

    source, script = (
        Path(__file__).with_name(name).read_text("utf-8") for name in ("page.html", "page.js")
    )
    template = jinja2.Template(
        source,
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return template.render(
        title=title,
        verdict=verdict,
        remarks=remarks,
        failures=failures,
        sections=sections,
        embed=embed,
        shorten=shorten,
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
