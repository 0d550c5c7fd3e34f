"""An explanation in sentences and tables."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from gamblerlab.reporting.tables import Rows, escape_markdown, latex_table, markdown_table

if TYPE_CHECKING:
    from gamblerlab.analysis.explanation import Explanation

Row = Mapping[Any, Any]
LEADING = 3  # causes that one detector's sentence names
VISIBLE = 0.005  # what rounds to 0.01
_ERRORS = {
    "classification": "classification",
    "localization": "localization",
    "both": "errors of both class and place",
    "duplicate": "duplicates",
    "background": "false alarms on the background",
    "missed": "missed objects",
}
STAR_KEY = "A star marks a part that is clear at a false discovery rate of 5%."
_STARS = {"better": "*", "worse": "*"}


def _number(value: float, sign: str = "") -> str:
    return "-" if pd.isna(value) else f"{value:{sign}z.2f}"


def _span(row: Row, sign: str = "") -> str:
    if pd.isna(row["low"]):
        return "-"
    return f"{_number(row['low'], sign)} to {_number(row['high'], sign)}"


def _interval(row: Row, sign: str = "", label: str = "") -> str:
    return "" if pd.isna(row["low"]) else f" ({label}{_span(row, sign)})"


def _listed(items: list[str]) -> str:
    return " and ".join([", ".join(items[:-1]), items[-1]] if len(items) > 1 else items)


def _metric(found: "Explanation") -> str:
    return f"mask {found.metric}" if found.iou_type == "segm" else found.metric


def sentence(found: "Explanation") -> str:
    if not found.total["instances"]:
        return f"No true box bears on {found.metric}, so there is nothing to explain."
    return _of_two(found) if found.compares else _of_one(found)


def _of_one(found: "Explanation") -> str:
    score = found.total["value"]
    start = f"The detector scores {score:.2f} {_metric(found)}"
    parts = found.parts[found.parts["lost"] >= VISIBLE].sort_values("lost", ascending=False)
    if parts.empty:
        return f"{start}, and no kind of error costs it anything."
    first, *others = parts[:LEADING].to_dict("records")
    named = [
        f"{first['lost']:.2f} to {_ERRORS[first['cause']]}{_interval(first, '', '95% interval ')}"
    ]
    named += [f"{row['lost']:.2f} to {_ERRORS[row['cause']]}{_interval(row)}" for row in others]
    if len(parts) > LEADING:
        named.append(f"{parts['lost'][LEADING:].sum():.2f} to other errors")
    return f"{start}; of the {100 - score:.2f} points that it lacks, it loses {_listed(named)}."


def _of_two(found: "Explanation") -> str:
    total, parts = found.total, found.parts
    method, baseline = "method", "baseline"
    if max(found.runs.values()) == 1:
        method, baseline = "method checkpoint", "baseline checkpoint"
    figure = f"{_number(total['difference'], '+')} {_metric(found)}"
    if total["verdict"] == "too few":
        return f"The difference is {figure}, but the validation set is too small to say why."
    relation = {"unclear": "does not clearly differ from"}.get(
        total["verdict"], f"is {total['verdict']} than"
    )
    figure += _interval(total, "+", "95% interval ")
    start = f"The {method} {relation} the {baseline}, at {figure}"
    clear = parts[parts["verdict"].isin(["better", "worse"])]
    if clear.empty:
        return f"{start}, and no single cause of error has clearly changed."
    clear = clear.sort_values("difference", key=abs, ascending=False)
    named = [
        f"{row['difference']:+.2f} from {_ERRORS[row['cause']]}{_interval(row, '+')}"
        for row in clear.to_dict("records")
    ]
    if len(clear) < len(parts):
        rest = total["difference"] - clear["difference"].sum()
        named.append(f"{_number(rest, '+')} from causes that have not clearly changed")
    return f"{start}, which is made up of {_listed(named)}."


def remarks(found: "Explanation") -> list[str]:
    basis, runs = found.basis, found.runs
    images = f"the choice of images ({basis.resamples:,} resamples)"
    scope = f"Intervals cover {images}, but not training seeds."
    if max(runs.values()) > 1:
        counts = " and ".join(
            f"{n} {side}" if found.compares else f"{n}" for side, n in runs.items()
        )
        paired = ", paired by seed" if found.paired else ""
        scope = f"Intervals cover training seeds ({counts} runs{paired}) and {images}."
    sentences = [basis.scored]
    if not pd.isna(found.total["low"]):
        sentences += [scope, basis.resampled]
    if found.compares:
        sentences.append(
            f"At IoU {found.iou:g} and any score, the method finds {found.changed['gained']:,} "
            f"objects that the baseline does not, and loses {found.changed['lost']:,}."
        )
    return [*sentences, *found.notes]


def part_rows(found: "Explanation") -> Rows:
    """The causes, and their sum."""
    total, parts = found.total, found.parts
    if not found.compares:
        gap: dict[Any, Any] = {
            "cause": "all",
            "lost": 100 - total["value"],
            "alone": parts["alone"].sum(min_count=1),
        }
        gap |= {"low": 100 - total["high"], "high": 100 - total["low"]}
        return [["cause", f"{found.metric} lost", "95% interval", "alone (TIDE)"]] + [
            [row["cause"], _number(row["lost"]), _span(row), _number(row["alone"])]
            for row in [*parts.to_dict("records"), gap]
        ]
    whole: dict[Any, Any] = (
        total | {side: 100 - total[side] for side in found.runs} | {"cause": "all"}
    )
    whole |= {f"{side}_alone": parts[f"{side}_alone"].sum(min_count=1) for side in found.runs}
    header = ["cause", "baseline loses", "method loses", f"{found.metric} difference"]
    return [[*header, "95% interval", "alone (TIDE)", "verdict"]] + [
        [
            row["cause"],
            *(_number(row[side]) for side in found.runs),
            _number(row["difference"], "+"),
            _span(row, "+"),
            " / ".join(_number(row[f"{side}_alone"]) for side in found.runs),
            row["verdict"],
        ]
        for row in [*parts.to_dict("records"), whole]
    ]


def breakdown_rows(found: "Explanation", table: pd.DataFrame, title: str) -> Rows:
    """A row for each size or class that has true boxes, with a column for each cause."""
    causes = found.parts["cause"].tolist()
    rows = [[title, "instances", "difference" if found.compares else found.metric, *causes]]
    records = table[table["instances"] > 0].to_dict("records")
    for at in range(0, len(records), len(causes)):
        own, first = records[at : at + len(causes)], records[at]
        if found.compares:
            cells = [_number(first["method_score"] - first["baseline_score"], "+")]
            cells += [
                _number(row["difference"], "+") + _STARS.get(row["verdict"], " ") for row in own
            ]
        else:
            cells = [_number(first["score"]), *(_number(row["lost"]) for row in own)]
        rows.append([" ".join(first["name"].split()), f"{first['instances']:,}", *cells])
    return rows


def operating_rows(found: "Explanation") -> Rows:
    header = [f"at IoU {found.iou:g}", "best threshold", "precision", "recall", "F1"]
    figures = ("precision", "recall", "F1", "calibration_error")
    return [[*header, "calibration error"]] + [
        [
            row["side"],
            "-" if pd.isna(row["threshold"]) else f"{row['threshold']:.3g}",
            *(_number(row[name]) for name in figures),
        ]
        for row in found.operating_points.to_dict("records")
    ]


def _tables(found: "Explanation") -> list[Rows]:
    return [
        part_rows(found),
        breakdown_rows(found, found.scopes, "objects"),
        breakdown_rows(found, found.classes, "class"),
        operating_rows(found),
    ]


def to_markdown(found: "Explanation") -> str:
    said = [f"**{escape_markdown(found.sentence)}**", escape_markdown(" ".join(remarks(found)))]
    key = [escape_markdown(STAR_KEY)] if found.compares else []
    return "\n\n".join([*said, *map(markdown_table, _tables(found)), *key]) + "\n"


def to_latex(found: "Explanation") -> str:
    return "\n\n".join([f"% {found.sentence}", *map(latex_table, _tables(found))]) + "\n"
