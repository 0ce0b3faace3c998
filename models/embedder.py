"""Gives every feature a vector."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf
from keras import ops

from zoo.features.base import PADDING
from zoo.layers import Projection
from zoo.layers.arguments import Tensor
from zoo.models.tables import Tables
from zoo.spec import Spec

# A user's id is the quickest way to overfit, and in production many users are new.
_USER_DROPOUT_FACTOR = 40
# Features are seldom unknown, and their unknown row needs only a little training.
_FEATURE_DROPOUT_FACTOR = 0.2


class Vectors(NamedTuple):
    """A batch's features, each `dim` wide.

    Attributes:
        profile: `[B, dim]` for each.
        candidates: `[B, C, dim]`: the sum of each candidate's item id and item features.
        pairs: `[B, C, dim]` for each candidate feature and cross.
        items: `[B, T, dim]` for each history, as for the candidates and from the same tables.
        events: For each history, the `[B, T, dim]` sum of its event features, or `None` if there are none.
    """

    profile: list[Tensor]
    candidates: Tensor
    pairs: list[Tensor]
    items: list[Tensor]
    events: list[Tensor | None]


class Embedder(keras.layers.Layer):
    """Looks ids up in `tables`, averages the rows of tags, and projects what is encoded as floats."""

    def __init__(self, spec: Spec, dim: int, id_dropout: float, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.spec, self.id_dropout = spec, id_dropout
        encodings = {(group, name): each for group, named in spec.encodings.items() for name, each in named.items()}
        rows = {key: encoding.rows for key, encoding in encodings.items() if encoding.rows}
        self.with_table = tuple(rows)
        self._projected = tuple(key for key in encodings if key not in rows)
        crossed = [cross.rows(self._encodings_of(cross.features)) for cross in spec.schema.crosses]
        self.tables = Tables([*rows.values(), *crossed], dim, name="tables")
        small = keras.initializers.RandomNormal
        self.projections = [
            Projection(dim, use_bias=False, kernel_initializer=small(stddev=0.1)) for _ in self._projected
        ]

    def build(self, inputs_shape: Any) -> None:
        """The projections build on the first call."""

    def call(self, inputs: dict[str, Any]) -> Vectors:
        features, candidates = self.spec.schema.features, inputs["candidates"]
        histories = [inputs["histories"][name] for name in self.spec.histories]
        profile = [self._embed("profile", name, inputs["profile"][name]) for name in features["profile"]]

        # Side by side, so that each table is read once and gives one gradient.
        sides = [candidates, *(history["items"] for history in histories)]
        sizes = [ops.shape(side[self.spec.schema.item_id.name])[1] for side in sides]
        shown, *items = tf.split(self._sum("items", sides), sizes, axis=1)
        events: list[Tensor | None] = [None] * len(histories)
        if features["events"]:
            events = tf.split(self._sum("events", [history["events"] for history in histories]), sizes[1:], axis=1)

        pairs = [self._embed("candidates", name, candidates[name]) for name in features["candidates"]]
        known = {name: values[:, None] for name, values in inputs["profile"].items()} | dict(candidates)
        for table, cross in enumerate(self.spec.schema.crosses, len(self.with_table)):
            ids = cross.encode(self._encodings_of(cross.features), [known[name] for name in cross.features])
            ids = tf.broadcast_to(ids, ops.shape(shown)[:2])
            pairs.append(self.tables(ids, table=table, dropout=self.id_dropout))
        return Vectors(profile, shown, pairs, items, events)

    def embed_items(self, items: dict[str, Tensor]) -> Tensor:
        """`[B, C, dim]` for `[B, C]` items alone."""
        return self._sum("items", [items])

    def _sum(self, group: str, sides: list[dict[str, Tensor]]) -> Tensor:
        names = self.spec.encodings[group]
        return tf.add_n([self._embed(group, name, tf.concat([side[name] for side in sides], 1)) for name in names])

    def _embed(self, group: str, name: str, values: Tensor) -> Tensor:
        schema, encoding = self.spec.schema, self.spec.encodings[group][name]
        if not encoding.rows:
            return self.projections[self._projected.index((group, name))](encoding.expand(values))
        factors = {("profile", schema.user_id.name): _USER_DROPOUT_FACTOR, ("items", schema.item_id.name): 1}
        dropout = 1 - (1 - self.id_dropout) ** factors.get((group, name), _FEATURE_DROPOUT_FACTOR)
        vectors = self.tables(values, table=self.with_table.index((group, name)), dropout=dropout)
        if not encoding.shape:
            return vectors
        present = ops.cast(values != PADDING, vectors.dtype)[..., None]
        return ops.sum(vectors * present, axis=-2) / ops.maximum(ops.sum(present, axis=-2), 1)

    def _encodings_of(self, names: tuple[str, ...]) -> list[Any]:
        encodings = self.spec.encodings
        return [(encodings["profile"] | encodings["items"] | encodings["candidates"])[name] for name in names]
