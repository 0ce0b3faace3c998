"""The Hierarchical Sequential Transduction Unit."""

from typing import Any

import keras
from keras import ops

from zoo.layers.arguments import Shape, Tensor, require_divisor, require_positive, require_rate
from zoo.layers.masking import MaskedLayer, zero_padding
from zoo.layers.normalization import LayerNorm
from zoo.layers.projection import Projection
from zoo.layers.recording import recorded

_LAST_TIME_BUCKET = 128
_TIME_BUCKET_WIDTH = 0.301
_UNSEEN = -1e4  # whose SiLU is 0
_BANDS, _NARROWEST_BAND = 4, 64


@keras.saving.register_keras_serializable(package="zoo")
class HstuEncoder(MaskedLayer):
    """A causal encoder with pointwise attention, read at the candidates (Zhai et al., arXiv:2402.17152). A block is

        U, V, Q, K = split(SiLU(LayerNorm(X) W1))
        A = mask * SiLU(Q K^T + position bias + time bias) / N
        X <- X + (LayerNorm(A V) * U) W2

    An event sees itself and older events. A candidate sees all events and itself, so they are encoded only once.

    Args:
        length: N, and the longest distance with a position bias of its own. The sequence may have any length.
        heads: Attention heads. They must divide the width.
        blocks: How many blocks. The last computes the candidates' rows alone.
        dropout: The share of each block's change to drop in training.

    Call arguments:
        candidates: `[B, C, d]`.
        sequence: `[B, T, d]`, newest first.
        ages: `[B, T]`, in seconds before the candidates.
        mask: `[B, T]`, true for real events.

    Returns:
        `[B, C, d]`.

    Example:
        >>> ages, mask = ops.zeros((2, 5)), ops.ones((2, 5), "bool")
        >>> HstuEncoder(length=5, heads=2)(ops.ones((2, 3, 8)), ops.ones((2, 5, 8)), ages, mask).shape
        TensorShape([2, 3, 8])
    """

    def __init__(self, length: int, heads: int = 4, blocks: int = 2, dropout: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})  # ages keep their precision
        require_positive(length=length, heads=heads, blocks=blocks)
        require_rate(dropout=dropout)
        self.length = length
        self.blocks = [HstuBlock(length, heads, dropout, dtype=self.dtype_policy) for _ in range(blocks)]

    def build(self, candidates_shape: Shape) -> None:
        for block in self.blocks:
            block.build(candidates_shape)

    def call(self, candidates: Tensor, sequence: Tensor, ages: Tensor, mask: Tensor, training: bool = False) -> Tensor:
        mask = ops.cast(mask, "bool")
        sequence, ages = zero_padding(sequence, mask), ops.where(mask, ages, ops.zeros((), ages.dtype))
        rank = ops.arange(ops.shape(mask)[1], dtype="int64")
        to_candidates = self._relate((rank + 1)[None], ages[:, None], mask)
        to_events = [
            self._relate(rank[seen] - rank[rows, None], ages[:, None, seen] - ages[:, rows, None], mask[:, seen])
            for rows, seen in (_bands(sequence.shape[1]) if self.blocks[1:] else [])
        ]
        for block in self.blocks:
            relation = None if block is self.blocks[-1] else to_events
            candidates, sequence = block(candidates, sequence, to_candidates, relation, training=training)
        return candidates

    def _relate(self, distance: Tensor, gap: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each query and event: their position bias's place, their time bias's, and whether the query sees it."""
        bucket = ops.cast(ops.log(ops.maximum(ops.cast(gap, "float32"), 1)) / _TIME_BUCKET_WIDTH, "int64")
        seen = ops.logical_and(distance >= 0, mask[:, None])
        return ops.clip(distance, 0, self.length), ops.minimum(bucket, _LAST_TIME_BUCKET), seen

    def compute_output_spec(self, candidates: Tensor, *args: Any, **kwargs: Any) -> keras.KerasTensor:
        return keras.KerasTensor(candidates.shape, self.compute_dtype)


def _bands(length: int | None) -> list[tuple[slice, slice]]:
    """Runs of events, each with the events that it can see. Skipping newer runs spares most of the masked half."""
    if length is None or length < 2 * _NARROWEST_BAND:
        return [(slice(None), slice(None))]
    size = -(-length // min(length // _NARROWEST_BAND, _BANDS))
    return [(slice(start, start + size), slice(start, None)) for start in range(0, length, size)]


class HstuBlock(MaskedLayer):
    """Updates the candidates and, given the events' relation to each other, the sequence."""

    def __init__(self, length: int, heads: int, dropout: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.length, self.heads, self.rate = length, heads, dropout

    def build(self, candidates_shape: Shape) -> None:
        self.width, dtype = candidates_shape[-1], self.dtype_policy
        require_divisor(self.width, heads=self.heads)
        self.input_norm = LayerNorm(epsilon=1e-6, dtype=dtype)
        self.widen = Projection(4 * self.width, "silu", use_bias=False, dtype=dtype)
        self.context_norm = LayerNorm(epsilon=1e-6, dtype=dtype)
        self.merge = Projection(self.width, dtype=dtype)
        self.dropout = keras.layers.Dropout(self.rate, dtype=dtype)
        for layer in (self.input_norm, self.widen, self.context_norm, self.merge):
            layer.build(candidates_shape)
        self.position = self.add_weight(name="position", shape=(self.length + 1,), initializer="zeros")
        self.time = self.add_weight(name="time", shape=(_LAST_TIME_BUCKET + 1,), initializer="zeros")

    def call(
        self, candidates: Tensor, sequence: Tensor, to_candidates: Any, to_events: Any, training: bool = False
    ) -> tuple[Tensor, Tensor]:
        gate, value, query, key = self._project(sequence)
        own_gate, own_value, own_query, own_key = self._project(candidates)
        itself = ops.silu(ops.sum(own_query * own_key, axis=-1, keepdims=True) + self.position[0] + self.time[0])
        context = self._attend(own_query, key, value, *to_candidates) + itself * own_value
        candidates += self._change(context, own_gate, training)
        if to_events is not None:
            bands = [
                self._attend(query[:, :, rows], key[:, :, seen], value[:, :, seen], *relation)
                for (rows, seen), relation in zip(_bands(sequence.shape[1]), to_events, strict=True)
            ]
            sequence += self._change(ops.concatenate(bands, axis=2), gate, training)
        return candidates, sequence

    def _project(self, tokens: Tensor) -> list[Tensor]:
        """U, V, Q and K, each `[B, heads, tokens, d / heads]`."""
        parts = self.widen(self.input_norm(tokens))
        parts = ops.reshape(parts, (*ops.shape(tokens)[:2], 4, self.heads, self.width // self.heads))
        return ops.unstack(ops.transpose(parts, (2, 0, 3, 1, 4)))

    def _attend(
        self, query: Tensor, key: Tensor, value: Tensor, distance: Tensor, bucket: Tensor, seen: Tensor
    ) -> Tensor:
        # The heads share the bias, so it is the cheaper place for the mask.
        bias = ops.where(seen, ops.take(self.position, distance) + ops.take(self.time, bucket), _UNSEEN)
        weights = ops.silu(ops.matmul(query, ops.swapaxes(key, 2, 3)) + bias[:, None])
        return ops.matmul(recorded(self, weights), value)

    def _change(self, context: Tensor, gate: Tensor, training: bool) -> Tensor:
        batch, _, count, _ = ops.shape(context)
        context, gate = (ops.reshape(ops.swapaxes(each, 1, 2), (batch, count, self.width)) for each in (context, gate))
        return self.dropout(self.merge(self.context_norm(context / self.length) * gate), training=training)
