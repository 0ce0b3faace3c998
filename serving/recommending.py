"""Retrieves, then ranks."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from scipy import special

from zoo.arguments import require_count
from zoo.labels import Label
from zoo.serving.dialogue import Dialogue, Steps
from zoo.serving.request_table import Rows
from zoo.serving.retrieval_signature import RETRIEVAL_SCORE


def retrieve(
    retriever: Dialogue, user: Mapping[str, Any], history: Rows | None, count: int, exclude_seen: bool, time: Any
) -> Steps[pd.DataFrame]:
    request = {"user": user, "history": history, "count": count, "exclude_seen": exclude_seen, "time": time}
    return (yield from retriever.score([request], "retriever"))[0]


def recommend(
    retriever: Dialogue,
    ranker: Dialogue,
    user: Mapping[str, Any],
    history: Rows | None,
    k: int,
    count: int,
    exclude_seen: bool,
    by: str | None,
    time: Any,
) -> Steps[pd.DataFrame]:
    require_count("k", k)
    require_count("count", count)
    known = yield from ranker.known()
    schema = known.signature.schema
    if by not in (None, *schema.targets):
        raise ValueError(f"`by` must be one of the ranker's labels, {list(schema.targets)}. Received: {by=}")
    if needed := [name for name in schema.features["candidates"] if name != RETRIEVAL_SCORE]:
        raise ValueError(f"The ranker needs each candidate's {needed}. Call `retrieve`, add them, and call `score`.")
    found = yield from retrieve(retriever, user, history, max(count, k), exclude_seen, time)
    if found.empty:
        scores = pd.DataFrame(columns=list(schema.targets), dtype="float32")
        scores.attrs["version"] = known.version
    else:
        (scores,) = yield from ranker.score([{"user": user, "history": history, "candidates": found, "time": time}])
    merit = scores[label := by or scores.columns[0]]
    if schema.negatives and isinstance(schema.targets[label], Label):
        # Such a ranker has only learned to tell an item from random ones, and not how likely it is to come next.
        merit = special.logit(merit) + found[RETRIEVAL_SCORE]
    best = merit.sort_values(ascending=False, kind="stable").index[:k]
    ranked = pd.concat([found, scores], axis=1).loc[best].reset_index(drop=True)
    ranked.attrs = {"version": scores.attrs["version"], "retriever_version": found.attrs["version"]}
    return ranked
