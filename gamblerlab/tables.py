"""Tables as named columns, and as CSV files."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from gamblerlab.files import write_bytes

if TYPE_CHECKING:
    import pandas as pd

# Plain columns spare the commands that need no more than that from importing pandas.
Table: TypeAlias = "Mapping[str, Any] | pd.DataFrame"

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_frame(table: Table) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(table)


def _cells(column: Any) -> list[Any]:
    """Leave NaN blank, and mark as text what a spreadsheet would run as a formula."""
    values = column.tolist() if hasattr(column, "tolist") else column
    odd = {
        value: f"'{value}" if value == value else None
        for value in set(values)
        if value != value or (isinstance(value, str) and value.startswith(_FORMULA_STARTS))
    }
    return [odd.get(value, value) for value in values] if odd else values


def write_csv(path: Path, table: Table) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_cells(list(table)))
    writer.writerows(zip(*(_cells(column) for _, column in table.items()), strict=True))
    write_bytes(path, text.getvalue().encode())
