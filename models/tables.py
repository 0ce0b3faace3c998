"""The embedding tables."""

from typing import Any

import keras
import tensorflow as tf
from keras import ops

from zoo.categories import PADDING, UNKNOWN
from zoo.layers.arguments import Tensor
from zoo.spec import Spec

# A user's id is the quickest way to overfit, and in production many users are new.
_USER_DROPOUT_FACTOR = 10
# Features are seldom unknown, and their unknown row needs only a little training.
_FEATURE_DROPOUT_FACTOR = 0.2


class Tables(keras.layers.Layer):
    """Turns a batch's ids into vectors. An item's vector is the sum of its id's and its features'.

    Candidates and events share the tables. Training replaces some ids by the unknown id, which trains that row
    and keeps the model from leaning on ids alone.

    Returns:
        The profile, `[B, features, dim]`; the candidates, `[B, C, dim]`; and each history's items, `[B, T, dim]`.
    """

    def __init__(self, spec: Spec, dim: int, id_dropout: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.spec, self.id_dropout = spec, id_dropout
        self.seeds = keras.random.SeedGenerator()
        self.embeddings = []
        for number, name in enumerate((*spec.schema.profile, *spec.schema.items)):
            rows = spec.vocabularies[name].rows
            # A few values start far apart, so that the layers can tell them apart at once. Among many, most are
            # too rare for training to undo such noise.
            initializer = keras.initializers.RandomNormal(stddev=min(max(rows**-0.5, 0.02), 0.3))
            self.embeddings.append(self.add_weight((rows, dim), initializer, name=f"table_{number}", autocast=False))
        self.built = True

    def call(self, inputs: dict[str, Any], training: bool = False) -> tuple[Tensor, Tensor, list[Tensor]]:
        schema = self.spec.schema
        tables = dict(zip((*schema.profile, *schema.items), self.embeddings, strict=True))

        def look_up(name: str, ids: Tensor) -> Tensor:
            # Straight from the variable: reading it whole, as `Embedding` does, costs time for each of its rows.
            return tf.gather(tables[name].value, self._drop(name, ids) if training and self.id_dropout else ids)

        profile = tf.stack([look_up(name, inputs["profile"][name]) for name in schema.profile], axis=1)
        sides = [inputs["candidates"], *(inputs["histories"][name]["items"] for name in self.spec.histories)]
        items = tf.add_n([look_up(name, tf.concat([side[name] for side in sides], axis=1)) for name in schema.items])
        sizes = [ops.shape(side[schema.item])[1] for side in sides]
        candidates, *events = tf.split(ops.cast(items, self.compute_dtype), sizes, axis=1)
        return ops.cast(profile, self.compute_dtype), candidates, events

    def _drop(self, name: str, ids: Tensor) -> Tensor:
        schema = self.spec.schema
        factor = {schema.user: _USER_DROPOUT_FACTOR, schema.item: 1}.get(name, _FEATURE_DROPOUT_FACTOR)
        dropped = keras.random.uniform(ops.shape(ids), seed=self.seeds) > (1 - self.id_dropout) ** factor
        return tf.where(dropped & (ids != PADDING), tf.constant(UNKNOWN, ids.dtype), ids)
