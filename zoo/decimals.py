"""Reads numbers, with a decimal point or a decimal comma."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from pandas.api import types

from zoo.columns import factorize, refuse

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none")
_WITH_SPACES = r"[+-]?\d{1,3}( \d{3})+([.,]\d*)?"
_WITH_POINT = r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"
_WITH_COMMA = r"[+-]?([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d+)?(e[+-]?\d+)?"


def read_numbers(
    column: pd.Series, words: Mapping[str, int] | None = None, remedy: str = "Correct it, or leave it empty."
) -> np.ndarray:
    """The column as float64, with NaN where it is empty. `words` are lower-case spellings of numbers."""
    if types.is_numeric_dtype(column):
        return column.to_numpy(np.float64, na_value=np.nan)
    codes, distinct = factorize(column)
    text = distinct.astype(str).str.normalize("NFKC").str.strip().str.lower()
    text = text.mask(text.str.fullmatch(_WITH_SPACES), text.str.replace(" ", ""))
    empty, named = text.isin(_MISSING), text.map(words or {}).astype(float)

    def reading(spelled: pd.Series) -> pd.Series:
        return pd.to_numeric(spelled, errors="coerce").astype(float).fillna(named)

    def rows(values: pd.Series, if_empty: float) -> np.ndarray:
        return np.append(values.to_numpy(), if_empty)[codes]

    numbers = reading(text)
    grouped, small = text.str.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}"), text.str.fullmatch(r"-?\d{1,3}")
    if small.any() and (grouped | small | empty).all():  # a writer of decimals would not pad only some of them
        problem = "in which the point may mark thousands or decimals"
        refuse(column, rows(grouped & text.str.endswith("0"), False), problem, "Save numbers as 1234.5.")
    if text.str.contains(",", regex=False).any():
        point = reading(text.mask(text.str.fullmatch(_WITH_POINT), text.str.replace(",", "")))
        comma = reading(text.where(text.str.fullmatch(_WITH_COMMA)).str.replace(".", "").str.replace(",", "."))
        if (point.notna() | empty).all() and (comma.notna() | empty).all():
            problem = "in which the comma may mark thousands or decimals"
            refuse(column, rows(~empty & (point != comma), False), problem, "Save numbers as 1234.5.")
        numbers = max(point, comma, key=pd.Series.count)
    refuse(column, rows(numbers.isna() & ~empty, False), "which is not a number", remedy)
    return rows(numbers, np.nan)


def one_of_each_form(text: pd.Series) -> pd.Series:
    """A few cells that settle what the points and commas of a column mean, as all of it would."""
    return text[~text.str.replace(r"[1-9]|\B0\B", "1", regex=True).duplicated()]
