"""A value's way to a model: `Feature.read` spells it as the signature does, and `Encoding.encode` transforms that.

The client and preparation share the first step. The export and preparation share the second.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from zoo.arguments import require_column
from zoo.configs import Storable
from zoo.times import Clock

PADDING, UNKNOWN, FIRST_ID = 0, 1, 2
MISSING = {"int64": np.iinfo(np.int64).min, "string": "", "float32": np.nan}
_CHUNK = 2**16
_DIGEST_BOUND = 2**31 - 1


@dataclass(frozen=True)
class Wire(Storable):
    """How one value travels in a request: "int64", "string" or "float32", and its shape."""

    dtype: str
    shape: tuple[int, ...] = ()

    def missing(self, count: int) -> np.ndarray:
        return np.full((count, *self.shape), MISSING[self.dtype], object if self.dtype == "string" else self.dtype)

    def is_missing(self, values: tf.Tensor) -> tf.Tensor:
        """One flag for each value."""
        missing = tf.math.is_nan(values) if self.dtype == "float32" else tf.equal(values, MISSING[self.dtype])
        return tf.reduce_all(missing, axis=-1) if self.shape else missing


@dataclass(frozen=True)
class Column:
    """Each row's value, as a place among `values`, so that a long value is stored and transformed only once."""

    values: np.ndarray
    places: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> Column:
        return cls(values, np.arange(len(values), dtype=np.int32))

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self.values.take(self.places[rows], axis=0)

    def take(self, rows: np.ndarray) -> Column:
        return Column(self.values, self.places[rows])

    def compact(self) -> Column:
        """Without the values that no row has."""
        places, used = pd.factorize(self.places)
        return Column(self.values[used], places.astype(np.int32))

    def map(self, function: Callable[[tf.Tensor], tf.Tensor]) -> Column:
        chunks = [self.values[start : start + _CHUNK] for start in range(0, len(self.values), _CHUNK)]
        return Column(np.concatenate([function(tf.constant(chunk)).numpy() for chunk in chunks]), self.places)

    def digests(self) -> np.ndarray:
        """An int64 for each row, which is the same for equal values in any column."""
        values = pd.DataFrame(self.values.reshape(len(self.values), -1), dtype=self.values.dtype)
        return pd.util.hash_pandas_object(values, index=False).to_numpy().view(np.int64)[self.places]

    def counts(self) -> np.ndarray:
        """How many rows have each of `values`."""
        return np.bincount(self.places, minlength=len(self.values))


@dataclass(frozen=True)
class Feature(Storable):
    """What the user states about a column."""

    column: str

    def __post_init__(self) -> None:
        require_column(self.column)

    @property
    def name(self) -> str:
        return self.column

    def wire(self, cells: pd.Series) -> Wire:
        """How this log's values travel."""
        raise NotImplementedError

    def read(self, cells: pd.Series, wire: Wire) -> Column:
        """The cells, checked and spelled as the signature takes them."""
        raise NotImplementedError

    def learn(self, training: Column, wire: Wire, clock: Clock) -> Encoding:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class Encoding(Storable):
    """What was learned of a feature from the training period. It turns a value into table rows or into floats."""

    wire: Wire

    @property
    def rows(self) -> int:
        """The size of the feature's embedding table, or 0 if it is encoded as floats."""
        return 0

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one encoded value."""
        return ()

    @property
    def resources(self) -> list[Any]:
        """What an export must hold for `encode` to run."""
        return []

    def encode(self, raw: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError

    @property
    def neutral(self) -> Any:
        """The encoded value that says least."""
        return UNKNOWN if self.rows else 0

    def expand(self, encoded: tf.Tensor) -> tf.Tensor:
        """For a feature without a table, the `[..., k]` floats that a model projects."""
        return encoded

    @property
    def key_bound(self) -> int:
        return _DIGEST_BOUND if self.shape or not self.rows else self.rows

    def sort_key(self, encoded: tf.Tensor) -> tf.Tensor:
        """An int64 below `key_bound`, by which tied events are ordered."""
        whole = encoded if self.rows else tf.cast(tf.bitcast(encoded, tf.int32), tf.int64)
        if not self.shape:
            return whole if self.rows else tf.maximum(whole + 1, 0)  # the bits of floats above 0 keep their order
        multipliers = [pow(48_271, place + 1, _DIGEST_BOUND) for place in range(self.shape[0])]
        return tf.reduce_sum(whole * multipliers % _DIGEST_BOUND, axis=-1) % _DIGEST_BOUND

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and all(
            np.array_equal(getattr(self, field.name), getattr(other, field.name)) for field in dataclasses.fields(self)
        )

    def __getstate__(self) -> dict[str, Any]:
        """What Spark sends to its executors, which leaves out any look-up table of TensorFlow's."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.wire.dtype}{f', {self.rows:,} rows' if self.rows else ''})"
