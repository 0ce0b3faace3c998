"""The gated feed-forward network."""

from typing import Any

import keras
from keras import ops

from zoo.layers.arguments import Shape, Tensor, require_positive
from zoo.layers.projection import project


@keras.saving.register_keras_serializable(package="zoo")
class SwiGLU(keras.layers.Layer):
    """`(silu(x Wg) * (x Wv)) Wo`, on the last axis (Shazeer, arXiv:2002.05202).

    Args:
        expansion: The hidden width, as a multiple of the input's.

    Example:
        >>> SwiGLU()(ops.ones((2, 5, 8))).shape
        TensorShape([2, 5, 8])
    """

    def __init__(self, expansion: int = 2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_positive(expansion=expansion)
        self.expansion = expansion

    def build(self, inputs_shape: Shape) -> None:
        width = inputs_shape[-1]
        self.gate = self.add_weight(name="gate", shape=(width, self.expansion * width))
        self.value = self.add_weight(name="value", shape=(width, self.expansion * width))
        self.out = self.add_weight(name="out", shape=(self.expansion * width, width))

    def call(self, inputs: Tensor) -> Tensor:
        return project(ops.silu(project(inputs, self.gate)) * project(inputs, self.value), self.out)

    def compute_output_shape(self, inputs_shape: Shape) -> Shape:
        return inputs_shape
