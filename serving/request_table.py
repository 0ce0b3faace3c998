"""A request's user, history or candidates, in whichever form the caller holds them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from zoo.columns import find_header, has_header

type Rows = pd.DataFrame | Mapping[str, Any] | Sequence[Any] | np.ndarray | pd.Series
type Cells = pd.Series | Sequence[Any] | np.ndarray


class RequestTable:
    """Columns by name. Making a DataFrame of a dict would take longer than all the rest of a request's encoding.

    Args:
        part: The argument's name.
        rows: A DataFrame, a dict of equally long lists, a list of dicts, or a list of item ids.
        item: The name of the column of item ids.
    """

    def __init__(self, part: str, rows: Rows, item: str) -> None:
        if isinstance(rows, np.ndarray) and rows.dtype.names:
            rows = pd.DataFrame(rows)
        elif isinstance(rows, Mapping) and rows and all(isinstance(cells, Mapping) for cells in rows.values()):
            rows = pd.DataFrame(rows, dtype=object)  # as `DataFrame.to_dict()` gives them
        self.source, self._rows = f"`{part}`", rows
        self._index = rows.index if isinstance(rows, pd.DataFrame | pd.Series) else None
        if isinstance(rows, pd.DataFrame):
            self._headers, self._length = rows.columns.tolist(), len(rows)
        elif isinstance(rows, Mapping):
            self._headers, self._length = list(rows), self._common_length(rows)
        elif not _is_column(rows) or getattr(rows, "ndim", 1) > 1:
            raise ValueError(
                f"{self.source} must be a DataFrame, a dict of lists or a list of dicts, not {type(rows).__name__}."
            )
        elif all(issubclass(kind, Mapping) for kind in set(map(type, rows))):
            self._headers, self._length = list(set().union(*rows)), len(rows)
        else:
            self._rows, self._headers, self._length = {item: rows}, [item], len(rows)

    def __len__(self) -> int:
        return self._length

    def __contains__(self, name: str) -> bool:
        return has_header(self._headers, name)

    def __getitem__(self, name: str) -> Cells:
        header = name
        if self._headers.count(name) != 1:
            header = self._headers[find_header(self._headers, name, self.source, "Add it, with None if it is missing.")]
        if isinstance(self._rows, pd.DataFrame | Mapping):
            return self._rows[header]
        return [row.get(header) for row in self._rows]

    @property
    def index(self) -> pd.Index:
        return pd.RangeIndex(self._length) if self._index is None else self._index

    def _common_length(self, columns: Mapping[str, Any]) -> int:
        lengths = {name: len(cells) if _is_column(cells) else None for name, cells in columns.items()}
        if len(distinct := set(lengths.values())) > 1 or None in distinct:
            raise ValueError(f"{self.source} must hold equally long lists, but their lengths are {lengths}.")
        return max(filter(None, distinct), default=0)


def as_series(name: str, cells: Cells) -> pd.Series:
    """For the readers of `prepare`. A list stays objects, since floats would merge large ids beside a None."""
    if getattr(cells, "ndim", 0) == 1:
        return pd.Series(cells, name=name)
    values = cells.to_pylist() if isinstance(cells, pa.Array | pa.ChunkedArray) else list(cells)
    return pd.Series(values, dtype=object, name=name)


def _is_column(cells: Any) -> bool:
    return types.is_list_like(cells) and hasattr(cells, "__getitem__") and not isinstance(cells, Mapping)
