"""The graph from a request's raw values to the items that suit it best."""

import numpy as np
import pandas as pd
import tensorflow as tf

from zoo.columns import find_column, has_column
from zoo.features import Vocabulary
from zoo.features.base import FIRST_ID
from zoo.features.ids import is_id
from zoo.models.two_tower import TwoTower
from zoo.serving.catalogue import CATALOGUE
from zoo.serving.graph import RequestGraph, Tensors, length_mask
from zoo.serving.retrieval_signature import EXCLUDE_SEEN, RETRIEVAL_SCORE, RetrievalSignature
from zoo.serving.signature import CANDIDATE_COUNT, HISTORY_LENGTH, HISTORY_TIME, REQUEST_TIME
from zoo.spec import Spec

_ITEMS_AT_ONCE = 2**16


class RetrievalGraph(RequestGraph):
    """An exact index: each request is multiplied with every item of `items`."""

    signature: RetrievalSignature

    def __init__(self, model: TwoTower, items: pd.DataFrame | None) -> None:
        spec, self.model = model.spec, model
        self._key, *features = spec.schema.features["items"].values()
        table = _latest_rows(spec, items)
        super().__init__(spec, table if features else None, RetrievalSignature)
        wire = spec.encodings["items"][self._key.name].wire
        ids = self._key.read(table[self._key.column], wire).values
        if not len(ids := ids[is_id(ids)]):
            raise ValueError(f"Column {self._key.column!r} of `items` has no usable id. Spell the ids as the log does.")
        self._places = Vocabulary(wire, ids)
        self.resources += self._places.resources
        self._ids = tf.Variable(ids, False, name=CATALOGUE, dtype=wire.dtype)
        vectors = [
            self._vectors_of(self._ids[start : start + _ITEMS_AT_ONCE]) for start in range(0, len(ids), _ITEMS_AT_ONCE)
        ]
        self._vectors = tf.Variable(tf.concat(vectors, axis=0), False, name="item_vectors")

    def scores(self, raw: Tensors) -> Tensors:
        """`[B, N]` items and their scores, best first, and how many of each row are real."""
        raw = self._checked(raw)
        histories = self._histories(raw)
        unused = {name: values[:, :1] for name, values in next(iter(histories.values()))["items"].items()}
        profile = self._encode(raw, "user", "profile", raw[REQUEST_TIME])
        requests = self.model({"profile": profile, "candidates": unused, "histories": histories})["requests"]
        seen = self._seen(raw)
        scores = tf.where(seen, -np.inf, tf.matmul(tf.cast(requests, tf.float32), self._vectors, transpose_b=True))
        count = tf.minimum(raw[CANDIDATE_COUNT], tf.reduce_sum(tf.cast(~seen, tf.int64), axis=1))
        best, places = tf.math.top_k(scores, tf.cast(tf.maximum(tf.reduce_max(count), 1), tf.int32))
        found = self._described(tf.gather(self._ids, places))
        return {
            **{port.name: found[port.feature] for port in self.signature.returned},
            RETRIEVAL_SCORE: tf.where(length_mask(count, best), best, 0.0),
            CANDIDATE_COUNT: count,
        }

    def _seen(self, raw: Tensors) -> tf.Tensor:
        """`[B, items]`: true for those to leave out. All earlier events count, not only those that the model reads."""
        times = raw[HISTORY_TIME]
        counted = length_mask(raw[HISTORY_LENGTH], times) & (times < raw[REQUEST_TIME][:, None])
        places = self._places.encode(self._sent(raw, "history", "items")[self._key.name])
        pairs = tf.where(counted & (raw[EXCLUDE_SEEN] > 0)[:, None] & (places >= FIRST_ID))
        cells = tf.stack([pairs[:, 0], tf.gather_nd(places, pairs) - FIRST_ID], axis=1)
        shape = tf.stack([tf.shape(times, tf.int64)[0], self._ids.shape[0]])
        return tf.scatter_nd(cells, tf.ones(tf.shape(cells)[:1]), shape) > 0

    def _described(self, ids: tf.Tensor) -> Tensors:
        return {self._key.name: ids} | (
            self.catalogue.look_up(ids, tf.zeros_like(ids, tf.int64)) if self.catalogue else {}
        )

    def _vectors_of(self, ids: tf.Tensor) -> tf.Tensor:
        encodings = self.spec.encodings["items"]
        encoded = {name: encodings[name].encode(values) for name, values in self._described(ids[None]).items()}
        return tf.cast(self.model.embedder.embed_items(encoded)[0], tf.float32)


def _latest_rows(spec: Spec, items: pd.DataFrame | None) -> pd.DataFrame:
    """The items' columns. If the table has times, each item has its latest row alone."""
    columns = [feature.column for feature in spec.schema.features["items"].values()]
    if not isinstance(items, pd.DataFrame) or items.empty:
        raise ValueError(
            f"A retriever's export needs `items`: a table of those to recommend, with the columns {columns}."
        )
    if not has_column(items, columns[0]) and items.index.name:
        items = items.reset_index()
    table = pd.concat([find_column(items, name, "`items`", "The index needs it.") for name in columns], axis=1)
    if not has_column(items, spec.schema.time):
        return table
    order = np.argsort(spec.clock.read(find_column(items, spec.schema.time)), kind="stable")
    return table.iloc[order].drop_duplicates(columns[0], keep="last")
