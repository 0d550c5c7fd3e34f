"""A comparison as tables to read, or to paste into a paper."""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from gamblerlab.analysis.comparison import Comparison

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


def _judgement(row: Mapping[Any, Any], evidence: str) -> list[str]:
    judged = not pd.isna(row["low"])
    level = "<0.001" if row[evidence] < 0.001 else f"{row[evidence]:.3f}"
    return [
        f"{row['baseline']:.2f}",
        f"{row['method']:.2f}",
        f"{row['difference']:+.2f}",
        f"{row['low']:+.2f} to {row['high']:+.2f}" if judged else "-",
        level if judged else "-",
        row["verdict"],
    ]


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
            f"{row['minutes'] / row['baseline_minutes']:.2f}x",
            *("-" if pd.isna(row[name]) else f"{row[name]:.3f}" for name in published),
            *_judgement(row, "q"),
        ]
        for row in table.to_dict("records")
    ]


def display_tables(comparison: Comparison) -> tuple[Rows, Rows]:
    """The summary, and the classes from the largest gain to the largest loss."""
    classes = comparison.classes.sort_values("difference", ascending=False, kind="stable")
    return _rows(comparison.summary, "figure"), _rows(classes, "class")


def to_markdown(comparison: Comparison) -> str:
    def escape(text: str) -> str:
        text = re.sub(r"([\\`*_\[\]|$~])", r"\\\1", text)
        return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")

    parts = [f"**{comparison.verdict}**", escape(" ".join(comparison.remarks))]
    for rows in display_tables(comparison):
        lines = [[escape(cell) for cell in row] for row in rows]
        lines.insert(1, [":--", *["--:"] * (len(rows[0]) - 2), ":--"])
        parts.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
    return "\n\n".join(parts) + "\n"


def to_latex(comparison: Comparison) -> str:
    """Two `tabular`s, which need the booktabs package."""

    def line(row: list[str]) -> str:
        name, *figures = ("".join(_LATEX.get(each, each) for each in cell) for cell in row)
        figures = [re.sub(r"[-+][\d.]+", r"$\g<0>$", cell) for cell in figures]
        return " & ".join([name, *figures]) + r" \\"

    parts = [f"% {comparison.verdict}\n% {comparison.scope}"]
    for header, *rows in display_tables(comparison):
        start = rf"\begin{{tabular}}{{l{'r' * (len(header) - 2)}l}}"
        body = [start, r"\toprule", line(header), r"\midrule", *map(line, rows), r"\bottomrule"]
        parts.append("\n".join([*body, r"\end{tabular}"]))
    return "\n\n".join(parts) + "\n"
