"""Scores a request in this process, through the graph that an export holds."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import tensorflow as tf

from zoo.models import Ranker
from zoo.serving.graph import ServingGraph
from zoo.serving.request_table import Rows


def score(
    model: Ranker,
    *,
    user: Mapping[str, Any],
    history: Rows | None,
    candidates: Rows,
    time: Any = None,
    items: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """What `zoo.serving.Client.score` would answer, with the same arguments, for `export(model, items=items)`."""
    # Kept with the model, so that the graph is traced once.
    if not hasattr(model, "_scorer") or not model._scorer.has_items(items):
        model._scorer = _Scorer(model, items)
    return model._scorer(user, history, candidates, time)


class _Scorer:
    def __init__(self, model: Ranker, items: pd.DataFrame | None) -> None:
        graph = ServingGraph(model, items)
        self._items = None if items is None else items.copy()
        self._signature = graph.signature
        self._scores = tf.function(graph.scores, input_signature=[graph.input_signature], autograph=False)

    def has_items(self, items: pd.DataFrame | None) -> bool:
        return items is None if self._items is None else self._items.equals(items)

    def __call__(self, *arguments: Any) -> pd.DataFrame:
        request = self._signature.encode(*arguments)
        return self._signature.decode(self._scores(request.arrays), request)
