"""Passes on a request's values that are already as the signature takes them.

The readers of `prepare` take any spelling, at a millisecond a column. These give the same result in microseconds, or
`None` to leave the column to them.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from zoo.features import Feature, Numeric, Tags, Wire
from zoo.features.base import MISSING
from zoo.features.ids import Identifier
from zoo.features.numeric import LARGEST
from zoo.labels import Label
from zoo.serving.request_table import Cells
from zoo.times import Clock

_TEXT = pa.string(), pa.large_string()
_EXPONENT = pc.MatchSubstringOptions("E+")  # of an id that a spreadsheet has rounded


def plain_values(reader: Feature | Label, wire: Wire, cells: Cells) -> np.ndarray | None:
    if isinstance(reader, Identifier) and not isinstance(reader, Tags):
        return _ids(_typed(cells), wire)
    if not isinstance(reader, Numeric | Label) or (numbers := _numbers(_typed(cells))) is None:
        return None
    if isinstance(reader, Numeric):
        sound = not (np.abs(numbers) > LARGEST).any()
    else:
        ruled = reader.at_least is not None or reader.values is not None
        sound = not ruled and bool(((numbers == 0) | (numbers == 1) | np.isnan(numbers)).all())
    return numbers.astype(np.float32) if sound else None


def plain_times(clock: Clock, cells: Cells) -> np.ndarray | None:
    values = _typed(cells)
    if values.null_count:
        return None
    if pa.types.is_signed_integer(values.type):
        return clock.read_plausible(values.to_numpy().astype(np.int64))
    if values.type == pa.float64():
        return clock.read_plausible(values.to_numpy())
    # Arrow would give all the datetimes of a list the first one's zone.
    if pa.types.is_timestamp(values.type) and (
        len(cells) == 1 or getattr(cells, "dtype", np.dtype(object)).kind == "M"
    ):
        placed = clock.zone is not None if values.type.tz else clock.zone in (None, "UTC")
        return values.to_numpy().astype("datetime64[ms]").view(np.int64) if placed else None
    return None


def _typed(cells: Cells) -> pa.Array:
    """The cells in their one type; nulls if they have none."""
    try:
        values = pa.array(cells, from_pandas=True)
    except pa.ArrowException, OverflowError, TypeError, ValueError:
        return pa.nulls(1)
    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    return values.dictionary_decode() if isinstance(values, pa.DictionaryArray) else values


def _ids(values: pa.Array, wire: Wire) -> np.ndarray | None:
    if wire.dtype == "int64":
        plain = pa.types.is_signed_integer(values.type)
        values = values.cast(pa.int64()) if plain and values.type != pa.int64() else values
    else:
        plain = values.type in _TEXT and not pc.match_substring(values, options=_EXPONENT).true_count
    if not plain:
        return None
    return (values.fill_null(MISSING[wire.dtype]) if values.null_count else values).to_numpy(zero_copy_only=False)


def _numbers(values: pa.Array) -> np.ndarray | None:
    if not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type) or pa.types.is_boolean(values.type)):
        return None
    return values.to_numpy(zero_copy_only=False).astype(np.float64)
