"""A comparison as tables to read, or to paste into a paper."""

import html
import re
from collections.abc import Container, Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd
from tabulate import tabulate

if TYPE_CHECKING:
    from gamblerlab.analysis.comparison import Comparison
    from gamblerlab.analysis.ranking import Leaderboard

Rows = list[list[str]]  # the header first

_FIGURES = ("baseline", "method", "difference", "95% interval")
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
} | {character: f"\\{character}" for character in "&%$#_{}"}


def _gap(row: Mapping[Any, Any], evidence: str) -> list[str]:
    judged = not pd.isna(row["low"])
    level = "<0.001" if row[evidence] < 0.001 else f"{row[evidence]:.3f}"
    return [
        f"{row['difference']:+.2f}",
        f"{row['low']:+.2f} to {row['high']:+.2f}" if judged else "-",
        level if judged else "-",
        row["verdict"],
    ]


def _judgement(row: Mapping[Any, Any], evidence: str) -> list[str]:
    return [f"{row['baseline']:.2f}", f"{row['method']:.2f}", *_gap(row, evidence)]


def _rows(table: pd.DataFrame, title: str) -> Rows:
    evidence = "q" if "q" in table else "p"
    return [[title, "instances", *_FIGURES, evidence, "verdict"]] + [
        [" ".join(row["name"].split()), f"{row['instances']:,}", *_judgement(row, evidence)]
        for row in table[table["instances"] > 0].to_dict("records")
    ]


def study_rows(table: pd.DataFrame) -> Rows:
    """A row for each arm and value of a study, with any published APs beside ours."""
    published = [name for name in ("published_baseline", "published") if name in table]
    header = [
        "arm",
        "seeds",
        "time",
        *(name.replace("_", " ") for name in published),
        *_FIGURES,
        "q",
        "verdict",
    ]
    return [header] + [
        [
            row["label"],
            f"{row['baseline_seeds']} + {row['seeds']}",
            "-" if pd.isna(time := row["minutes"] / row["baseline_minutes"]) else f"{time:.2f}x",
            *("-" if pd.isna(row[name]) else f"{row[name]:.3f}" for name in published),
            *_judgement(row, "q"),
        ]
        for row in table.to_dict("records")
    ]


def display_tables(comparison: "Comparison") -> list[Rows]:
    """The summary, the classes from the largest gain to the largest loss, and any slices."""
    classes = comparison.classes.sort_values("difference", ascending=False, kind="stable")
    tables = [_rows(comparison.summary, "figure"), _rows(classes, "class")]
    if len(comparison.slices):
        tables.append(_rows(comparison.slices, f"{comparison.metric} in slice"))
    return tables


def leaderboard_rows(board: "Leaderboard") -> tuple[Rows, set[tuple[int, int]]]:
    """The table, and the cells of the figures that no other method clearly beats."""
    others = [name for name in board.unbeaten.columns if name != board.metric]
    rows = [["method", "runs", board.metric, "95% interval", *others, "rank"]]
    for row in board.methods.to_dict("records"):
        best, worst = row["best_rank"], row["worst_rank"]
        rows.append(
            [
                " ".join(row["name"].split()),
                str(row["runs"]),
                f"{row[board.metric]:.2f}",
                "-" if pd.isna(row["low"]) else f"{row['low']:.2f} to {row['high']:.2f}",
                *(f"{row[name]:.2f}" for name in others),
                str(best) if best == worst else f"{best} to {worst}",
            ]
        )
    columns = {name: rows[0].index(name, 2) for name in board.unbeaten.columns}
    bold = {
        (at, column)
        for name, column in columns.items()
        for at, flag in enumerate(board.unbeaten[name], 1)
        if flag
    }
    return rows, bold


def pair_rows(pairs: pd.DataFrame) -> Rows:
    return [["pair", "difference", "95% interval", "q", "verdict"]] + [
        [" ".join(f"{row['method']} against {row['baseline']}".split()), *_gap(row, "q")]
        for row in pairs.to_dict("records")
    ]


def escape_markdown(text: str) -> str:
    return html.escape(re.sub(r"([\\`*_\[\]|$~])", r"\\\1", text), quote=False)


def escape_latex(text: str) -> str:
    return "".join(_LATEX.get(each, each) for each in text)


def _laid_out(rows: Rows, style: str) -> str:
    """Names go to the left, and so does a last column of words."""
    header, *body = rows
    sides = ["left" if at == 0 or name == "verdict" else "right" for at, name in enumerate(header)]
    return tabulate(body, header, style, disable_numparse=True, colalign=sides if body else None)


def markdown_table(rows: Rows, bold: Container[tuple[int, int]] = ()) -> str:
    """`bold` holds the row and column of each cell to set so."""
    cells = [list(map(escape_markdown, row)) for row in rows]
    return _laid_out(_marked(cells, bold, "**{}**"), "pipe")


def latex_table(rows: Rows, bold: Container[tuple[int, int]] = ()) -> str:
    """A `tabular` that needs the booktabs package. Signed figures are set as mathematics."""
    cells = [
        [
            escape_latex(name),
            *(re.sub(r"[-+][\d.]+", r"$\g<0>$", escape_latex(cell)) for cell in rest),
        ]
        for name, *rest in rows
    ]
    # tabulate's own booktabs style would escape the mathematics.
    table = _laid_out(_marked(cells, bold, r"\textbf{{{}}}"), "latex_raw")
    for rule in ("toprule", "midrule", "bottomrule"):
        table = table.replace(r"\hline", f"\\{rule}", 1)
    return table


def _marked(rows: Rows, cells: Container[tuple[int, int]], form: str) -> Rows:
    return [
        [form.format(cell) if (at, column) in cells else cell for column, cell in enumerate(row)]
        for at, row in enumerate(rows)
    ]


def to_markdown(comparison: "Comparison") -> str:
    parts = [
        f"**{escape_markdown(comparison.verdict)}**",
        escape_markdown(" ".join(comparison.remarks)),
    ]
    return "\n\n".join([*parts, *map(markdown_table, display_tables(comparison))]) + "\n"


def to_latex(comparison: "Comparison") -> str:
    heading = "\n".join(
        f"% {' '.join(each.split())}" for each in (comparison.verdict, comparison.scope)
    )
    return "\n\n".join([heading, *map(latex_table, display_tables(comparison))]) + "\n"
