"""Layer normalisation without a reduction."""

import keras
from keras import ops

from zoo.layers.arguments import Tensor
from zoo.layers.projection import project

_COPIES = 4  # with one, XLA would turn the products back into a reduction and a broadcast


class LayerNorm(keras.layers.LayerNormalization):
    """Keras's, on the last axis, with its means taken as thin matrix products.

    On a CPU, XLA fuses a reduction, or the gradient of a broadcast, into a kernel that is several times as slow.
    """

    def call(self, inputs: Tensor) -> Tensor:
        inputs = ops.cast(inputs, self.variable_dtype)
        width = inputs.shape[-1]
        gather, spread = (
            ops.full((width, _COPIES), 1 / width, inputs.dtype),
            ops.full((_COPIES, width), 1 / _COPIES, inputs.dtype),
        )
        centred = inputs - project(project(inputs, gather), spread)
        scale = project(ops.rsqrt(project(centred * centred, gather) + self.epsilon), spread)
        return ops.cast(centred * scale * self.gamma + self.beta, self.compute_dtype)
