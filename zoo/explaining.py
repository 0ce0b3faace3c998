"""Measures what each event and feature does to a score, by scoring without it."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from zoo.explanation import Explanation
from zoo.features.base import MISSING
from zoo.layers.recording import recording
from zoo.models import Ranker
from zoo.serving.graph import ServingGraph
from zoo.serving.request_table import RequestTable, Rows
from zoo.serving.signature import HISTORY_TIME, REQUEST_TIME

type Inputs = dict[str, Any]

MOST_CANDIDATES = 1000
_PAIRS_AT_ONCE = 2**20  # of an event with a candidate or another event
_NO_EVENT = -1
_UNITS = {"d": 86_400_000, "h": 3_600_000, "min": 60_000, "s": 1000}


def explain(
    model: Ranker,
    *,
    user: Mapping[str, Any],
    history: Rows | None,
    candidates: Rows,
    time: Any = None,
    items: pd.DataFrame | None = None,
) -> Explanation:
    """Says which past events and features moved each score. The arguments are those of `zoo.score`.

    An event's effect is exactly what removing it from `history` does. A feature is taken away by making a category
    unknown, a number the training period's median, and a vector the mean. Causes interact, so the effects need not
    add up to the score.
    """
    if not isinstance(model, Ranker):
        raise ValueError(f"Only a zoo.models.Ranker can be explained, not {type(model).__name__}.")
    graph = ServingGraph(model, items)
    request = graph.signature.encode(user, history, candidates, time)
    if len(request.index) > MOST_CANDIDATES:
        raise ValueError(
            f"`candidates` has {len(request.index):,} rows. Explain at most {MOST_CANDIDATES:,} at a time."
        )
    given = RequestTable("history", {} if history is None else history, model.spec.schema.item_id.column)
    shown, past = (each if each.is_unique else pd.RangeIndex(len(each)) for each in (request.index, given.index))
    variants = _Variants(model, graph.inputs(tf.nest.map_structure(tf.constant, request.arrays), traceable=True))

    with recording() as recorded:
        scores = variants.scores([whole := variants.without_event(_NO_EVENT)])[0]
    places = sorted(set().union(*variants.read.values()))
    causes = [("event", past[place], _describe(graph, request.arrays, place)) for place in places]
    causes += [(kind, None, name) for kind, _, name in variants.features]
    others = itertools.chain(map(variants.without_event, places), variants.without_each_feature(whole))
    without = np.concatenate(
        [variants.scores(list(some)) for some in itertools.batched(others, variants.at_once, strict=False)]
    )

    labels = list(model.spec.targets)
    effects = (scores - without).transpose(1, 2, 0)
    order = np.argsort(-np.abs(effects), axis=-1, kind="stable")
    table = pd.DataFrame(causes, columns=["kind", "event", "name"], dtype=object).iloc[order.ravel()]
    table = table.astype({"kind": "str", "name": "str"}).reset_index(drop=True)
    table.insert(0, "label", np.tile(np.repeat(labels, len(causes)), len(shown)))
    table.insert(0, "candidate", shown.to_flat_index().repeat(len(labels) * len(causes)))
    table["effect"] = np.take_along_axis(effects, order, axis=-1).ravel()

    weights = [
        _attention(recorded[layer].numpy(), whole["histories"][name]["age"].shape[1], shown, name, past[read])
        for (name, read), layer in zip(variants.read.items(), model.attention_layers(), strict=False)
    ]
    attention = pd.concat(weights, ignore_index=True) if weights else None
    return Explanation(pd.DataFrame(scores, shown, labels), table, attention)


class _Variants:
    """One encoded request, with something left out.

    Attributes:
        read: For each history, the places among the request's events of those that the model reads.
        features: Each one's kind, part of the inputs, and name.
        at_once: How many variants to score together.
    """

    def __init__(self, model: Ranker, inputs: Inputs) -> None:
        self._model, self._inputs = model, tf.nest.map_structure(np.asarray, inputs)
        self._encodings = model.spec.encodings | {
            "candidates": model.spec.encodings["items"] | model.spec.encodings["candidates"]
        }
        self._limits = model.history_lengths()
        self.read = {
            name: history["place"][0, : min(history["length"][0], self._limits[name])]
            for name, history in self._inputs["histories"].items()
        }
        parts = {"user": "profile", "candidate": "candidates"}
        self.features = [(kind, part, name) for kind, part in parts.items() for name in self._inputs[part]]
        events = 1 + sum(map(len, self.read.values()))
        count = self._inputs["candidates"][model.spec.schema.item_id.name].shape[1]
        self.at_once = max(_PAIRS_AT_ONCE // (events * (events + count)), 1)

    def without_event(self, place: int) -> Inputs:
        """The next older event moves up, as it would in a request."""
        histories = {}
        for name, history in self._inputs["histories"].items():
            gone = history["place"][0] == place
            kept = np.argsort(gone, kind="stable")[: self._limits[name]]
            length = history["length"] - gone[: history["length"][0]].sum()
            events = {key: values for key, values in history.items() if key not in ("length", "place")}
            histories[name] = tf.nest.map_structure(lambda values, kept=kept: values[:, kept], events)
            histories[name]["length"] = np.minimum(length, self._limits[name])
        return self._inputs | {"histories": histories}

    def without_each_feature(self, whole: Inputs) -> Iterator[Inputs]:
        for _, part, name in self.features:
            values = whole[part][name]
            yield whole | {part: whole[part] | {name: np.full_like(values, self._encodings[part][name].neutral)}}

    def scores(self, variants: list[Inputs]) -> np.ndarray:
        """`[variants, candidates, labels]`."""
        inputs = tf.nest.map_structure(lambda *rows: tf.constant(np.concatenate(rows)), *variants)
        return np.stack(list(self._model.predict_step((inputs,)).values()), axis=-1)


def _attention(weights: np.ndarray, width: int, shown: pd.Index, history: str, events: pd.Index) -> pd.DataFrame:
    """The candidates are the last queries, and the events the last keys. Some layers have a row for each candidate."""
    table = weights.astype(np.float32).mean(axis=1).reshape(-1, weights.shape[-1])[-len(shown) :, -width:]
    return pd.DataFrame(
        {
            "candidate": shown.to_flat_index().repeat(len(events)),
            "history": history,
            "event": np.tile(events.to_flat_index(), len(shown)),
            "weight": table[:, : len(events)].ravel(),
        }
    )


def _describe(graph: ServingGraph, arrays: Mapping[str, np.ndarray], place: int) -> str:
    """Such as "item_id 3, category c1, click, 5 min before"."""
    parts = []
    for port in (port for port in graph.signature.ports if port.part == "history"):
        value = arrays[port.name][0, place]
        if port.group == "feedback" and value > 0:
            parts.append(f"{port.feature} {value:g}" if graph.spec.targets[port.feature].numeric else port.feature)
        elif port.group == "items" and port.wire.dtype != "float32":
            value = value.decode() if isinstance(value, bytes) else value
            parts += [] if value == MISSING[port.wire.dtype] else [f"{port.feature} {value}"]
    age = arrays[REQUEST_TIME][0] - arrays[HISTORY_TIME][0, place]
    unit = next((unit for unit, size in _UNITS.items() if age >= size), "s")
    return ", ".join([*parts, f"{age / _UNITS[unit]:.0f} {unit} before"])
