"""Counts and sums over a history. Attention, which normalises its weights, is poor at both."""

from typing import Any

import numpy as np
from keras import ops

from zoo.features.base import FIRST_ID
from zoo.layers.arguments import Tensor
from zoo.models.fields import EmbeddedHistory
from zoo.spec import Spec

SUMS = 3  # how many `pool` returns
_MINUTE = 60_000
_HOUR = 60 * _MINUTE
# A scope holds the events younger than an age and nearer than a rank. The first three are also matched.
_SCOPES = np.array(
    [(np.inf, np.inf), (_HOUR, np.inf), (np.inf, 1), (np.inf, 3), (np.inf, 10)]
    + [(age, np.inf) for age in (_MINUTE, 10 * _MINUTE, 24 * _HOUR)],
    np.float32,
)
_MATCHED_SCOPES = 3
# In further scopes, an event counts for less with each rank, or with its age in milliseconds.
_RANK_FADINGS = np.array([0.8, 0.93, 0.98], np.float32)
_AGE_FADINGS = np.array([1e4, 3e5, 6e6, 2e8], np.float32)
_IDLE_STEPS = np.arange(16, dtype=np.float32)
_PRIOR_EVENTS = 2.0
_RANK_DECAY = 0.7
# An event counts as like a candidate by these powers of `(1 + cosine) / 2`, times the factors, which keep the
# narrower counts above the prior.
_LIKENESS_FACTORS = 2.0, 5.0, 15.0  # for the powers 4, 8 and 16
_LIKENESS_FADINGS = np.array([1, 0.9], np.float32)


def count(history: dict[str, Any], candidates: dict[str, Tensor], spec: Spec) -> list[Tensor]:
    """How many events each scope holds, how many got each label, and each label's log-odds.

    Returns:
        `[B, k]` for each scope, with the time since the latest event; and `[B, C, k]` for the events that share
        the candidate's item, one of its categories, or its rarest tag.
    """
    age, counted = ops.cast(history["age"], "float32")[:, None], _counted(history)
    ranks = _ranks(history["age"])
    within = ops.logical_and(age < _SCOPES[:, :1], ranks < _SCOPES[:, 1:])
    by_rank = ops.ones_like(age) * _RANK_FADINGS[:, None] ** ranks
    scopes = ops.concatenate([ops.cast(within, "float32"), by_rank, 1 / (1 + age / _AGE_FADINGS[:, None])], axis=1)
    scoped = _scope(counted, scopes[:, :_MATCHED_SCOPES])
    idle = ops.clip(ops.log1p(age[..., 0] / 1000) - _IDLE_STEPS, 0, 1)

    matched = []
    for name, encoding in spec.encodings["items"].items():
        if not encoding.rows:
            continue
        ids, past = candidates[name], history["items"][name][:, None]
        if encoding.shape:
            ids = ops.max(ids, axis=-1)
        ids = ops.where(ids >= FIRST_ID, ids, ops.full((), -1, ids.dtype))[
            ..., None
        ]  # two unknown ids are not the same
        same = ops.any(ops.equal(ids[..., None], past), axis=-1) if encoding.shape else ops.equal(ids, past)
        matched.append(ops.matmul(ops.cast(same, "float32"), scoped))
    overall = ops.reshape(ops.matmul(scopes, ops.swapaxes(counted, 1, 2)), (-1, scopes.shape[1] * counted.shape[1]))
    return [ops.concatenate([_describe(overall, spec), idle], axis=-1), _describe(ops.concatenate(matched, -1), spec)]


def count_alike(history: dict[str, Any], items: Tensor, ids: Tensor, candidates: Tensor, spec: Spec) -> Tensor:
    """`[B, C, k]`: as `count`, with each event counted by how near its item's vector lies to the candidate's.

    `items` and `candidates` are those vectors, and `ids` are the candidates' item ids.
    """
    items = ops.cast(items, "float32")
    candidates = ops.cast(candidates, "float32")
    # The products are scaled, not the items, of which that would make a copy.
    products = ops.matmul(candidates * _inverse_length(candidates)[..., None], ops.swapaxes(items, 1, 2))
    likeness = 0.5 + products * (_inverse_length(items) / 2)[:, None]
    # Unknown items share one vector, which does not make them alike.
    known = ops.logical_or(ids[..., None] >= FIRST_ID, history["items"][spec.schema.item_id.name][:, None] >= FIRST_ID)
    likeness = ops.square(ops.where(known, likeness, 0))
    faded = _scope(_counted(history), (_LIKENESS_FADINGS[:, None] ** _ranks(items))[None])
    counts = []
    for factor in _LIKENESS_FACTORS:
        likeness = ops.square(likeness)
        counts.append(factor * ops.matmul(likeness, faded))
    return _describe(ops.concatenate(counts, axis=-1), spec)


def lean(history: dict[str, Any], items: Tensor, spec: Spec) -> list[Tensor]:
    """For each label, the `[B, dim]` sum of the items' vectors, each by how far its feedback is above the user's mean.

    A click from a user who clicks on everything says little about the item.
    """
    positives, negatives = ops.split(_counted(history)[:, 1:], 2, axis=1)
    seen = positives + negatives
    mean = (ops.sum(positives, -1) + _prior(spec)) / (ops.sum(seen, -1) + _PRIOR_EVENTS)
    weights = positives - seen * mean[..., None]
    weights *= 2 * ops.rsqrt(ops.sum(weights**2, axis=-1, keepdims=True) + 1)
    return ops.unstack(ops.matmul(ops.cast(weights, items.dtype), items), axis=1)


def pool(history: EmbeddedHistory) -> list[Tensor]:
    """Three `[B, dim]` sums of the tokens: even, fading with age, and fading with rank.

    Each has weights of unit length, so that it grows with the evidence but stays in range.
    """
    age = ops.cast(history.age, "float32")
    weights = [ops.ones_like(age), 1 / (1 + age / _MINUTE), ops.ones_like(age) * _RANK_DECAY ** _ranks(age)]
    masked = ops.where(history.mask[:, None], ops.stack(weights, axis=1), 0)
    masked *= ops.rsqrt(ops.sum(masked**2, axis=-1, keepdims=True) + 1e-3)
    return ops.unstack(ops.matmul(ops.cast(masked, history.tokens.dtype), history.tokens), axis=1)


def _counted(history: dict[str, Any]) -> Tensor:
    """For each event: itself, then each label's share for it, then against it. Missing feedback is neither.

    It is `[B, k, T]`: a CPU's vector instructions need a long last axis.
    """
    feedback = ops.swapaxes(ops.cast(history["feedback"], "float32"), 1, 2)
    parts = [ops.ones_like(feedback[:, :1]), ops.relu(feedback), ops.where(feedback < 0, 0, 1 - feedback)]
    return ops.where(history["mask"][:, None], ops.concatenate(parts, axis=1), 0)


def _scope(counted: Tensor, scopes: Tensor) -> Tensor:
    """`[B, T, scopes * k]`: what is counted, under each of the `[B, scopes, T]` weights in turn."""
    return ops.swapaxes(ops.concatenate([counted * each for each in ops.split(scopes, scopes.shape[1], 1)], 1), 1, 2)


def _ranks(events: Tensor) -> Tensor:
    return ops.cast(ops.arange(ops.shape(events)[1]), "float32")


def _inverse_length(vectors: Tensor) -> Tensor:
    return ops.rsqrt(ops.sum(ops.square(vectors), axis=-1) + 1e-4)


def _prior(spec: Spec) -> np.ndarray:
    """Each label's positives among `_PRIOR_EVENTS` usual events."""
    rates = np.array([target.usual_feedback for target in spec.targets.values()], np.float32)
    return _PRIOR_EVENTS * rates.clip(0.01, 0.99)


def _describe(counts: Tensor, spec: Spec) -> Tensor:
    """`[..., scopes * (1 + 2 * labels)]` counts to as many values, which are 0 where nothing was counted."""
    prior, shape = _prior(spec), ops.shape(counts)
    counts = ops.reshape(counts, (-1, 1 + 2 * len(prior)))
    positives, negatives = ops.split(counts[:, 1:], 2, axis=-1)
    odds = ops.log1p(positives / prior) - ops.log1p(negatives / (_PRIOR_EVENTS - prior))
    return ops.reshape(ops.concatenate([ops.log1p(counts[:, : 1 + len(prior)]), odds], axis=-1) / 2, shape)
