"""Tables as named columns, and as CSV files.

The writer is our own: on a table of anchors pandas' takes 3.7 times as long, and importing pandas
would double the time of the dataset builders on a small file.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec

from gamblerlab.files import write_bytes

if TYPE_CHECKING:
    import pandas as pd

# Plain columns spare the commands that need no more than that from importing pandas.
Table: TypeAlias = "Mapping[str, Any] | pd.DataFrame"

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_frame(table: Table) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(table)


def _text(value: Any) -> bytes:
    """One cell. What a spreadsheet would run as a formula is marked as text."""
    text = "" if value is None or value != value else str(value)
    if isinstance(value, str) and text.startswith(_FORMULA_STARTS):
        text = f"'{text}"
    quoted = '"' + text.replace('"', '""') + '"'
    return (quoted if re.search('[",\r\n]', text) else text).encode()


def _cells(column: Any) -> list[bytes]:
    """Numbers go through the JSON encoder, which spells them far faster than `csv` does."""
    values = column.tolist() if hasattr(column, "tolist") else column
    if values and set(map(type, values)) <= {int, float}:
        return msgspec.json.encode(values)[1:-1].replace(b"null", b"").split(b",")
    spelt = {value: _text(value) for value in set(values)}
    return [spelt[value] for value in values]


def csv_lines(table: Table) -> list[bytes]:
    """The header, and then each row."""
    rows = zip(*(_cells(column) for _, column in table.items()), strict=True)
    return [b",".join(map(_text, table)), *map(b",".join, rows)]


def write_csv(path: Path, table: Table) -> None:
    write_bytes(path, b"\n".join([*csv_lines(table), b""]))
