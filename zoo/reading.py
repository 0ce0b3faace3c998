"""Reads a log from files, losing nothing that an id might need."""

import bz2
import contextlib
import glob
import lzma
import os
import shutil
import tempfile
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zoo.text_files import read_parquet, read_text

PIECE_ROWS = 250_000
PREPARED = "prepared.json"  # marks a folder from `zoo prepare`
_INTEGER = r"^(0|-?[1-9]\d*)$"
_DECIMAL = r"^-?((0|[1-9]\d{0,14})(\.\d+)?|\d(\.\d+)?(e[+-]|E-)\d+)$"  # E+ is a spreadsheet's rounded id
_MAYBE_THOUSANDS = r"^(0|-?[1-9]\d{0,2}(\.\d{3})*)$"
_WHOLE_WITH_COMMA = r"^(0|-?[1-9]\d{0,14}),0$"
_OPENERS: dict[str, Any] = {".bz2": bz2.open, ".xz": lzma.open}  # DuckDB unpacks .gz and .zst itself
_FAULTS = (duckdb.Error, pa.ArrowException, zipfile.BadZipFile, lzma.LZMAError, EOFError, OSError, UnicodeError)


def read_log(path: str | os.PathLike[str], columns: Sequence[str] | None = None) -> pd.DataFrame:
    """Reads a log or a table: CSV, TSV, JSON Lines or Parquet, plain or compressed.

    A column of a text file becomes numbers only where that loses nothing, so `007`, `NA` and 64-bit ids survive.
    Only an empty cell is missing. Times, labels and features are converted later, by `prepare`.

    Args:
        path: A file, a folder or a glob. Several files are read in the order of their names and must have the
            same columns. A folder named `column=value` adds that column.
        columns: The columns' names, for text files without a header.
    """
    return to_pandas(narrow_text(join_pieces(read_pieces(path, columns))))


def read_pieces(
    path: str | os.PathLike[str], columns: Sequence[str] | None = None, rows: int | None = None
) -> Iterator[pa.Table]:
    """What `read_log` reads, a file or at most so many `rows` at a time. Text is left as text."""
    if is_prepared(path):
        raise ValueError(
            f"{str(path)!r} is prepared data, and this needs raw values. Give the log that it was made from."
        )
    parts = _read_all(Path(path).expanduser(), columns, rows)
    first_file, table = next(parts)
    spelling = {name.casefold(): name for name in table.column_names}
    yield table
    for file, table in parts:
        if {name.casefold() for name in table.column_names} != set(spelling):
            raise ValueError(
                f"{file.name} has the columns {table.column_names}, but {first_file.name} has {[*spelling.values()]}. "
                "Name the log's own files, with a glob if there are several."
            )
        yield table.rename_columns([spelling[name.casefold()] for name in table.column_names])


def is_prepared(path: str | os.PathLike[str]) -> bool:
    return (Path(path).expanduser() / PREPARED).is_file()


def join_pieces(pieces: Iterable[pa.Table]) -> pa.Table:
    tables = list(pieces)
    try:
        return pa.concat_tables(tables, promote_options="permissive") if len(tables) > 1 else tables[0]
    except pa.ArrowException as error:
        raise ValueError(f"The log's files disagree: {error}. Save them with the same types.") from error


def _read_all(path: Path, columns: Sequence[str] | None, rows: int | None) -> Iterator[tuple[Path, pa.Table]]:
    matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    files = []
    for match in matches:
        inside = sorted(match.rglob("*")) if match.is_dir() else []
        # Such as _SUCCESS and .crc files, which writers leave beside the data.
        files += [file for file in inside if not any(part[0] in "._" for part in file.relative_to(match).parts)] or [
            match
        ]
    files = [file for file in files if file.is_file() and file.stat().st_size]
    if not files:
        raise ValueError(f"There is no file with data at {str(path)!r}. Check the path.")
    for file in files:
        try:
            for name, table in _read_file(file, columns, rows):
                for column, _, value in (folder.partition("=") for folder in file.parent.parts if "=" in folder):
                    if file != path and column not in table.column_names:
                        table = table.append_column(_text_field(column), pa.repeat(value, len(table)))
                yield name, table
        except _FAULTS as error:
            cause = str(error).split("\n\n")[0].split("Possible")[0].strip()
            raise ValueError(
                f"Cannot read {str(file)!r}: {cause}\nMend it, or save it again as UTF-8 or Parquet."
            ) from error


def _read_file(file: Path, columns: Sequence[str] | None, rows: int | None) -> Iterator[tuple[Path, pa.Table]]:
    suffix = file.suffix.lower()
    if suffix in (".zip", *_OPENERS):
        with tempfile.TemporaryDirectory() as scratch:
            if suffix == ".zip":
                shutil.unpack_archive(file, scratch, "zip")
            else:
                with _OPENERS[suffix](file) as packed, Path(scratch, file.stem).open("wb") as plain:
                    shutil.copyfileobj(packed, plain)
            yield from _read_all(Path(scratch), columns, rows)
    elif {".parquet", ".pq"} & {each.lower() for each in file.suffixes[-2:]}:  # as in log.parquet.gzip
        yield from ((file, table) for table in read_parquet(file, rows))
    else:
        for names, cells in read_text(file, columns, rows):
            yield file, pa.table(cells, schema=pa.schema(map(_text_field, names)))


def _text_field(name: str) -> pa.Field:
    """Marks a column whose type the file did not state."""
    return pa.field(name, pa.string(), metadata={"untyped": ""})


def narrow_text(table: pa.Table, keep_text: Collection[str] = ()) -> pa.Table:
    """Turns the columns whose type the file did not state into numbers, where that loses nothing."""
    untyped = [
        place
        for place, field in enumerate(table.schema)
        if b"untyped" in (field.metadata or {}) and field.name not in keep_text
    ]
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        for place, column in zip(untyped, pool.map(_narrow, map(table.column, untyped)), strict=True):
            table = table.set_column(place, table.field(place).name, column)
    return table


def to_pandas(table: pa.Table) -> pd.DataFrame:
    log = table.to_pandas()
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_integer(column.type) and column.null_count and name in log:
            # pandas would fill the gaps with NaN, and floats merge large ids.
            dtype = "UInt64" if pa.types.is_unsigned_integer(column.type) else "Int64"
            log[name] = pd.array(pd.arrays.ArrowExtensionArray(column), dtype)
    return log


def _narrow(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column as numbers, if different texts stay different; otherwise as it is."""

    def all_match(pattern: str) -> bool:
        # The head settles most columns of text without a pass over the rest.
        return all(pc.all(pc.match_substring_regex(part, pattern), min_count=0).as_py() for part in (text[:100], text))

    if all_match(_INTEGER):
        with contextlib.suppress(pa.ArrowInvalid):  # past 64 bits
            return text.cast(pa.int64())
    elif all_match("(?i)^(true|false)$"):
        return text.cast(pa.bool_())
    elif (all_match(_DECIMAL) and not all_match(_MAYBE_THOUSANDS)) or all_match(_WHOLE_WITH_COMMA):
        numbers = pc.replace_substring(text, ",", ".").cast(pa.float64())
        distinct = pc.count_distinct(numbers)
        if distinct == pc.count(numbers) or distinct == pc.count_distinct(
            pc.replace_substring_regex(pc.unique(text), r"\.0$", "")
        ):
            return numbers
    return text
