"""Counts and sums over a history. Attention, which normalises its weights, is poor at both."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from zoo.features.base import FIRST_ID
from zoo.layers.arguments import Tensor
from zoo.layers.masking import zero_padding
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


def count(history: dict[str, Any], candidates: dict[str, Tensor], spec: Spec) -> list[Tensor]:
    """How many events each scope holds, how many got each label, and each label's log-odds.

    Returns:
        `[B, k]` for each scope, with the time since the latest event; and `[B, C, k]` for the events that share
        the candidate's item, one of its categories, or its rarest tag.
    """
    age, feedback = ops.cast(history["age"], "float32"), ops.cast(history["feedback"], "float32")
    mask = history["mask"]
    rates = [target.usual_feedback for target in spec.targets.values()]
    # For each event: itself, then each label's share for it, then against it. Missing feedback is neither.
    against = ops.where(feedback < 0, 0, 1 - feedback)
    counted = zero_padding(ops.concatenate([ops.ones_like(age)[..., None], ops.relu(feedback), against], axis=-1), mask)
    within = ops.logical_and(age[..., None] < _SCOPES[:, 0], _ranks(age)[:, None] < _SCOPES[:, 1])
    by_rank = ops.ones_like(age)[..., None] * _RANK_FADINGS ** _ranks(age)[:, None]
    scopes = ops.concatenate([ops.cast(within, "float32"), by_rank, 1 / (1 + age[..., None] / _AGE_FADINGS)], axis=-1)
    scoped = scopes[..., :_MATCHED_SCOPES, None] * counted[:, :, None, :]
    idle = ops.clip(ops.log1p(ops.where(mask[:, :1], age[:, :1], 0) / 1000) - _IDLE_STEPS, 0, 1)

    matched = []
    for name, encoding in spec.encodings["items"].items():
        if not encoding.rows:
            continue
        ids, past = candidates[name], history["items"][name][:, None]
        if encoding.shape:
            ids = ops.max(ids, axis=-1)
            same = ops.any(ops.equal(ids[..., None, None], past), axis=-1)
        else:
            same = ops.equal(ids[..., None], past)
        same = ops.logical_and(same, ids[..., None] >= FIRST_ID)  # two unknown ids are not the same id
        matched.append(ops.einsum("bct,btsk->bcsk", ops.cast(same, "float32"), scoped))
    overall = ops.concatenate([_describe(ops.einsum("bts,btk->bsk", scopes, counted), rates), idle], axis=-1)
    return [overall, _describe(ops.concatenate(matched, axis=2), rates)]


def pool(history: EmbeddedHistory) -> list[Tensor]:
    """Three `[B, dim]` sums of the tokens: even, fading with age, and fading with rank.

    Each has weights of unit length, so that it grows with the evidence but stays in range.
    """
    age = ops.cast(history.age, "float32")
    weights = [ops.ones_like(age), 1 / (1 + age / _MINUTE), ops.ones_like(age) * _RANK_DECAY ** _ranks(age)]
    masked = ops.where(history.mask[:, None], ops.stack(weights, axis=1), 0)
    masked *= ops.rsqrt(ops.sum(masked**2, axis=-1, keepdims=True) + 1e-3)
    return ops.unstack(ops.matmul(ops.cast(masked, history.tokens.dtype), history.tokens), axis=1)


def _ranks(age: Tensor) -> Tensor:
    return ops.cast(ops.arange(ops.shape(age)[1]), "float32")


def _describe(counts: Tensor, rates: Sequence[float]) -> Tensor:
    """`[..., scopes, 1 + 2 * labels]` counts to `[..., k]` values, which are 0 where nothing was counted."""
    prior = _PRIOR_EVENTS * np.clip(np.array(rates, np.float32), 0.01, 0.99)
    positives, negatives = ops.split(counts[..., 1:], 2, axis=-1)
    odds = ops.log1p(positives / prior) - ops.log1p(negatives / (_PRIOR_EVENTS - prior))
    values = ops.concatenate([ops.log1p(counts[..., : 1 + len(rates)]), odds], axis=-1) / 2
    return ops.reshape(values, (*ops.shape(values)[:-2], values.shape[-2] * values.shape[-1]))
