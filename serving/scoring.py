"""Scores a request in this process, through the graph that an export holds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd
import tensorflow as tf

from zoo.models import Ranker
from zoo.serving.graph import ServingGraph


def score(
    model: Ranker,
    *,
    user: Mapping[str, Any],
    history: pd.DataFrame | None,
    candidates: pd.DataFrame,
    time: Any = None,
) -> pd.DataFrame:
    """What `zoo.serving.Client.score` would answer for this model, with the same arguments."""
    if not hasattr(model, "_scorer"):
        model._scorer = _Scorer(ServingGraph(model))  # kept with the model, so that the graph is traced once
    return model._scorer(user, history, candidates, time)


class _Scorer:
    def __init__(self, graph: ServingGraph) -> None:
        self._signature = graph.signature
        self._scores = tf.function(graph.scores, input_signature=[graph.input_signature], autograph=False)

    def __call__(self, user: Any, history: Any, candidates: pd.DataFrame, time: Any) -> pd.DataFrame:
        return self._signature.decode(self._scores(self._signature.encode(user, history, candidates, time)), candidates)
