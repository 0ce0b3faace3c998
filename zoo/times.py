"""Reads times, however the log writes them, as int64 Unix milliseconds."""

import datetime
import re
import time
import warnings
import zoneinfo
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.tseries.api import guess_datetime_format

from zoo.columns import refuse
from zoo.configs import Storable

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# 1980 to 2200, in seconds. The span is under 1,000-fold, so at most one unit fits a number.
_PLAUSIBLE = 315_532_800, 7_258_118_400
_MAX_SECONDS = 10**11
_ZONE_SUFFIX = r":\d\d(?:[.,]\d+)?\s*(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"


@dataclass(frozen=True)
class Clock(Storable):
    """How one log's times are read, in training and in serving.

    Attributes:
        unit: The stated unit of numbers. If `None`, it is the one that gives plausible dates.
        zone: The zone of times that carry none. If `None`, the log is on a wall clock in an unknown zone.
        spelling: How the log spelled its dates, if they were text. It tells day from month in a request.
    """

    unit: str | None
    zone: str | None
    spelling: str | None = field(default=None, compare=False)

    @classmethod
    def learn(cls, column: pd.Series, unit: str | None, zone: str | None) -> Clock:
        """The clock of a log, given its time column and what the schema states."""
        times, spelling = _parse(column, None)
        if types.is_numeric_dtype(times):
            # 2022042513 is also a plausible number of seconds, in 2034.
            hours = pd.to_datetime(times.iloc[:1000].astype(str), format="%Y%m%d%H", errors="coerce")
            if unit is None and hours.dt.year.between(1980, 2200).all():
                _refuse_number(times, np.ones(len(times), bool))
            return cls(unit, zone or "UTC")
        if (own := times.dt.tz) is not None and not zone:
            zone = str(own) if isinstance(own, zoneinfo.ZoneInfo | datetime.timezone) else "UTC"
        return cls(unit, zone, spelling)

    def read(self, column: pd.Series) -> np.ndarray:
        """The column as Unix milliseconds, floored."""
        if column.empty:
            return np.zeros(0, np.int64)
        times, _ = _parse(column, self.spelling)
        return self._from_numbers(times) if types.is_numeric_dtype(times) else self._from_datetimes(times)

    def read_plausible(self, numbers: np.ndarray) -> np.ndarray | None:
        """What `read` gives for int64 or float64 numbers that are all plausible dates, and otherwise `None`."""
        low, high = float(numbers.min()), float(numbers.max())
        for unit in [self.unit] if self.unit else _PER_SECOND:
            if _plausible(low, unit) and _plausible(high, unit):
                return _to_milliseconds(numbers, _PER_SECOND[unit])
        return None

    def now(self) -> int:
        """The present moment, in Unix milliseconds."""
        if self.zone is None:
            raise ValueError(
                "`time` is required, because the log's times had no zone and 'now' cannot be placed among them. "
                "Pass time= on the log's own clock, or train with Schema(time_zone=...)."
            )
        return time.time_ns() // 10**6

    def show(self, milliseconds: int) -> str:
        """A moment as the user would write it."""
        return pd.Timestamp(milliseconds, unit="ms", tz=self.zone).isoformat(" ", "seconds")

    def _from_numbers(self, column: pd.Series) -> np.ndarray:
        numbers = column.to_numpy(np.float64)
        per_second = _PER_SECOND[self.unit or _infer_unit(column, numbers)]
        too_far = ~(np.abs(numbers) < _MAX_SECONDS * per_second)
        refuse(column, too_far, f"which is no date in time_unit={self.unit!r}", "Correct the value or the unit.")
        return _to_milliseconds(column.to_numpy(np.int64) if types.is_integer_dtype(column) else numbers, per_second)

    def _from_datetimes(self, column: pd.Series) -> np.ndarray:
        if column.dt.tz is None:
            placed = column.dt.tz_localize(self.zone or "UTC", ambiguous="NaT", nonexistent="NaT")
            problem = f"which clocks in {self.zone} skip or show twice"
            refuse(column, placed.isna(), problem, "Give times with their UTC offset, or as Unix time.")
        else:
            placed = column
            problem = "which has a zone, while the model's log had none"
            refuse(column, [self.zone is None], problem, "Drop the zone, or train with Schema(time_zone=...).")
        return placed.dt.tz_convert(None).dt.floor("ms").to_numpy("datetime64[ms]").view(np.int64)


def _to_milliseconds(numbers: np.ndarray, per_second: int) -> np.ndarray:
    if numbers.dtype == np.int64:
        return numbers * 1000 if per_second == 1 else numbers // (per_second // 1000)
    # Through whole microseconds: 0.123 as a float can lie just below 123 milliseconds.
    return np.round(numbers * (10**6 / per_second)).astype(np.int64) // 1000


def _plausible(numbers: Any, unit: str) -> Any:
    return (numbers >= _PLAUSIBLE[0] * _PER_SECOND[unit]) & (numbers < _PLAUSIBLE[1] * _PER_SECOND[unit])


def _infer_unit(column: pd.Series, numbers: np.ndarray) -> str:
    sample = numbers[:: max(1, len(numbers) // 1000)]
    unit = max(_PER_SECOND, key=lambda unit: _plausible(sample, unit).sum())
    _refuse_number(column, ~_plausible(numbers, unit))
    return unit


def _refuse_number(column: pd.Series, faulty: np.ndarray) -> None:
    remedy = (
        "If it is a count of seconds or a finer unit, state Schema(time_unit=...). "
        "If it spells a date, convert it with pd.to_datetime(..., format='%Y%m%d')."
    )
    refuse(column, faulty, "which does not look like a Unix time between 1980 and 2200", remedy)


def _parse(column: pd.Series, spelling: str | None) -> tuple[pd.Series, str | None]:
    """Numbers or datetimes, with nothing missing, and the spelling of any dates."""
    refuse(column, column.isna(), "and every row needs a time", "Fill it in, or drop those rows.")
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(column.cat.categories.dtype)
    if isinstance(column.dtype, pd.ArrowDtype):
        column = pd.Series(column.tolist(), column.index, name=column.name)
    column = column.infer_objects()
    if str(column.dtype).lower() == "float32":
        refuse(column, column.abs() > 2**24, "and float32 is too coarse for it", "Read the times as integers.")
    if types.is_datetime64_any_dtype(column) or (types.is_numeric_dtype(column) and not types.is_bool_dtype(column)):
        return column, None
    text = column.astype(str).str.strip()
    if text.iloc[:1000].str.fullmatch(r"-?\d+([.,]\d*)?").mean() > 0.5:
        times = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
    else:
        times, spelling = _parse_dates(text, spelling)
    remedy = "Write every time the same way: ISO 8601 (2024-03-25 14:05:00) or Unix time."
    refuse(column, times.isna(), "which cannot be read as a time", remedy)
    return times, spelling


def _parse_dates(text: pd.Series, known: str | None) -> tuple[pd.Series, str]:
    """Datetimes, in the one spelling that fits the whole column. What does not fit becomes NaT."""
    zoned = text.str.contains(_ZONE_SUFFIX)
    refuse(text, zoned != zoned.iloc[0], "and only some times have a zone", "Give all of them a zone, or none.")
    text = text.str.replace(r"\s*UTC$", "Z", regex=True).str.replace(r"(:\d\d),(\d+)", r"\1.\2", regex=True)
    for spelling in filter(None, (known, "ISO8601")):
        fits_first = _to_datetime(text.iloc[:1], spelling).notna().all()  # a misfit is slow to find in every row
        if fits_first and (times := _to_datetime(text, spelling)).notna().all():
            return times, spelling
    spellings = {"ISO8601"}.union(*map(_guess_spellings, text.iloc[:: max(1, len(text) // 8)]))
    readings = {spelling: _to_datetime(text, spelling) for spelling in sorted(spellings)}
    best = max(readings, key=lambda spelling: readings[spelling].count())
    for other in readings.values():
        if other.notna().all():
            remedy = "Convert the column with pd.to_datetime(..., dayfirst=True or False), or write ISO 8601."
            refuse(
                text, other != readings[best], "in which day and month (or a short year) cannot be told apart", remedy
            )
    return readings[best], best


def _guess_spellings(sample: str) -> set[str]:
    """pandas guesses only for mornings and for years of four digits, so it is shown such a time."""
    sample = re.sub(r"\d\d?((:\d\d)+ ?)[AP]M", r"10\1AM", sample)
    sample, short_year = re.subn(r"^(\d\d?([./-])\w+\2)(\d\d)\b", r"\g<1>20\3", sample)
    with warnings.catch_warnings(action="ignore"):  # it warns where `dayfirst` cannot hold
        guesses = {guess_datetime_format(sample, dayfirst=first) for first in (False, not sample[:4].isdigit())}
    spellings = {guess for guess in guesses if guess}
    if not short_year:
        return spellings
    year_first = {re.sub(r"%[dm]([/-])%[dm]\1%Y", r"%Y\1%m\1%d", spelling) for spelling in spellings}
    return {spelling.replace("%Y", "%y") for spelling in spellings | year_first}


def _to_datetime(text: pd.Series, spelling: str) -> pd.Series:
    try:
        return pd.to_datetime(text, format=spelling, errors="coerce")
    except ValueError:  # several offsets, as across a change to summer time
        return pd.to_datetime(text, format=spelling, errors="coerce", utc=True)
