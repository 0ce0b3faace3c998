"""The retriever."""

import dataclasses
from typing import Any

import keras
from keras import ops

from zoo.features import Cross
from zoo.layers import Projection
from zoo.layers.arguments import Tensor, require_positive, require_rate
from zoo.models.configured import Configured
from zoo.models.embedder import Embedder
from zoo.models.event_tokens import EventTokens
from zoo.models.summaries import pool
from zoo.models.visibility import visible
from zoo.spec import Spec


class TwoTower(Configured):
    """A vector for a request and one for each item, whose dot product says how likely the item is to come next.

    An item's vector is the sum of its embeddings. A request's comes from the user, the context, and sums of the
    history's tokens, all embedded as a ranker's are. `zoo.retrieval.train` makes and trains one.

    Args:
        spec: `data.spec`.
        dim: The width of the vectors.
        hidden: That of the request's hidden layer.
        dropout: The share of its inputs to drop in training.
        id_dropout: As for `Ranker`.
    """

    def __init__(
        self, spec: Spec, *, dim: int = 64, hidden: int = 256, dropout: float = 0.2, id_dropout: float = 0.02
    ) -> None:
        require_positive(dim=dim, hidden=hidden)
        require_rate(dropout=dropout, id_dropout=id_dropout)
        super().__init__(autocast=False)
        self.spec = spec
        self.embedder = Embedder(_without_pairs(spec), dim, id_dropout, name="embedder")
        self.event_tokens = [EventTokens(spec.feedback_has_gaps, "age") for _ in spec.histories]
        self.dropout = keras.layers.Dropout(dropout)
        self.widen, self.narrow = Projection(hidden, "relu"), Projection(dim)

    @property
    def tables(self) -> keras.layers.Layer:
        return self.embedder.tables

    def call(self, inputs: dict[str, Any], labels: Any = None) -> dict[str, Tensor]:
        """`[B, dim]` "requests", and `[B, C, dim]` "candidates" with their "ids"."""
        histories = {name: visible(inputs["histories"][name], self.spec) for name in self.spec.histories}
        vectors = self.embedder({**inputs, "histories": histories})
        parts = list(vectors.profile)
        for to_tokens, *sources in zip(
            self.event_tokens, histories.values(), vectors.items, vectors.events, strict=True
        ):
            parts += pool(to_tokens.embed(*sources))
        known = self.dropout(ops.concatenate(parts, axis=-1))
        requests = self.narrow(ops.concatenate([known, self.widen(known)], axis=-1))
        ids = inputs["candidates"][self.spec.schema.item_id.name]
        return {"requests": requests, "candidates": vectors.candidates, "ids": ids}

    def _total_loss(self, labels: Any, outputs: Any, weights: Tensor) -> Tensor:
        raise ValueError("A retriever is trained by zoo.retrieval.train, and answers through Client.retrieve.")


def _without_pairs(spec: Spec) -> Spec:
    """Neither tower can see what depends on both the user and the item."""
    roles = "user_features", "item_features", "context_features", "event_features"
    kept: Any = {role: [each for each in getattr(spec.schema, role) if not isinstance(each, Cross)] for role in roles}
    schema = dataclasses.replace(spec.schema, candidate_features=(), **kept)
    return dataclasses.replace(spec, schema=schema, encodings=spec.encodings | {"candidates": {}})
