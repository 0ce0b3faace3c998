"""Splits a log into its training, validation and test periods."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from zoo.columns import find_column, refuse
from zoo.times import Clock

PERIODS = ("train", "valid", "test")
type Split = str | Sequence[Any]


class Starts(NamedTuple):
    """When the later periods begin, in Unix milliseconds."""

    valid: int
    test: int


def assign_periods(
    log: pd.DataFrame, split: Split, clock: Clock, users: np.ndarray, moments: np.ndarray, requests: np.ndarray | None
) -> np.ndarray:
    """Each row's period, as a place in `PERIODS`. `moments` are the times of the rows' requests."""
    if isinstance(split, str):
        return _by_column(find_column(log, split), users, moments, requests)
    if not isinstance(split, Starts):
        split = period_starts(split, clock, len(moments), lambda ranks: np.partition(moments, ranks)[ranks])
    return np.searchsorted(split, moments, side="right")


def period_starts(split: Split, clock: Clock, rows: int, moments_at: Callable[[np.ndarray], np.ndarray]) -> Starts:
    """`moments_at` gives the moments with these 0-based ranks among the `rows`. Only a split by shares calls it."""
    parts: list[Any] = list(split) if isinstance(split, Sequence | np.ndarray | pd.Index) else []
    if len(parts) == 2 and not any(isinstance(part, float) and part < 1 for part in parts):
        starts = Starts(*(clock.read(pd.Series([part], name="split"))[0] for part in parts))
        if starts.valid <= starts.test:
            return starts
    elif (
        len(parts) == 3
        and all(isinstance(p, numbers.Real) and float(p) >= 0 for p in parts)
        and np.isclose(sum(parts), 1)
    ):
        # A period ends with a whole moment, so that tied rows stay together.
        sizes = np.round(np.cumsum(parts[:2]) * rows).astype(int)
        return Starts(*moments_at(np.maximum(sizes - 1, 0)) + (sizes > 0))
    raise ValueError(
        "`split` must be three shares that sum to 1, the two times at which validation and test begin (in that "
        f"order), or the name of a column. Received: split={split!r}"
    )


def describe_empty(period: str, split: Split, time: str, clock: Clock, moments: np.ndarray) -> str:
    """Why a period has no rows, and what to do about it."""
    if isinstance(split, str):
        return f"The {period} period is empty: no row of column {split!r} says {period!r}. Mark some rows so."
    span = f"{clock.show(moments.min())} to {clock.show(moments.max())}"
    return (
        f"The {period} period is empty: column {time!r} has {len(np.unique(moments)):,} distinct times, from {span}, "
        f"and split={split!r}. Choose a split that leaves rows in each period, or use a longer log."
    )


def _by_column(column: pd.Series, users: np.ndarray, moments: np.ndarray, requests: np.ndarray | None) -> np.ndarray:
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    periods = pd.Index(PERIODS).get_indexer([str(value).strip().lower() for value in distinct])[codes]
    refuse(column, periods < 0, "which is not a period", "Use 'train', 'valid' or 'test' in every row.")
    if requests is not None:
        earliest = pd.Series(periods).groupby(requests).transform("min")
        remedy = "Give all rows of a request the same period."
        refuse(column, periods != earliest, "while other rows of its request are in an earlier period", remedy)
    # For each user and period, when the user first appears in a later period.
    first = np.full((users.max() + 1, len(PERIODS) + 1), np.iinfo(np.int64).max)
    np.minimum.at(first, (users, periods), moments)
    overtaken = np.minimum.accumulate(first[:, ::-1], axis=1)[:, ::-1][users, periods + 1]
    problem = "but the same user has an earlier row in a later period, whose label would leak into this row's history"
    refuse(column, moments > overtaken, problem, "Split by time instead, overall or within each user.")
    return periods
