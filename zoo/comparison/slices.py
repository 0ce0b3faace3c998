"""Divides the test period into the parts that a report shows apart."""

import itertools
from collections.abc import Iterable

import numpy as np
import pandas as pd

from zoo.columns import factorize
from zoo.data import Data

_MOST_VALUES = 12
_RANGES = 5
_LENGTHS = 0, 1, 5, 20, 50, 100, 200, 500, 1000


def slice_test_period(data: Data, columns: Iterable[str]) -> dict[str, pd.Categorical]:
    """For each slice, the value of each of the test period's examples."""
    test = data.test
    slices = {
        "history length": _by_length(test.history_lengths),
        "new or known user": _by_novelty(test.known("user")),
        "new or known item": _by_novelty(test.known("item")),
    }
    categories = {name for group in data.spec.encodings.values() for name, encoding in group.items() if encoding.rows}
    return slices | {name: _by_value(data.test_column(name), name in categories) for name in columns}


def _by_length(lengths: np.ndarray) -> pd.Categorical:
    longest = int(lengths.max())
    edges = [*(edge for edge in _LENGTHS if edge <= longest), longest + 1]
    names = [f"{low} to {high - 1}" if high - low > 1 else str(low) for low, high in itertools.pairwise(edges)]
    return pd.Categorical.from_codes(np.searchsorted(edges, lengths, side="right") - 1, names)


def _by_novelty(known: np.ndarray) -> pd.Categorical:
    return pd.Categorical.from_codes(known.astype(np.int8), ["new", "known"])


def _by_value(cells: pd.Series, category: bool) -> pd.Categorical:
    """Few values stand alone. Many numbers or times form ranges, and of many others the commonest stand alone."""
    codes, distinct = factorize(cells, remedy="Slice by a column with one value in each cell.")
    counts = np.bincount(codes[codes >= 0], minlength=len(distinct))
    if len(distinct) > _MOST_VALUES and distinct.dtype.kind in "fiumM" and not category:
        order = distinct.argsort().to_numpy()
        ranges = _RANGES * (np.cumsum(counts[order]) - counts[order]) // counts.sum()
        ends = distinct.iloc[order].groupby(ranges).agg(["first", "last"])
        spans = {number: _span(low, high) for number, low, high in ends.itertuples()}
        names = pd.Series(ranges, order).map(spans)
    else:
        order = np.argsort(-counts, kind="stable")
        shown = distinct.iloc[order[:_MOST_VALUES]]
        shown = shown.astype(str) if shown.dtype == object else shown  # whose values may have no order
        names = pd.concat([shown.sort_values().astype(str), pd.Series("(other)", order[_MOST_VALUES:])])
    names = pd.concat([names, pd.Series({-1: "(empty)"})])
    return pd.Categorical(names.reindex(codes), names.unique())


def _span(low: object, high: object) -> str:
    spelt = (f"{end:.{6 if abs(end) < 1e6 else 15}g}" if isinstance(end, float) else str(end) for end in (low, high))
    return " to ".join(dict.fromkeys(spelt))
