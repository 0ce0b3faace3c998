"""CCFormer's relative encoding of time and position."""

import math
from typing import Any

import keras
from keras import ops

from zoo.layers.arguments import Shape, Tensor, require_positive
from zoo.layers.masking import MaskedLayer, group, ungroup, zero_padding


@keras.saving.register_keras_serializable(package="zoo")
class LocalTimePosition(MaskedLayer):
    """Mixes each group of m neighbouring events by their gaps in time and position (Wang et al., arXiv:2607.28070).

        out[i] = sum over valid j of (alpha * beta ** (abs(t[i] - t[j]) ** gamma) + w[i - j + m - 1]) * S[j]

    There is no softmax. `alpha` and `gamma` are the softplus of their weights.

    Args:
        group_size: m. The sequence may have any length.
        beta: What is left of the time term after a gap of one unit, between 0 and 1.

    Call arguments:
        sequence: `[B, T, d]`.
        timestamps: `[B, T]`, in any one unit. They are subtracted before any cast, so pass integers or ages:
            float32 resolves today's Unix times to 128 seconds.
        mask: `[B, T]`, true for real events.

    Returns:
        `[B, T, d]`, zero on padding.

    Example:
        >>> LocalTimePosition(group_size=4)(ops.ones((2, 5, 8)), ops.zeros((2, 5)), ops.ones((2, 5), "bool")).shape
        TensorShape([2, 5, 8])
    """

    def __init__(self, group_size: int = 8, beta: float = 0.9, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})  # times keep their precision
        require_positive(group_size=group_size)
        if not 0 < beta < 1:
            raise ValueError(f"`beta` must lie between 0 and 1. Received: beta={beta!r}")
        self.group_size, self.beta = group_size, beta

    def build(self, sequence_shape: Shape) -> None:
        options = {"initializer": "zeros", "autocast": False}
        self.raw_alpha = self.add_weight(name="raw_alpha", shape=(), **options)
        self.raw_gamma = self.add_weight(name="raw_gamma", shape=(), **options)
        self.position = self.add_weight(name="position", shape=(2 * self.group_size - 1,), **options)

    def call(self, sequence: Tensor, timestamps: Tensor, mask: Tensor) -> Tensor:
        size = self.group_size
        times = group(timestamps, size)
        gaps = ops.cast(ops.abs(times[..., :, None] - times[..., None, :]), self.variable_dtype)
        valid = group(ops.cast(mask, "bool"), size)
        pairs = ops.logical_and(valid[..., :, None], valid[..., None, :])

        # A zero gap stays out of the logarithm, whose gradient there is not finite.
        apart = ops.logical_and(pairs, gaps > 0)
        powered = ops.where(apart, ops.exp(ops.softplus(self.raw_gamma) * ops.log(ops.where(apart, gaps, 1))), 0)
        offsets = ops.arange(size)[:, None] - ops.arange(size) + size - 1
        weights = ops.softplus(self.raw_alpha) * ops.exp(math.log(self.beta) * powered)
        weights = ops.where(pairs, weights + ops.take(self.position, offsets), 0)

        events = group(zero_padding(ops.cast(sequence, self.compute_dtype), mask), size)
        return ungroup(ops.matmul(ops.cast(weights, self.compute_dtype), events), mask)

    def compute_output_shape(self, sequence_shape: Shape) -> Shape:
        return sequence_shape
