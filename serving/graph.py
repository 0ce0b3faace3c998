"""The graph from a request's raw values to its scores."""

from typing import Any

import pandas as pd
import tensorflow as tf

from zoo.features import Calendar
from zoo.models import Ranker
from zoo.models.tables import substituted
from zoo.schema import MAX_CANDIDATES
from zoo.selection import age_range, content, has_any, pack, required_labels
from zoo.serving.catalogue import Catalogue
from zoo.serving.int8_tables import int8_tables
from zoo.serving.signature import CANDIDATE_COUNT, HISTORY_LENGTH, HISTORY_TIME, REQUEST_TIME, Signature
from zoo.spec import Spec

type Tensors = dict[str, tf.Tensor]


class RequestGraph:
    """Checks and encodes a request, and chooses each history's events as `Timelines` does for training."""

    def __init__(self, spec: Spec, items: pd.DataFrame | None, signature: type[Signature] = Signature) -> None:
        self.spec = spec
        self.catalogue = None if items is None else Catalogue(spec, items)
        self.signature = signature.of(spec, self.catalogue.columns if self.catalogue else ())
        owners = [encoding for group in self.spec.encodings.values() for encoding in group.values()]
        self.resources = [each for owner in (*owners, self.catalogue) if owner for each in owner.resources]
        self.input_signature = {
            name: tf.TensorSpec([axis if isinstance(axis, int) else None for axis in axes], dtype, name)
            for name, (dtype, axes) in self.signature.inputs.items()
        }

    def scores(self, raw: Tensors) -> Tensors:
        raise NotImplementedError

    def _sent(self, raw: Tensors, part: str, group: str) -> Tensors:
        return {
            port.feature: raw[port.name] for port in self.signature.ports if (port.part, port.group) == (part, group)
        }

    def _encode(self, raw: Tensors, part: str, group: str, times: tf.Tensor) -> Tensors:
        sent = self._sent(raw, part, group)
        if self.catalogue and group == "items":
            sent = self.catalogue.fill(sent, times)
        return {
            name: self.spec.encodings[group][name].encode(times if isinstance(feature, Calendar) else sent[name])
            for name, feature in self.spec.schema.features[group].items()
        }

    def _histories(self, raw: Tensors, traceable: bool = False) -> dict[str, Any]:
        schema, times = self.spec.schema, raw[HISTORY_TIME]
        age = raw[REQUEST_TIME][:, None] - times
        items, own = (self._encode(raw, "history", group, times) for group in ("items", "events"))
        labels = self._sent(raw, "history", "feedback")
        feedback = [target.feedback.encode(labels[name]) for name, target in self.spec.targets.items()]
        events = {"items": items, "events": own, "feedback": tf.stack(feedback, axis=-1), "age": age}

        # One stable sort for each key, from the least significant, which leaves the age for last.
        *keys, last = pack(content(self.spec, items, feedback, own))
        order = _smallest(last, tf.shape(age)[1])
        for key in reversed(keys):
            order = _take(order, _smallest(_take(key, order), tf.shape(age)[1]))

        histories = {}
        for name, history in self.spec.histories.items():
            youngest, oldest = age_range(schema, history)
            admitted = length_mask(raw[HISTORY_LENGTH], age) & (age > youngest) & (age <= oldest)
            if required := required_labels(schema, history):
                admitted &= has_any(feedback, required)
            length = tf.minimum(tf.reduce_sum(tf.cast(admitted, tf.int64), axis=1), history.length + traceable)
            width = tf.cast(tf.maximum(tf.reduce_max(length), 1), tf.int32)
            chosen = _take(order, _smallest(_take(tf.where(admitted, age, tf.int64.max), order), width))
            histories[name] = tf.nest.map_structure(lambda values, at=chosen: _take(values, at), events)
            histories[name]["length"] = length
            if traceable:
                histories[name]["place"] = chosen
        return histories

    def _checked(self, raw: Tensors) -> Tensors:
        """The inputs, once their shapes and values are known to be sound. The server checks neither."""
        inputs = self.signature.inputs
        raw = {name: tf.ensure_shape(raw[name], self.input_signature[name].shape) for name in inputs}
        requests, events = tf.unstack(tf.shape(raw[HISTORY_TIME], tf.int64))
        shown = next((raw[name] for name, (_, axes) in inputs.items() if "N" in axes), None)
        slots = MAX_CANDIDATES if shown is None else tf.shape(shown, tf.int64)[1]
        sizes: dict[Any, Any] = {"B": requests, "T": events, "N": slots}
        shapes = tf.concat([tf.shape(raw[name], tf.int64) for name in inputs], axis=0)
        expected = tf.stack([sizes.get(axis, axis) for _, axes in inputs.values() for axis in axes])
        layout = ", ".join(f"{name} [{', '.join(map(str, axes))}]" for name, (_, axes) in inputs.items())
        raw = after(raw, {f"Inputs must agree on sizes of at least 1: {layout}": (shapes == expected) & (shapes > 0)})

        checks = {
            f"{name} must lie between 0 and {axis}": (raw[name] >= 0) & (raw[name] <= sizes[axis])
            for name, axis in ((HISTORY_LENGTH, "T"), (CANDIDATE_COUNT, "N"))
        }
        padding = ~length_mask(raw[HISTORY_LENGTH], raw[HISTORY_TIME])
        for name, values in self._sent(raw, "history", "feedback").items():
            if not self.spec.targets[name].numeric:
                checks[f"Label {name!r} must be 0, 1 or NaN"] = (
                    (values == 0) | (values == 1) | tf.math.is_nan(values) | padding
                )
        return after(raw, checks)


class ServingGraph(RequestGraph):
    """Runs a ranker."""

    def __init__(self, model: Ranker, items: pd.DataFrame | None = None, int8: bool = False) -> None:
        super().__init__(model.spec, items)
        self.model, self._int8_tables = model, int8_tables(model) if int8 else {}

    def scores(self, raw: Tensors) -> Tensors:
        """`[B, N]` scores for each label, and 0 beyond a request's candidates."""
        raw = self._checked(raw)
        inputs = self.inputs(raw)
        real = length_mask(raw[CANDIDATE_COUNT], inputs["candidates"][self.spec.schema.item_id.name])
        with substituted(self._int8_tables):
            scores = self.model.predict_step((inputs,))
        return {label: tf.where(real, values, 0.0) for label, values in scores.items()}

    def inputs(self, raw: Tensors, traceable: bool = False) -> dict[str, Any]:
        """The model's. If `traceable`, a history has one event to spare, and each event's `place` in the request."""
        moment = raw[REQUEST_TIME]
        items = self._encode(raw, "candidates", "items", moment[:, None])
        return {
            "profile": self._encode(raw, "user", "profile", moment),
            "candidates": items | self._encode(raw, "candidates", "candidates", moment[:, None]),
            "histories": self._histories(raw, traceable),
        }


def after(raw: Tensors, checks: Tensors) -> Tensors:
    """`raw`, once each check has held. A check's key is its message."""
    with tf.control_dependencies(
        [tf.raw_ops.Assert(condition=tf.reduce_all(holds), data=[message]) for message, holds in checks.items()]
    ):
        return {name: tf.identity(values) for name, values in raw.items()}


def length_mask(lengths: tf.Tensor, padded: tf.Tensor) -> tf.Tensor:
    """From lengths, never from the values: a batching server pads with a copy of the first."""
    return tf.range(tf.shape(padded, tf.int64)[1]) < lengths[:, None]


def _smallest(keys: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """The places of each row's smallest keys, ascending. Equal keys keep their order."""
    return tf.math.top_k(-keys, count).indices


def _take(values: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    return tf.gather(values, places, batch_dims=1)
