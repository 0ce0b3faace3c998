"""Reads a log from a file, losing nothing that an id might need."""

from __future__ import annotations

import contextlib
import glob
import os
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

_INTEGER = r"^(0|-?[1-9]\d*)$"
_DECIMAL = r"^-?((0|[1-9]\d{0,14})(\.\d+)?|\d(\.\d+)?[eE][+-]\d+)$"


def read_log(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Reads a Parquet file, or a CSV file with a header.

    A CSV column becomes numbers only where that loses nothing, so `007`, `NA` and 64-bit ids survive.
    Only an empty cell is missing. Times and labels are converted later, by `prepare`.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise ValueError(f"There is no file at {str(path)!r}. Check the path.")
    if not path.stat().st_size:
        raise ValueError(f"{str(path)!r} is empty. Check the step that wrote it.")
    try:
        table = pq.read_table(path) if path.suffix.lower() in (".parquet", ".pq") else _read_text(path)
    except (duckdb.Error, pa.ArrowException) as error:
        cause = str(error).split("\n\n")[0]
        raise ValueError(f"Cannot read {str(path)!r}: {cause}\nSave it as UTF-8 CSV or as .parquet.") from error
    log = table.to_pandas()
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_integer(column.type) and column.null_count and name in log:
            # pandas would fill the gaps with NaN, and floats merge large ids.
            log[name] = pd.array(pd.arrays.ArrowExtensionArray(column), str(column.type).title().replace("Ui", "UI"))
    return log


def _read_text(path: Path) -> pa.Table:
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        cells = connection.read_csv(glob.escape(str(path.resolve())), header=False, all_varchar=True).to_arrow_table()
    columns = [pc.utf8_trim_whitespace(column) for column in cells.columns]
    filled = sum(pc.not_equal(column, "").fill_null(False).to_numpy().astype(np.int32) for column in columns)
    # A spreadsheet saves a title as a row with one cell filled, and an empty row as one with none.
    header = int(np.argmax(filled > 1))
    rows = (filled > 0) & (np.arange(len(cells)) > header)
    names = [column[header].as_py() or "" for column in columns]
    return pa.table([_narrow(column.filter(rows)) for column in columns], names)


def _narrow(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column as numbers, if different texts stay different; otherwise as it is."""

    def all_match(pattern: str) -> bool:
        # The head settles most columns of text without a pass over the rest.
        return all(pc.all(pc.match_substring_regex(part, pattern), min_count=0).as_py() for part in (text[:100], text))

    if all_match(_INTEGER):
        with contextlib.suppress(pa.ArrowInvalid):  # past 64 bits
            return text.cast(pa.int64())
    elif all_match(_DECIMAL):
        numbers = text.cast(pa.float64())
        if pc.count_distinct(numbers) == pc.count_distinct(text):
            return numbers
    return text
