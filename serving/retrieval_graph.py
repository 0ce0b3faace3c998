"""The graph from a request's raw values to the items that suit it best."""

import numpy as np
import pandas as pd
import tensorflow as tf

from zoo.columns import find_column, has_column
from zoo.features import Column, Vocabulary
from zoo.features.base import FIRST_ID
from zoo.features.ids import is_id
from zoo.models.two_tower import TwoTower
from zoo.schema import MAX_CANDIDATES
from zoo.serving.batching import MAX_BATCH
from zoo.serving.catalogue import CATALOGUE
from zoo.serving.graph import RequestGraph, Tensors, after, length_mask
from zoo.serving.retrieval_signature import EXCLUDE_SEEN, RETRIEVAL_SCORE, RetrievalSignature
from zoo.serving.signature import CANDIDATE_COUNT, HISTORY_LENGTH, HISTORY_TIME, REQUEST_TIME
from zoo.spec import Spec

_ITEMS_AT_ONCE = 2**16
_MOST_PRODUCTS = 2**26
_EVER = 2**62


class RetrievalGraph(RequestGraph):
    """An exact index: each request is multiplied with every entry, which is an item as it was for a span of time."""

    signature: RetrievalSignature

    def __init__(self, model: TwoTower, items: pd.DataFrame | None) -> None:
        spec, self.model = model.spec, model
        self._key, *features = spec.schema.features["items"].values()
        table, ids, first = _entries(spec, items)
        super().__init__(spec, table if features else None, RetrievalSignature)
        self._items = Vocabulary(spec.encodings["items"][self._key.name].wire, ids.values)
        self.resources += self._items.resources
        last = np.where(np.diff(ids.places, append=-1) == 0, np.roll(first, -1) - 1, _EVER)
        self._ids = tf.Variable(ids[:], False, name=CATALOGUE, dtype=self._items.wire.dtype)
        self._item_of, self._first, self._last = (
            tf.Variable(each.astype(np.int64), False, name=CATALOGUE) for each in (ids.places, first, last)
        )
        vectors = list(map(self._vectors_of, np.array_split(np.arange(len(first)), -(-len(first) // _ITEMS_AT_ONCE))))
        self._vectors = tf.Variable(tf.concat(vectors, axis=0), False, name="item_vectors")

    def scores(self, raw: Tensors) -> Tensors:
        """`[B, N]` items and their scores, best first, and how many of each row are real."""
        raw, entries = self._checked(raw), self._ids.shape[0]
        rows, most = tf.size(raw[CANDIDATE_COUNT], tf.int64), tf.reduce_max(raw[CANDIDATE_COUNT])
        small = (rows <= MAX_BATCH) | ((rows * entries <= _MOST_PRODUCTS) & (rows * most <= MAX_CANDIDATES))
        raw = after(raw, {f"Send at most {MAX_BATCH} requests this large in a call": small})

        histories, moment = self._histories(raw), raw[REQUEST_TIME]
        unused = {name: values[:, :1] for name, values in next(iter(histories.values()))["items"].items()}
        inputs = {"profile": self._encode(raw, "user", "profile", moment), "candidates": unused, "histories": histories}
        requests = tf.cast(self.model(inputs)["requests"], tf.float32)
        offered = (moment[:, None] >= self._first) & (moment[:, None] <= self._last) & ~self._seen(raw)
        scores = tf.where(offered, tf.matmul(requests, self._vectors, transpose_b=True), -np.inf)
        count = tf.minimum(raw[CANDIDATE_COUNT], tf.reduce_sum(tf.cast(offered, tf.int64), axis=1))
        best, places = tf.math.top_k(scores, tf.cast(tf.maximum(tf.reduce_max(count), 1), tf.int32))
        found = self._described(places)
        return {
            **{port.name: found[port.feature] for port in self.signature.returned},
            RETRIEVAL_SCORE: tf.where(length_mask(count, best), best, 0.0),
            CANDIDATE_COUNT: count,
        }

    def _seen(self, raw: Tensors) -> tf.Tensor:
        """`[B, entries]`: true for those to leave out. All earlier events count, read by the model or not."""
        times = raw[HISTORY_TIME]
        counted = length_mask(raw[HISTORY_LENGTH], times) & (times < raw[REQUEST_TIME][:, None])
        places = self._items.encode(self._sent(raw, "history", "items")[self._key.name])
        pairs = tf.where(counted & (raw[EXCLUDE_SEEN] > 0)[:, None])
        cells = tf.stack([pairs[:, 0], tf.gather_nd(places, pairs)], axis=1)
        shape = tf.stack([tf.shape(times, tf.int64)[0], self._items.rows])
        return tf.gather(
            tf.scatter_nd(cells, tf.ones(tf.shape(cells)[:1]), shape) > 0, self._item_of + FIRST_ID, axis=1
        )

    def _described(self, entries: tf.Tensor) -> Tensors:
        ids = tf.gather(self._ids, entries)
        features = self.catalogue.look_up(ids, tf.gather(self._first, entries)) if self.catalogue else {}
        return {self._key.name: ids} | features

    def _vectors_of(self, entries: np.ndarray) -> tf.Tensor:
        encodings = self.spec.encodings["items"]
        encoded = {name: encodings[name].encode(values) for name, values in self._described(entries[None]).items()}
        return tf.cast(self.model.embedder.embed_items(encoded)[0], tf.float32)


def _entries(spec: Spec, items: pd.DataFrame | None) -> tuple[pd.DataFrame, Column, np.ndarray]:
    """The rows at which an item appears or changes, by item and time; their ids; and when each begins to hold."""
    features, time = spec.schema.features["items"].values(), spec.schema.time
    if not isinstance(items, pd.DataFrame) or items.empty:
        names = [feature.column for feature in features]
        raise ValueError(
            f"A retriever's export needs `items`: a table of those to recommend, with the columns {names}."
        )
    if not has_column(items, spec.schema.item_id.column) and items.index.name:
        items = items.reset_index()
    ids, *others = (
        each.read(
            find_column(items, each.column, "`items`", "The index needs it."), spec.encodings["items"][each.name].wire
        )
        for each in features
    )
    if not len(rows := np.flatnonzero(is_id(ids[:]))):
        raise ValueError("`items` has no usable id. Spell the ids as the log does.")
    first = spec.clock.read(find_column(items, time)) + 1 if has_column(items, time) else np.full(len(items), -_EVER)
    rows = rows[np.lexsort((first[rows], ids.places[rows]))]
    content = np.stack([ids.places, *(column.digests() for column in others)])[:, rows]
    rows = rows[np.r_[True, (content[:, 1:] != content[:, :-1]).any(axis=0)]]
    return items.iloc[rows], ids.take(rows).compact(), first[rows]
