"""Combinations of features."""

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from zoo.arguments import require_count
from zoo.configs import Storable
from zoo.features.base import FIRST_ID, UNKNOWN, Encoding
from zoo.features.hashed import MAX_BUCKETS
from zoo.features.numeric import Quantiles

_PRIME, _MULTIPLIER = 2**31 - 1, 1_583_458_089


@dataclass(frozen=True, init=False)
class Cross(Storable):
    """An embedding for each combination of other features' values, such as gender by category. The head reads it.

    The model makes it from those features, so a request does not carry it and it may stand in any of the schema's
    lists. If one of the values is unknown, so is the combination.

    Args:
        features: The names of two or more of the schema's features: categories, hashed or numeric ones, "hour"
            or "weekday". `Cross("gender", "category")` and `Cross(["gender", "category"])` are the same.
        buckets: If there are more combinations than this, they are hashed to this many rows.
    """

    features: tuple[str, ...]
    buckets: int

    def __init__(self, features: str | Sequence[str], *more: str, buckets: int = 100_000) -> None:
        names = (features, *more) if isinstance(features, str) else (*features, *more)
        if len(names) < 2 or not all(isinstance(name, str) for name in names):
            raise ValueError(f"A Cross needs the names of two or more features. Received: {names}")
        require_count("buckets", buckets, MAX_BUCKETS)
        object.__setattr__(self, "features", names)
        object.__setattr__(self, "buckets", buckets)

    def rows(self, encodings: Sequence[Encoding]) -> int:
        return (
            FIRST_ID + min(math.prod(map(_size, encodings)), self.buckets) + self.buckets * self._overflows(encodings)
        )

    def encode(self, encodings: Sequence[Encoding], parts: Sequence[tf.Tensor]) -> tf.Tensor:
        """The combination's row, from its encoded parts, which broadcast."""
        sizes = list(map(_size, encodings))
        places = [_place(encoding, ids) for encoding, ids in zip(encodings, parts, strict=True)]

        def combined(factors: Iterable[int]) -> tf.Tensor:
            total = np.int64(0)
            for place, factor in zip(places, factors, strict=False):
                total = (place + total * factor) % _PRIME
            return total % self.buckets

        hashing = itertools.repeat(_MULTIPLIER)
        row = combined(hashing if math.prod(sizes) > self.buckets else sizes)
        if self._overflows(encodings):
            laid_out = functools.reduce(operator.and_, map(operator.lt, places, sizes, strict=True))
            row = tf.where(laid_out, row, math.prod(sizes) + combined(hashing))
        known = functools.reduce(operator.and_, (place >= 0 for place in places))
        return tf.where(known, FIRST_ID + row, np.int64(UNKNOWN))

    def _overflows(self, encodings: Sequence[Encoding]) -> bool:
        """Whether each combination had a row, and an update has added values. Theirs are hashed to further rows."""
        grown = any(getattr(encoding, "first_size", None) is not None for encoding in encodings)
        return grown and math.prod(map(_size, encodings)) <= self.buckets


def _place(encoding: Encoding, ids: tf.Tensor) -> tf.Tensor:
    """From 0, or negative if the value is unknown."""
    if isinstance(encoding, Quantiles):  # the last edge that it has reached, or one more if it is missing
        return tf.where(ids < 0, np.int64(encoding.bins + 1), tf.cast(ids * encoding.bins + 1e-3, tf.int64))
    return ids - FIRST_ID


def _size(encoding: Encoding) -> int:
    """How many values it had when the model was made."""
    if isinstance(encoding, Quantiles):
        return encoding.bins + 2
    first_size = getattr(encoding, "first_size", None)
    return encoding.rows - FIRST_ID if first_size is None else first_size
