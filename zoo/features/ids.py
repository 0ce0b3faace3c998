"""Reads ids exactly, so that one id finds one row however a log or a request spells it."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api import types

from zoo.columns import factorize, refuse
from zoo.features.base import MISSING, Column, Feature, Wire

# Stands for a value such as "guest" in a column of integers.
_NOT_AN_INTEGER = np.iinfo(np.int64).min + 1
_INTEGER = re.compile(r"(0|-?[1-9]\d{0,18})(\.0)?")


@dataclass(frozen=True)
class Identifier(Feature):
    """A column of names, which travel as int64 if the log held numbers and as strings otherwise."""

    def wire(self, cells: pd.Series) -> Wire:
        values = cells if cells.dtype == np.int64 or isinstance(cells.dtype, pd.StringDtype) else factorize(cells)[1]
        fits = types.is_numeric_dtype(values) and not (values.dtype == np.uint64 and values.max() >= 2**63)
        return Wire("int64" if fits else "string")

    def read(self, cells: pd.Series, wire: Wire) -> Column:
        """The values are distinct and sorted, so places do not depend on the rows' order."""
        codes, values = factorize(cells)
        if types.is_float_dtype(values):
            _require_whole(cells, codes, values.to_numpy())
            values = values.astype(np.int64)
        elif isinstance(values.dtype, pd.StringDtype):
            rounded = np.append(values.str.fullmatch(r"\d[.,]\d+E\+\d\d").to_numpy(bool), False)
            if rounded.any():
                refuse(cells, rounded[codes], "an id that a spreadsheet has rounded", "Export the column as text.")
        spelled = _as_integers(values) if wire.dtype == "int64" else as_strings(values)
        if (codes < 0).any():
            spelled = np.append(spelled, wire.missing(1))  # where code -1 points
        places, merged = pd.factorize(pd.Series(spelled), sort=True)
        return Column(merged.to_numpy(spelled.dtype), places.astype(np.int32)[codes])


def is_id(spelled: np.ndarray) -> np.ndarray:
    return spelled != MISSING["string"] if spelled.dtype == object else spelled > _NOT_AN_INTEGER


def as_strings(values: pd.Series) -> np.ndarray:
    """Each value on its own, since pandas would spell a datetime according to its neighbours."""
    if isinstance(values.dtype, pd.StringDtype):
        return values.to_numpy(object)
    return np.array([as_string(value) for value in values], object)


def as_string(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)  # 7, 7.0 and "7" are one id


def _require_whole(cells: pd.Series, codes: np.ndarray, values: np.ndarray) -> None:
    def rows(faulty: np.ndarray) -> np.ndarray:
        return np.append(faulty, False)[codes]

    remedy = f"State zoo.Numeric({cells.name!r}) if it is a quantity, or else convert it to strings."
    refuse(cells, rows(values != np.round(values)), "which is a fraction, not a category", remedy)
    exact = 2**24 if str(cells.dtype).lower() == "float32" else 2**53
    remedy = "Read the column as strings or as 'Int64', or with zoo.read_log."
    refuse(cells, rows(np.abs(values) >= exact), "a float too large to tell ids apart", remedy)


def _as_integers(values: pd.Series) -> np.ndarray:
    if values.dtype in (np.int64, bool):
        return values.to_numpy(np.int64)
    return np.array([_integer(text) for text in as_strings(values)], np.int64)


def _integer(text: str) -> int:
    if (match := _INTEGER.fullmatch(text)) and abs(int(match[1])) < 2**63:
        return int(match[1])
    return {"": MISSING["int64"], "false": 0, "true": 1}.get(text.lower(), _NOT_AN_INTEGER)  # type: ignore[return-value]
