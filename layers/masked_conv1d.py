"""CCFormer's compression of the history between blocks."""

from typing import Any

import keras
from keras import ops

from zoo.layers.arguments import Shape, Tensor, require_positive
from zoo.layers.masking import MaskedLayer, zero_padding
from zoo.layers.projection import project


@keras.saving.register_keras_serializable(package="zoo")
class MaskedConv1D(MaskedLayer):
    """A strided convolution that padding cannot enter (Wang et al., arXiv:2607.28070).

    Output j is centred on event `j * strides`, with zeros beyond both ends (Keras's "same" pads differently).
    It is valid if any event in its window is. That mask depends on the amount of padding;
    `mask[:, ::strides]`, which keeps the outputs whose centre is valid, does not.

    Args:
        kernel_size: The window, an odd number of events.
        strides: The step between windows.

    Call arguments:
        sequence: `[B, T, d]`.
        mask: `[B, T]`, true for real events.

    Returns:
        The sequence, `[B, ceil(T / strides), d]` and zero on padding, and its mask.

    Example:
        >>> sequence, mask = MaskedConv1D()(ops.ones((2, 5, 8)), ops.ones((2, 5), "bool"))
        >>> sequence.shape, mask.shape
        (TensorShape([2, 3, 8]), TensorShape([2, 3]))
    """

    def __init__(self, kernel_size: int = 3, strides: int = 2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_positive(kernel_size=kernel_size, strides=strides)
        if kernel_size % 2 == 0:
            raise ValueError(f"`kernel_size` must be odd, so that a window has a centre. Received: {kernel_size=}")
        self.kernel_size, self.strides = kernel_size, strides

    def build(self, sequence_shape: Shape) -> None:
        width = sequence_shape[-1]
        self.kernel = self.add_weight(name="kernel", shape=(self.kernel_size, width, width))
        self.bias = self.add_weight(name="bias", shape=(width,), initializer="zeros")

    def call(self, sequence: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        kernel = ops.reshape(self.kernel, (-1, self.kernel.shape[-1]))
        outputs = project(self._windows(zero_padding(sequence, mask)), kernel) + self.bias
        mask = ops.any(self._windows(ops.cast(mask, "bool")[..., None]), axis=-1)
        return zero_padding(outputs, mask), mask

    def _windows(self, sequence: Tensor) -> Tensor:
        """`[B, outputs, kernel_size * d]`, from runs of `strides` events, which need no strided copy."""
        batch, length, width = ops.shape(sequence)
        outputs = (length + self.strides - 1) // self.strides
        runs, before = -(-self.kernel_size // self.strides), self.kernel_size // 2
        total = (outputs + runs - 1) * self.strides
        padded = ops.pad(sequence, [[0, 0], [before, self.kernel_size + 2 * self.strides], [0, 0]])[:, :total]
        padded = ops.reshape(padded, (batch, outputs + runs - 1, self.strides * width))
        pieces = [padded[:, i : i + outputs, : (self.kernel_size - i * self.strides) * width] for i in range(runs)]
        return ops.concatenate(pieces, axis=-1)

    def compute_output_spec(self, sequence: Tensor, mask: Tensor) -> tuple[keras.KerasTensor, keras.KerasTensor]:
        batch, length, width = sequence.shape
        outputs = None if length is None else -(-length // self.strides)
        return keras.KerasTensor((batch, outputs, width), self.compute_dtype), keras.KerasTensor(
            (batch, outputs), "bool"
        )
