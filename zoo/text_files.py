"""Reads delimited text and JSON Lines with DuckDB, every cell as text."""

import contextlib
import glob
import io
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

type Cells = tuple[list[str], list[pa.ChunkedArray]]

# Left to guess quotes and comments, the sniffer takes an apostrophe or a # for one, and rows vanish.
_CSV: dict[str, Any] = {"quotechar": '"', "escapechar": '"', "comment": "", "header": False, "hive_partitioning": False}


def read_text(file: Path, names: Sequence[str] | None, rows: int | None) -> Iterator[Cells]:
    """The columns' names and their cells, trimmed, with null for an empty one. `names` stand in for a header.

    With `rows`, the cells go through a file on disk, and come at most so many at a time.
    """
    with (
        tempfile.TemporaryDirectory() as scratch,
        duckdb.connect(config={"autoinstall_known_extensions": False}) as connection,
    ):
        if rows:  # DuckDB would otherwise cache the file, up to most of the machine's memory
            connection.execute("SET memory_limit = '512MB'")
            connection.execute("SET temp_directory = ?", [scratch])

        def fetch(relation: Any) -> Iterable[pa.Table]:
            if not rows:
                return [relation.to_arrow_table()]
            relation.write_parquet(str(spilled := Path(scratch, "cells.parquet")))
            return read_parquet(spilled, rows)

        if {".jsonl", ".ndjson", ".json"} & {suffix.lower() for suffix in file.suffixes[-2:]}:
            records = connection.read_json(_literal(file), maximum_depth=1, sample_size=-1, hive_partitioning=False)
            for table in fetch(records.select("COLUMNS(*) ->> '$'")):
                yield [name.strip() for name in records.columns], list(map(_trimmed, table.columns))
        else:
            for table in _read_delimited(connection, file, not names, fetch):
                names, cells = _below_header(file, list(map(_trimmed, table.columns)), names)
                yield names, cells


def read_parquet(file: Path, rows: int | None) -> Iterator[pa.Table]:
    with pq.ParquetFile(file, pre_buffer=not rows) as stored:
        if rows and stored.metadata.num_rows:
            yield from (pa.table(batch) for batch in stored.iter_batches(rows))
        else:
            yield stored.read()


def _below_header(file: Path, columns: list[pa.ChunkedArray], names: Sequence[str] | None) -> Cells:
    """Finds the header unless `names` are known, and drops the empty rows."""
    for column in columns:
        swallowed = pc.and_(pc.match_substring(column, "\t"), pc.match_substring(column, "\n"))
        if pc.any(swallowed).as_py():
            cell = column.filter(swallowed)[0].as_py()
            raise ValueError(
                f"In {file}, a quote opens at {cell[:40]!r} and takes in later rows. Quote that cell properly."
            )

    filled = np.sum([column.is_valid().to_numpy() for column in columns], axis=0)
    # A spreadsheet saves a title as a row with few cells filled, and an empty row as one with none.
    header = -1 if names else int(np.argmax(filled > max(1, filled.max(initial=0) / 2)))
    names = list(names or (column[header].as_py() or "" for column in columns))
    if len(names) != len(columns):
        raise ValueError(f"`columns` has {len(names)} names, but {file} has {len(columns)} columns. Name each one.")
    rows = (filled > 0) & (np.arange(len(columns[0])) > header)
    return names, [column.filter(rows) for column in columns]


def _read_delimited(
    connection: Any, file: Path, titled: bool, fetch: Callable[[Any], Iterable[pa.Table]]
) -> Iterable[pa.Table]:
    skip = {} if titled else {"skiprows": 0}  # without a header, a short first line is data
    with contextlib.suppress(duckdb.Error):
        cells = connection.read_csv(_literal(file), all_varchar=True, **skip, **_CSV)
        if len(cells.columns) > 1:
            return fetch(cells)
    # No separator fits every line. DuckDB's lenient modes would drop or pad rows, so it gets a copy without stray
    # line ends and lines of spaces, and the likeliest separator. It then names any line that is really at fault.
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "log.csv")
        with io.TextIOWrapper(pa.input_stream(file), "utf-8") as lines, copy.open("w", encoding="utf-8") as tidy:
            tidy.writelines(line if line.strip() else "\n" for line in lines)
        query = (
            """SELECT Delimiter, SkipRows, len(Columns) FROM sniff_csv(?, ignore_errors=true, quote='"', comment='')"""
        )
        ((delimiter, titles, count),) = connection.execute(query, [_literal(copy)]).fetchall()
        layout = {"delimiter": delimiter, "skiprows": titles, "columns": {f"c{i}": "VARCHAR" for i in range(count)}}
        return fetch(connection.read_csv(_literal(copy), auto_detect=False, **layout | skip, **_CSV))


def _literal(file: Path) -> str:
    return glob.escape(str(file.resolve()))


def _trimmed(text: pa.ChunkedArray) -> pa.ChunkedArray:
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(text, pa.array(["", r"\N"])), None, text)  # databases write NULL as \N
