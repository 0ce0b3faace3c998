"""Counts and sums over a history. Attention, which normalises its weights, is poor at both."""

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
    age, mask, counted = ops.cast(history["age"], "float32"), history["mask"], _counted(history)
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
    overall = ops.concatenate([_describe(ops.einsum("bts,btk->bsk", scopes, counted), spec), idle], axis=-1)
    return [overall, _describe(ops.concatenate(matched, axis=2), spec)]


def count_alike(history: dict[str, Any], items: Tensor, ids: Tensor, candidates: Tensor, spec: Spec) -> Tensor:
    """`[B, C, k]`: as `count`, with each event counted by how near its item's vector lies to the candidate's.

    `items` and `candidates` are those vectors, and `ids` are the candidates' item ids.
    """
    likeness = (1 + ops.matmul(_unit(candidates), ops.swapaxes(_unit(items), 1, 2))) / 2
    # Unknown items share one vector, which does not make them alike.
    known = ops.logical_or(ids[..., None] >= FIRST_ID, history["items"][spec.schema.item_id.name][:, None] >= FIRST_ID)
    likeness = ops.square(ops.where(known, likeness, 0))
    counted, fadings = _counted(history), _LIKENESS_FADINGS[:, None, None] ** _ranks(items)[:, None]
    faded = ops.concatenate([counted * fading for fading in ops.unstack(fadings, len(_LIKENESS_FADINGS))], axis=-1)
    counts = []
    for factor in _LIKENESS_FACTORS:
        likeness = ops.square(likeness)
        counts += ops.split(factor * ops.matmul(likeness, faded), len(_LIKENESS_FADINGS), axis=-1)
    return _describe(ops.stack(counts, axis=2), spec)


def lean(history: dict[str, Any], items: Tensor, spec: Spec) -> list[Tensor]:
    """For each label, the `[B, dim]` sum of the items' vectors, each by how far its feedback is above the user's mean.

    A click from a user who clicks on everything says little about the item.
    """
    positives, negatives = ops.split(_counted(history)[..., 1:], 2, axis=-1)
    seen = positives + negatives
    mean = (ops.sum(positives, 1) + _prior(spec)) / (ops.sum(seen, 1) + _PRIOR_EVENTS)
    weights = ops.swapaxes(positives - seen * mean[:, None], 1, 2)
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
    """For each event: itself, then each label's share for it, then against it. Missing feedback is neither."""
    feedback = ops.cast(history["feedback"], "float32")
    parts = [ops.ones_like(feedback[..., :1]), ops.relu(feedback), ops.where(feedback < 0, 0, 1 - feedback)]
    return zero_padding(ops.concatenate(parts, axis=-1), history["mask"])


def _ranks(events: Tensor) -> Tensor:
    return ops.cast(ops.arange(ops.shape(events)[1]), "float32")


def _unit(vectors: Tensor) -> Tensor:
    vectors = ops.cast(vectors, "float32")
    return vectors * ops.rsqrt(ops.sum(vectors**2, axis=-1, keepdims=True) + 1e-4)


def _prior(spec: Spec) -> np.ndarray:
    """Each label's positives among `_PRIOR_EVENTS` usual events."""
    rates = np.array([target.usual_feedback for target in spec.targets.values()], np.float32)
    return _PRIOR_EVENTS * rates.clip(0.01, 0.99)


def _describe(counts: Tensor, spec: Spec) -> Tensor:
    """`[..., scopes, 1 + 2 * labels]` counts to `[..., k]` values, which are 0 where nothing was counted."""
    prior = _prior(spec)
    positives, negatives = ops.split(counts[..., 1:], 2, axis=-1)
    odds = ops.log1p(positives / prior) - ops.log1p(negatives / (_PRIOR_EVENTS - prior))
    values = ops.concatenate([ops.log1p(counts[..., : 1 + len(prior)]), odds], axis=-1) / 2
    return ops.reshape(values, (*ops.shape(values)[:-2], values.shape[-2] * values.shape[-1]))
