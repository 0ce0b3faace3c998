"""The graph from a request's raw values to its scores."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from zoo.models import Ranker
from zoo.ordering import content, pack
from zoo.serving.signature import CANDIDATE_COUNT, HISTORY_LENGTH, HISTORY_TIME, REQUEST_TIME, Signature

Tensors = dict[str, tf.Tensor]


class ServingGraph:
    """Looks up ids, chooses each history's events as `Timelines` does for training, and runs the model."""

    def __init__(self, model: Ranker) -> None:
        self.model, self.spec = model, model.spec
        self.signature = Signature.of(model.spec)
        self.lookups = {name: vocabulary.lookup() for name, vocabulary in model.spec.vocabularies.items()}
        self.input_signature = {
            name: tf.TensorSpec([None] * len(axes), dtype, name)
            for name, (dtype, axes) in self.signature.inputs.items()
        }

    def scores(self, raw: Tensors) -> Tensors:
        """`[B, N]` probabilities for each label, and 0 beyond a request's candidates."""
        raw = self._checked(raw)
        names = self.signature.names
        inputs = {
            "profile": self._ids(raw, names.profile),
            "candidates": self._ids(raw, names.candidates),
            "histories": self._histories(raw),
        }
        real = _mask(raw[CANDIDATE_COUNT], inputs["candidates"][self.spec.schema.item])
        return {label: tf.where(real, scores, 0.0) for label, scores in self.model.predict_step((inputs,)).items()}

    def _ids(self, raw: Tensors, names: dict[str, str]) -> Tensors:
        return {column: self.lookups[column][raw[name]] for column, name in names.items()}

    def _histories(self, raw: Tensors) -> dict[str, Any]:
        names = self.signature.names
        age = raw[REQUEST_TIME][:, None] - raw[HISTORY_TIME]
        earlier = _mask(raw[HISTORY_LENGTH], age) & (age > 0)
        items = self._ids(raw, names.events)
        labels = {label: raw[name] for label, name in names.feedback.items()}
        events = {"items": items, "feedback": tf.stack(list(labels.values()), axis=-1), "age": age}

        # One stable sort for each key, from the least significant, which leaves the age for last.
        *keys, last = pack(content(self.spec, items, [tf.cast(label, tf.int64) for label in labels.values()]))
        order = _smallest(last, tf.shape(age)[1])
        for key in reversed(keys):
            order = _take(order, _smallest(_take(key, order), tf.shape(age)[1]))

        histories = {}
        for name, history in self.spec.histories.items():
            admitted = earlier & (labels[history.where] > 0) if history.where else earlier
            length = tf.minimum(tf.reduce_sum(tf.cast(admitted, tf.int64), axis=1), history.length)
            width = tf.cast(tf.maximum(tf.reduce_max(length), 1), tf.int32)
            chosen = _take(order, _smallest(_take(tf.where(admitted, age, tf.int64.max), order), width))
            histories[name] = tf.nest.map_structure(lambda values, at=chosen: _take(values, at), events)
            histories[name]["length"] = length
        return histories

    def _checked(self, raw: Tensors) -> Tensors:
        """The inputs, once their shapes and values are known to be sound. The server checks neither."""
        inputs = self.signature.inputs
        raw = {name: tf.ensure_shape(raw[name], [None] * len(axes)) for name, (_, axes) in inputs.items()}
        candidates = raw[self.signature.names.candidates[self.spec.schema.item]]
        requests, events = tf.unstack(tf.shape(raw[HISTORY_TIME], tf.int64))
        sizes = {"B": requests, "T": events, "N": tf.shape(candidates, tf.int64)[1]}
        shapes = tf.concat([tf.shape(raw[name], tf.int64) for name in inputs], axis=0)
        expected = tf.stack([sizes[axis] for _, axes in inputs.values() for axis in axes])
        layout = ", ".join(f"{name} [{', '.join(axes)}]" for name, (_, axes) in inputs.items())
        raw = _after(raw, {f"Inputs must agree on sizes of at least 1: {layout}": (shapes == expected) & (shapes > 0)})

        checks = {
            f"{name} must lie between 0 and {axis}": (raw[name] >= 0) & (raw[name] <= sizes[axis])
            for name, axis in ((HISTORY_LENGTH, "T"), (CANDIDATE_COUNT, "N"))
        }
        padding = ~_mask(raw[HISTORY_LENGTH], raw[HISTORY_TIME])
        for name in self.signature.names.feedback.values():
            checks[f"{name} must be 0 or 1"] = (raw[name] == 0) | (raw[name] == 1) | padding
        return _after(raw, checks)


def _after(raw: Tensors, checks: Tensors) -> Tensors:
    with tf.control_dependencies(
        [tf.raw_ops.Assert(condition=tf.reduce_all(holds), data=[message]) for message, holds in checks.items()]
    ):
        return {name: tf.identity(values) for name, values in raw.items()}


def _mask(lengths: tf.Tensor, padded: tf.Tensor) -> tf.Tensor:
    """From lengths, never from the values: a batching server pads with a copy of the first."""
    return tf.range(tf.shape(padded, tf.int64)[1]) < lengths[:, None]


def _smallest(keys: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """The places of each row's smallest keys, ascending. Equal keys keep their order."""
    return tf.math.top_k(-keys, count).indices


def _take(values: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    return tf.gather(values, places, batch_dims=1)
