"""Finds a table's columns, and words the errors about their values."""

import difflib
from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd

NO_ROWS = "The log has no rows. Check the file or the filter that it came from."


def find_column(
    table: pd.DataFrame, name: str, source: str = "the log", remedy: str = "Add it, or correct the name in the schema."
) -> pd.Series:
    """The column called `name`, or else the one that differs from it only in case or outer spaces."""
    return table.iloc[:, find_header(table.columns, name, source, remedy)].rename(name)


def find_header(given: Iterable[Any], name: str, source: str, remedy: str) -> int:
    """The place of the column that `find_column` would take."""
    headers = [str(header) for header in given]
    places = [i for i, header in enumerate(headers) if header == name]
    places = places or [i for i, header in enumerate(headers) if _folded(header) == _folded(name)]
    if len(places) == 1:
        return places[0]
    if places:
        raise ValueError(f"Column {name!r} appears {len(places)} times in {source}. Rename or drop the extra ones.")
    close = difflib.get_close_matches(name, headers, n=1)
    remedy = f"Did you mean {close[0]!r}?" if close else remedy
    raise ValueError(f"Column {name!r} is not in {source}, which has {headers[:50]}. {remedy}")


def require_log(log: pd.DataFrame) -> None:
    if not isinstance(log, pd.DataFrame):
        raise ValueError(f"`log` must be a pandas DataFrame, not {type(log).__name__}. Read a file with zoo.read_log.")
    require_rows(log)


def require_rows(log: pd.DataFrame) -> None:
    if log.empty:
        raise ValueError(NO_ROWS)


def has_column(table: pd.DataFrame, name: str) -> bool:
    return has_header(table.columns, name)


def has_header(headers: Iterable[Any], name: str) -> bool:
    return any(_folded(str(header)) == _folded(name) for header in headers)


def refuse(column: pd.Series, faulty: npt.ArrayLike, problem: str, remedy: str) -> None:
    """Raises a `ValueError` that shows the first value of `column` where `faulty` is true, if there is one."""
    places = np.flatnonzero(faulty)
    if not len(places):
        return
    first = column.iloc[places[:1]]
    row, value = first.index.tolist()[0], first.tolist()[0]
    shown = "an empty cell" if first.isna().all() else repr(value)[:80]
    others = f" (and {len(places) - 1:,} more)" if len(places) > 1 else ""
    raise ValueError(f"Column {column.name!r} has {shown} in row {row!r}{others}, {problem}. {remedy}")


def _folded(header: str) -> str:
    return header.strip().casefold()


def factorize(column: pd.Series, remedy: str = "") -> tuple[np.ndarray, pd.Series]:
    """Each row's code, -1 if it is empty, and the distinct values in a plain dtype."""
    try:
        codes, distinct = pd.factorize(column)
    except TypeError, NotImplementedError:
        name = repr(column.name)
        remedy = remedy or f"State zoo.Tags({name}) or zoo.Vector({name}), or keep one value in each cell."
        refuse(column, column.map(pd.api.types.is_list_like), "which is several values", remedy)
        raise
    values = pd.Series(distinct)
    plain = values.dtype == np.int64 or isinstance(values.dtype, pd.StringDtype)
    return codes, values if plain else values.astype(object).infer_objects()


def factorize_lists(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """The same for cells that may be lists. Lists are one value if they are one object, as they are after a merge."""
    try:
        codes, distinct = pd.factorize(column)
        return codes, distinct.tolist()
    except TypeError, NotImplementedError:
        cells = column.to_numpy(object)
        present = np.flatnonzero(column.notna())
        _, first, inverse = np.unique([id(cell) for cell in cells[present]], return_index=True, return_inverse=True)
        codes = np.full(len(cells), -1)
        codes[present] = inverse
        return codes, list(cells[present[first]])
