"""CCFormer's replacement for self-attention."""

from typing import Any

import keras
from keras import ops

from zoo.layers.arguments import Shape, Tensor, require_divisor, require_positive
from zoo.layers.masking import MaskedLayer, group, ungroup, zero_padding


@keras.saving.register_keras_serializable(package="zoo")
class SubspaceMixing(MaskedLayer):
    """Mixes blocks of m neighbouring events by n channels (Wang et al., arXiv:2607.28070).

    Each block, flattened to x, becomes `(silu(x Wg) * (x Wv)) Wo`. Each of the d / n channel groups has its
    own weights, which all groups of events share.

    Args:
        group_size: m. The sequence may have any length.
        channel_width: n. It must divide the width.
        expansion: The hidden width, as a multiple of m * n.

    Call arguments:
        sequence: `[B, T, d]`.
        mask: `[B, T]`, true for real events.

    Returns:
        `[B, T, d]`, zero on padding.

    Example:
        >>> SubspaceMixing(group_size=4, channel_width=2)(ops.ones((2, 5, 8)), ops.ones((2, 5), "bool")).shape
        TensorShape([2, 5, 8])
    """

    def __init__(self, group_size: int = 8, channel_width: int = 8, expansion: int = 2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_positive(group_size=group_size, channel_width=channel_width, expansion=expansion)
        self.group_size, self.channel_width, self.expansion = group_size, channel_width, expansion

    def build(self, sequence_shape: Shape) -> None:
        require_divisor(sequence_shape[-1], channel_width=self.channel_width)
        groups, block = sequence_shape[-1] // self.channel_width, self.group_size * self.channel_width

        def weight(name: str, inputs: int, outputs: int) -> keras.Variable:
            # Glorot's scale for each group's own matrix; the stock initialiser would count the groups as inputs.
            initializer = keras.initializers.VarianceScaling(groups, "fan_avg", "uniform")
            return self.add_weight(name=name, shape=(groups, inputs, outputs), initializer=initializer)

        self.gate = weight("gate", block, self.expansion * block)
        self.value = weight("value", block, self.expansion * block)
        self.out = weight("out", self.expansion * block, block)

    def call(self, sequence: Tensor, mask: Tensor) -> Tensor:
        events = group(zero_padding(sequence, mask), self.group_size)
        groups, size, channels = self.gate.shape[0], self.group_size, self.channel_width
        blocks = ops.transpose(ops.reshape(events, (-1, size, groups, channels)), (2, 0, 1, 3))
        blocks = ops.reshape(blocks, (groups, -1, size * channels))
        mixed = ops.matmul(ops.silu(ops.matmul(blocks, self.gate)) * ops.matmul(blocks, self.value), self.out)
        mixed = ops.transpose(ops.reshape(mixed, (groups, -1, size, channels)), (1, 2, 0, 3))
        return zero_padding(ungroup(ops.reshape(mixed, ops.shape(events)), mask), mask)

    def compute_output_shape(self, sequence_shape: Shape) -> Shape:
        return sequence_shape
