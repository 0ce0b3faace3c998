"""DIN's data-adaptive activation."""

from typing import Any

import keras
from keras import ops

from zoo.layers.arguments import Shape, Tensor, require_rate
from zoo.layers.masking import MaskedLayer


@keras.saving.register_keras_serializable(package="zoo")
class Dice(MaskedLayer):
    """`p x + (1 - p) alpha x`, where `p = sigmoid((x - mean) / deviation)` (Zhou et al., arXiv:1706.06978).

    The statistics are the batch's in training and their moving averages otherwise. Padding is left out of them.

    Args:
        momentum: Of the moving averages.

    Call arguments:
        inputs: `[..., d]`.
        mask: Broadcastable to `[...]`, true for real entries.

    Example:
        >>> Dice()(ops.ones((2, 5, 8)), ops.ones((2, 5), "bool")).shape
        TensorShape([2, 5, 8])
    """

    def __init__(self, momentum: float = 0.99, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_rate(momentum=momentum)
        self.standardize = keras.layers.BatchNormalization(
            momentum=momentum, epsilon=1e-8, center=False, scale=False, dtype=self.dtype_policy
        )

    def build(self, inputs_shape: Shape) -> None:
        self.standardize.build((None, inputs_shape[-1]))
        self.alpha = self.add_weight(name="alpha", shape=(inputs_shape[-1],), initializer="zeros")

    def call(self, inputs: Tensor, mask: Tensor, training: bool = False) -> Tensor:
        shape = ops.shape(inputs)
        mask = ops.reshape(ops.broadcast_to(ops.cast(mask, "bool"), shape[:-1]), (-1,))
        standard = self.standardize(ops.reshape(inputs, (-1, shape[-1])), mask=mask, training=training)
        gate = ops.sigmoid(ops.reshape(standard, shape))
        return inputs * (gate + (1 - gate) * self.alpha)

    def compute_output_shape(self, inputs_shape: Shape) -> Shape:
        return inputs_shape
