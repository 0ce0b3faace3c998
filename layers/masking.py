"""Operations on padded sequences."""

import contextlib
import warnings

import keras
from keras import ops

from zoo.layers.arguments import Tensor


class MaskedLayer(keras.layers.Layer):
    """A layer that is handed its mask. Keras's implicit masks get lost in reshapes, so it passes none on."""

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor) -> None:
        return None


def zero_padding(sequence: Tensor, mask: Tensor) -> Tensor:
    """Selects rather than multiplies, so that even NaN in the padding goes.

    Each layer guards itself, so the result remembers its mask: no compiler sees that a second pass changes nothing.
    """
    if ops.is_tensor(mask) and getattr(sequence, "_zeroed_by", None) is mask:
        return sequence
    zeroed = ops.where(ops.expand_dims(ops.cast(mask, "bool"), -1), sequence, ops.zeros((), sequence.dtype))
    with contextlib.suppress(AttributeError):  # some backends' tensors take no attributes
        zeroed._zeroed_by = mask
    return zeroed


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """A softmax over the last axis, in float32. Where nothing is valid it gives zeros, not a mean of the padding."""
    mask = ops.cast(mask, "bool")
    weights = softmax(ops.where(mask, ops.cast(scores, "float32"), -1e30))
    return ops.cast(weights * ops.cast(mask, "float32"), scores.dtype)


def softmax(scores: Tensor) -> Tensor:
    with warnings.catch_warnings(action="ignore"):  # Keras warns of a single event, which is ordinary here
        return ops.softmax(scores)


def masked_mean(sequence: Tensor, mask: Tensor) -> Tensor:
    """`[B, T, d]` to `[B, d]`. An empty sequence gives zeros."""
    count = ops.sum(ops.cast(mask, sequence.dtype), axis=1, keepdims=True)
    return ops.sum(zero_padding(sequence, mask), axis=1) / ops.maximum(count, 1)


def group(sequence: Tensor, size: int) -> Tensor:
    """`[B, T, ...]` to `[B, ceil(T / size), size, ...]`, padded with zeros at the end."""
    batch, length, *rest = ops.shape(sequence)
    padded = ops.pad(sequence, [[0, 0], [0, -length % size], *[[0, 0]] * len(rest)])
    return ops.reshape(padded, (batch, (length + size - 1) // size, size, *rest))


def ungroup(groups: Tensor, mask: Tensor) -> Tensor:
    """Undoes `group` for the `[B, T, d]` sequence that `mask` belongs to."""
    batch, count, size, width = ops.shape(groups)
    return ops.reshape(groups, (batch, count * size, width))[:, : ops.shape(mask)[1]]
