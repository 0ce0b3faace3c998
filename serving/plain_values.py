"""Passes on a request's values that are already as the signature takes them.

The readers of `prepare` take any spelling, at a millisecond a column. These give the same result in microseconds, or
`None` to leave the column to them.
"""

import array

import numpy as np
import pandas as pd
import pyarrow as pa

from zoo.features import Feature, Numeric, Tags, Wire
from zoo.features.base import MISSING
from zoo.features.ids import Identifier
from zoo.features.numeric import LARGEST
from zoo.labels import Label
from zoo.serving.request_table import Cells
from zoo.times import Clock

_BYTES = {pa.string(): pa.binary(), pa.large_string(): pa.large_binary()}
_EXPONENT = b"E+"  # of an id that a spreadsheet may have rounded
_NO_TYPE = np.empty(0, object)


def plain_values(reader: Feature | Label, wire: Wire, cells: Cells) -> np.ndarray | None:
    """Text comes as bytes."""
    if isinstance(reader, Identifier) and not isinstance(reader, Tags):
        return _texts(cells) if wire.dtype == "string" else _integers(cells)
    if not isinstance(reader, Numeric | Label) or (numbers := _numbers(cells)).dtype.kind not in "iufb":
        return None
    if isinstance(reader, Numeric):
        sound = numbers.dtype.kind != "f" or not (np.abs(numbers, dtype=np.float64) > LARGEST).any()
    elif reader.at_least is None and reader.values is None:
        odd = numbers[numbers != numbers.astype(bool)]  # neither 0 nor 1
        sound = not len(odd) or bool(np.isnan(odd).all())
    else:
        return None
    return numbers.astype(np.float32) if sound else None


def plain_times(clock: Clock, cells: Cells) -> np.ndarray | None:
    numbers = _numbers(cells)
    # Not for a longer list, all of whose datetimes Arrow would give the first one's zone.
    if numbers.dtype.kind == "M" and (len(cells) == 1 or getattr(cells, "dtype", _NO_TYPE.dtype).kind == "M"):
        values = _typed(cells)
        if pa.types.is_timestamp(values.type) and not values.null_count:
            placed = clock.zone is not None if values.type.tz else clock.zone in (None, "UTC")
            return numbers.astype("datetime64[ms]").view(np.int64) if placed else None
    if numbers.dtype.kind == "i":
        return clock.read_plausible(numbers.astype(np.int64, copy=False))
    return clock.read_plausible(numbers) if numbers.dtype == np.float64 else None


def _integers(cells: Cells) -> np.ndarray | None:
    if (held := _held(cells)) is not None:
        return held.astype(np.int64, copy=False) if held.dtype.kind == "i" else None
    values = _typed(cells)
    if not pa.types.is_signed_integer(values.type):
        return None
    if values.null_count or values.type != pa.int64():
        values = values.cast(pa.int64()).fill_null(MISSING["int64"])
    return values.to_numpy()


def _texts(cells: Cells) -> np.ndarray | None:
    if type(cells) is list and len(cells) == 1 and type(cells[0]) is str:  # for which Arrow is slow
        texts = np.array([cells[0].encode()], object)
    elif (values := _typed(cells)).type in _BYTES:
        values = values.fill_null("") if values.null_count else values
        texts = values.view(_BYTES[values.type]).to_numpy(zero_copy_only=False)
    else:
        return None
    return None if _EXPONENT in b"".join(texts.tolist()) else texts


def _numbers(cells: Cells) -> np.ndarray:
    """With NaN for a missing one. Anything else gives an array of another kind."""
    if (held := _held(cells)) is not None:
        return held
    values = _typed(cells)
    return values.to_numpy(zero_copy_only=False) if pa.types.is_primitive(values.type) else _NO_TYPE


def _held(cells: Cells) -> np.ndarray | None:
    """The cells, if NumPy holds them in a type of its own, or they are a list of integers."""
    if type(cells) is list:
        try:
            return np.frombuffer(array.array("q", cells), np.int64)
        except TypeError, OverflowError:
            return None
    values = cells.values if isinstance(cells, pd.Series) and isinstance(cells.dtype, np.dtype) else cells
    return values if type(values) is np.ndarray and values.dtype != object and values.ndim == 1 else None


def _typed(cells: Cells) -> pa.Array:
    """The cells in their one type; a null if they have none."""
    try:
        values = pa.array(
            cells.array if isinstance(cells, pd.Series) and isinstance(cells.dtype, pd.StringDtype) else cells,
            from_pandas=True,
        )
    except pa.ArrowException, OverflowError, TypeError, ValueError:
        return pa.nulls(1)
    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    return values.dictionary_decode() if isinstance(values, pa.DictionaryArray) else values
