import csv

import numpy as np
import pandas as pd

from gamblerlab.tables import write_csv


def test_text_stays_text_and_numbers_stay_exact(tmp_path):
    names = ["=1+1", 'a,"b"', "two\nlines", "猫", "null", None]
    numbers = [0.1 + 0.2, -1e-9, np.nan, 1e22, 3, -0.5]
    write_csv(tmp_path / "a.csv", {"name": names, "x": np.array(numbers), "id": [2**70, *range(5)]})
    with (tmp_path / "a.csv").open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["name", "x", "id"]
    assert [row[0] for row in rows] == ["'=1+1", *names[1:5], ""]
    np.testing.assert_array_equal([float(row[1] or "nan") for row in rows], numbers)
    assert rows[0][2] == str(2**70)


def test_a_table_with_no_rows(tmp_path):
    write_csv(tmp_path / "a.csv", pd.DataFrame({"a": [], "b": []}))
    assert (tmp_path / "a.csv").read_text() == "a,b\n"
