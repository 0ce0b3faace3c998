"""Values that each get an embedding of their own."""

import dataclasses
import functools
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
import tensorflow as tf

from zoo.arguments import require_count
from zoo.features.base import FIRST_ID, UNKNOWN, Column, Encoding, Wire
from zoo.features.ids import Identifier
from zoo.times import Clock


@dataclass(frozen=True)
class Category(Identifier):
    """What a bare column name means. State it to limit the vocabulary; the values left out count as unknown.

    Args:
        column: The column's name.
        min_count: Leave out values with fewer training rows than this.
        max_size: Keep at most this many values, the most frequent.
    """

    min_count: int = 1
    max_size: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("min_count", self.min_count)
        if self.max_size is not None:
            require_count("max_size", self.max_size)

    def learn(self, training: Column, wire: Wire, clock: Clock) -> Encoding:
        return Vocabulary(wire, self.frequent(training))

    def frequent(self, column: Column) -> np.ndarray:
        """The values that deserve a row."""
        return self._most_frequent(pd.Series(column.counts(), column.values))

    def _most_frequent(self, counts: pd.Series) -> np.ndarray:
        """Frequent values come first, which suits the CPU's cache. `counts` is indexed by value."""
        if not (counts.index.is_monotonic_increasing and counts.index.is_unique):
            counts = counts.groupby(level=0).sum()
        kept = counts[counts.to_numpy() >= self.min_count].sort_values(ascending=False, kind="stable")
        return kept.index[: self.max_size].to_numpy()


@dataclass(frozen=True, eq=False, repr=False)
class Vocabulary(Encoding):
    """The values that have a row of their own. Row 0 pads, and row 1 is for all other values.

    Attributes:
        values: In the order of their rows. A value never moves, since crosses are hashed from its row.
        vacant: The places in `values` whose value was dropped, for a new one to take.
        first_size: How many places there were at first, if there are more now.
    """

    values: np.ndarray
    vacant: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64), kw_only=True)
    first_size: int | None = field(default=None, kw_only=True)

    @property
    def rows(self) -> int:
        return FIRST_ID + len(self.values)

    @property
    def resources(self) -> list[Any]:
        return [self._table] if len(self.values) > len(self.vacant) else []

    def encode(self, raw: tf.Tensor) -> tf.Tensor:
        return self._table[raw] if self.resources else tf.fill(tf.shape(raw), np.int64(UNKNOWN))

    def updated(self, arrivals: np.ndarray, seen: np.ndarray | None, most: int | None) -> Self:
        """Keeps the values that were `seen`, or else all, and adds the first `arrivals`, up to `most` values in all."""
        held = self._held() if seen is None else self._held() & pd.Index(self.values).isin(seen)
        new = arrivals[~pd.Index(arrivals).isin(self.values[held])][: most and most - held.sum()]
        values = np.concatenate([self.values, self.wire.missing(max(len(new) - int((~held).sum()), 0))])
        free = np.setdiff1d(np.arange(len(values)), np.flatnonzero(held))
        values[free] = np.concatenate([new, self.wire.missing(len(free) - len(new))])
        first_size = len(self.values) if self.first_size is None and len(values) > len(self.values) else self.first_size
        return dataclasses.replace(self, values=values, vacant=free[len(new) :], first_size=first_size)

    def rows_kept_in(self, later: Any) -> np.ndarray:
        """The rows that mean the same in an `updated` vocabulary."""
        size = len(self.values)
        same = self._held() & later._held()[:size] & (self.values == later.values[:size])
        return np.r_[:FIRST_ID, FIRST_ID + np.flatnonzero(same)]

    def _held(self) -> np.ndarray:
        held = np.ones(len(self.values), bool)
        held[self.vacant] = False
        return held

    @functools.cached_property
    def _table(self) -> tf.lookup.StaticHashTable:
        places = np.flatnonzero(self._held())
        with tf.init_scope():
            keys, rows = tf.constant(self.values[places], self.wire.dtype), tf.constant(FIRST_ID + places)
            return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, rows), UNKNOWN)
