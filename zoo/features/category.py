"""Values that each get an embedding of their own."""

import functools
from dataclasses import dataclass
from typing import Any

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
        return Vocabulary(wire, self._most_frequent(pd.Series(training.counts(), training.values)))

    def _most_frequent(self, counts: pd.Series) -> np.ndarray:
        """Frequent values come first, which suits the CPU's cache. `counts` is indexed by value."""
        if not (counts.index.is_monotonic_increasing and counts.index.is_unique):
            counts = counts.groupby(level=0).sum()
        kept = counts[counts.to_numpy() >= self.min_count].sort_values(ascending=False, kind="stable")
        return kept.index[: self.max_size].to_numpy()


@dataclass(frozen=True, eq=False, repr=False)
class Vocabulary(Encoding):
    """The values that have a row of their own. Row 0 pads, and row 1 is for all other values."""

    values: np.ndarray

    @property
    def rows(self) -> int:
        return FIRST_ID + len(self.values)

    @property
    def resources(self) -> list[Any]:
        return [self._table] if len(self.values) else []

    def encode(self, raw: tf.Tensor) -> tf.Tensor:
        return self._table[raw] if len(self.values) else tf.fill(tf.shape(raw), np.int64(UNKNOWN))

    @functools.cached_property
    def _table(self) -> tf.lookup.StaticHashTable:
        with tf.init_scope():
            keys, rows = tf.constant(self.values, self.wire.dtype), tf.range(FIRST_ID, self.rows, dtype=tf.int64)
            return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, rows), UNKNOWN)
