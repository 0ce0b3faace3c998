"""Values that share a table of a fixed size."""

from dataclasses import dataclass

import tensorflow as tf

from zoo.arguments import require_count
from zoo.features.base import FIRST_ID, Column, Encoding, Wire
from zoo.features.ids import Identifier
from zoo.times import Clock

MAX_BUCKETS = 2**28


@dataclass(frozen=True)
class Hashed(Identifier):
    """A category without a vocabulary: each value, new ones too, is hashed to one of `buckets` rows."""

    buckets: int = 100_000

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("buckets", self.buckets, MAX_BUCKETS)

    def learn(self, training: Column, wire: Wire, clock: Clock) -> Encoding:
        return Hashes(wire, self.buckets)


@dataclass(frozen=True, eq=False, repr=False)
class Hashes(Encoding):
    buckets: int

    @property
    def rows(self) -> int:
        return FIRST_ID + self.buckets

    def encode(self, raw: tf.Tensor) -> tf.Tensor:
        text = raw if self.wire.dtype == "string" else tf.strings.as_string(raw)
        return FIRST_ID + tf.strings.to_hash_bucket_fast(text, self.buckets)
