"""A dense layer that is one matrix product at any rank."""

import keras
from keras import ops

from zoo.layers.arguments import Tensor


def project(inputs: Tensor, kernel: Tensor) -> Tensor:
    """`inputs @ kernel` for a 2-D kernel.

    TensorFlow differentiates a broadcast product by making a gradient of the kernel for every row of the batch.
    Flattening first avoids that.
    """
    *leading, width = ops.shape(inputs)
    return ops.reshape(ops.matmul(ops.reshape(inputs, (-1, width)), kernel), (*leading, kernel.shape[-1]))


@keras.saving.register_keras_serializable(package="zoo")
class Projection(keras.layers.Dense):
    """`keras.layers.Dense`, with the leading axes flattened for the reason that `project` gives."""

    def call(self, inputs: Tensor) -> Tensor:
        *leading, width = ops.shape(inputs)
        return ops.reshape(super().call(ops.reshape(inputs, (-1, width))), (*leading, self.units))
