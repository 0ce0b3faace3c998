"""The embedding tables."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from zoo.features.base import PADDING, UNKNOWN
from zoo.layers.arguments import Tensor

type LookUps = Mapping[int, Callable[[Tensor], Tensor]]

_substitutes: contextvars.ContextVar[LookUps | None] = contextvars.ContextVar("substitutes", default=None)


@contextlib.contextmanager
def substituted(look_ups: LookUps) -> Iterator[None]:
    """Within the block, and in this thread alone, the tables with these numbers are read through these functions."""
    with _substitutes.set(look_ups):
        yield


class Tables(keras.layers.Layer):
    """The weights that get sparse gradients, and so an optimiser of their own.

    Args:
        rows: Each table's size.
        dim: Their width.
    """

    def __init__(self, rows: Sequence[int], dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seeds = keras.random.SeedGenerator()
        self.embeddings: list[keras.Variable] = []
        for size in rows:
            # A few values start far apart, so that the layers can tell them apart at once. Among many, most are
            # too rare for training to undo such noise.
            self.add_table(size, dim, keras.initializers.RandomNormal(stddev=min(max(size**-0.5, 0.01), 0.3)))
        self.built = True

    def add_table(self, rows: int, width: int, initializer: Any) -> int:
        """Returns the new table's number."""
        number = len(self.embeddings)
        self.embeddings.append(self.add_weight((rows, width), initializer, name=f"table_{number}", autocast=False))
        return number

    def call(self, ids: Tensor, table: int, dropout: float, training: bool = False) -> Tensor:
        """One table's rows. In training the share `dropout` of the ids become the unknown id, which trains it."""
        if training and dropout:
            dropped = keras.random.uniform(ops.shape(ids), seed=self.seeds, dtype="float32") > 1 - dropout
            ids = tf.where(dropped & (ids != PADDING), tf.constant(UNKNOWN, ids.dtype), ids)
        if look_up := (_substitutes.get() or {}).get(table):
            return ops.cast(look_up(ids), self.compute_dtype)
        # Straight from the variable: reading it whole, as `Embedding` does, costs time for each of its rows.
        return ops.cast(tf.gather(self.embeddings[table].value, ids), self.compute_dtype)
