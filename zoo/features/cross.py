"""Combinations of features."""

import math
from collections.abc import Sequence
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
        return FIRST_ID + min(math.prod(map(_size, encodings)), self.buckets)

    def encode(self, encodings: Sequence[Encoding], parts: Sequence[tf.Tensor]) -> tf.Tensor:
        """The combination's row, from its encoded parts, which broadcast."""
        hashed = math.prod(map(_size, encodings)) > self.buckets
        combined, known = np.int64(0), np.True_
        for encoding, ids in zip(encodings, parts, strict=True):
            if isinstance(encoding, Quantiles):  # the last edge that it has reached, or one more if it is missing
                edge = tf.cast(ids * encoding.bins + 1e-3, tf.int64)
                ids = FIRST_ID + tf.where(ids < 0, np.int64(encoding.bins + 1), edge)
            combined = (ids - FIRST_ID + combined * (_MULTIPLIER if hashed else _size(encoding))) % _PRIME
            known = (ids >= FIRST_ID) & known
        return tf.where(known, FIRST_ID + combined % self.buckets, np.int64(UNKNOWN))


def _size(encoding: Encoding) -> int:
    return encoding.bins + 2 if isinstance(encoding, Quantiles) else encoding.rows - FIRST_ID
