"""Quantities."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import tensorflow as tf

from zoo.arguments import require_count
from zoo.columns import refuse
from zoo.decimals import read_numbers
from zoo.features.base import Column, Encoding, Feature, Wire
from zoo.times import Clock

LARGEST = 1e37  # so that the difference of two values is a float32 too


@dataclass(frozen=True)
class Numeric(Feature):
    """A quantity, as a feature or as a label to regress on. It may be skewed or missing.

    As a feature, it is embedded piecewise linearly between the training period's quantiles, so neither its scale
    nor its outliers matter. A missing value has an embedding of its own.

    Args:
        column: The column's name.
        bins: The most pieces.
    """

    bins: int = 16

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("bins", self.bins, 1024)

    def wire(self, cells: pd.Series) -> Wire:
        return Wire("float32")

    def read(self, cells: pd.Series, wire: Wire) -> Column:
        return Column.of(read_quantities(cells))

    def learn(self, training: Column, wire: Wire, clock: Clock) -> Quantiles:
        values = training[:]
        values = values[~np.isnan(values)]
        if not len(values):
            raise ValueError(f"Column {self.column!r} is empty in the training period. Leave it out of the schema.")
        edges = _quantiles(values, self.bins + 1)
        # A common value, such as the 0 of most rows, takes many quantiles. Those go to the other values instead.
        if len(others := values[~np.isin(values, edges)]) and (spare := self.bins + 1 - len(edges)):
            edges = np.union1d(edges, _quantiles(others, spare))
        return Quantiles(wire, edges)


def _quantiles(values: np.ndarray, count: int) -> np.ndarray:
    return np.unique(np.quantile(values, np.linspace(0, 1, count), method="nearest"))


def read_quantities(cells: pd.Series) -> np.ndarray:
    """float32, with NaN where a cell is empty."""
    values = read_numbers(cells, {"false": 0, "true": 1})
    refuse(cells, np.abs(values) > LARGEST, "which is too large to compute with", "Correct it, or leave it empty.")
    return values.astype(np.float32)


@dataclass(frozen=True, eq=False, repr=False)
class Quantiles(Encoding):
    """Encodes a value as its position from 0 at the first edge to 1 at the last, and a missing one as -1."""

    edges: np.ndarray

    @property
    def bins(self) -> int:
        return max(len(self.edges) - 1, 1)

    @property
    def neutral(self) -> float:
        return self.bins // 2 / self.bins  # the middle edge

    def encode(self, raw: tf.Tensor) -> tf.Tensor:
        widths = np.diff(self.edges) if len(self.edges) > 1 else np.full(1, np.inf, np.float32)
        values = tf.clip_by_value(raw, self.edges[0], self.edges[-1])
        passed = tf.reduce_sum(tf.cast(values[..., None] >= self.edges[1:-1], tf.int64), axis=-1)
        position = tf.cast(passed, tf.float32) + (values - tf.gather(self.edges, passed)) / tf.gather(widths, passed)
        return tf.where(tf.math.is_nan(raw), -1.0, tf.abs(position) / self.bins)

    def expand(self, encoded: tf.Tensor) -> tf.Tensor:
        filled = tf.clip_by_value(encoded[..., None] * self.bins - np.arange(self.bins, dtype=np.float32), 0, 1)
        missing = tf.cast(encoded[..., None] < 0, tf.float32)
        return tf.concat([(filled - 0.5) * (1 - missing) * self.bins**-0.5, missing], axis=-1)
