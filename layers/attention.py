"""Multi-head attention over a padded sequence."""

from typing import Any

import keras
from keras import ops

from zoo.layers.arguments import Shape, Tensor, require_divisor, require_positive
from zoo.layers.masking import MaskedLayer, softmax, zero_padding
from zoo.layers.projection import project
from zoo.layers.recording import recorded


@keras.saving.register_keras_serializable(package="zoo")
class Attention(MaskedLayer):
    """For each head, `softmax(Q (S Wk)^T / sqrt(d / heads)) (S Wv)` over the valid events of S.

    The caller projects the queries and the result. An empty sequence gives zeros. With few queries the layer
    computes `(Q Wk^T) S^T` and `(A S) Wv`, which is the same and never projects the sequence.

    Args:
        heads: How many heads. It must divide the width.

    Call arguments:
        queries: `[B, Q, d]`.
        sequence: `[B, T, d]`.
        mask: `[B, T]`, true for real events.
        own: Optionally `[B, Q, d]`: for each query, one more token that it alone attends to.

    Returns:
        `[B, Q, d]`, the heads side by side.

    Example:
        >>> Attention(heads=2)(ops.ones((2, 3, 8)), ops.ones((2, 5, 8)), ops.ones((2, 5), "bool")).shape
        TensorShape([2, 3, 8])
    """

    def __init__(self, heads: int = 4, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_positive(heads=heads)
        self.heads = heads

    def build(self, queries_shape: Shape, sequence_shape: Shape) -> None:
        self.width = queries_shape[-1]
        require_divisor(self.width, heads=self.heads)
        self.key = self.add_weight(name="key", shape=(sequence_shape[-1], self.width))
        self.value = self.add_weight(name="value", shape=(sequence_shape[-1], self.width))

    def call(self, queries: Tensor, sequence: Tensor, mask: Tensor, own: Tensor | None = None) -> Tensor:
        sequence, mask = zero_padding(sequence, mask), ops.cast(mask, "bool")
        count, length = queries.shape[1], sequence.shape[1]
        few = count is not None and length is not None and count * self.heads < self.width and count < length
        queries = self._split(queries) * (self.width // self.heads) ** -0.5
        score, gather = (self._score_raw, self._gather_raw) if few else (self._score, self._gather)

        # Padding has values of zero, so an empty sequence needs no care.
        scores = ops.cast(score(queries, sequence), "float32") + ops.where(mask, 0.0, -1e30)[:, None, None]
        if own is None:
            context = gather(ops.cast(recorded(self, softmax(scores)), sequence.dtype), sequence)
        else:
            own_scores = ops.sum(queries * self._split(project(own, self.key)), axis=-1, keepdims=True)
            scores = ops.concatenate([ops.swapaxes(ops.cast(own_scores, "float32"), 1, 2), scores], axis=-1)
            weights = ops.cast(recorded(self, softmax(scores)), sequence.dtype)
            own_weights, weights = weights[..., :1], weights[..., 1:]
            context = gather(weights, sequence) + ops.swapaxes(own_weights, 1, 2) * self._split(
                project(own, self.value)
            )
        return ops.reshape(context, (*ops.shape(context)[:2], self.width))

    def _score(self, queries: Tensor, sequence: Tensor) -> Tensor:
        """`[B, heads, Q, T]`."""
        keys = self._split(project(sequence, self.key))
        return ops.matmul(ops.swapaxes(queries, 1, 2), ops.transpose(keys, (0, 2, 3, 1)))

    def _gather(self, weights: Tensor, sequence: Tensor) -> Tensor:
        """`[B, Q, heads, d / heads]`."""
        values = self._split(project(sequence, self.value))
        return ops.swapaxes(ops.matmul(weights, ops.swapaxes(values, 1, 2)), 1, 2)

    def _score_raw(self, queries: Tensor, sequence: Tensor) -> Tensor:
        return ops.einsum("bhqd,btd->bhqt", ops.einsum("bqhe,dhe->bhqd", queries, self._split(self.key)), sequence)

    def _gather_raw(self, weights: Tensor, sequence: Tensor) -> Tensor:
        return ops.einsum("bhqd,dhe->bqhe", ops.einsum("bhqt,btd->bhqd", weights, sequence), self._split(self.value))

    def _split(self, tensor: Tensor) -> Tensor:
        return ops.reshape(tensor, (*ops.shape(tensor)[:-1], self.heads, self.width // self.heads))

    def compute_output_shape(self, queries_shape: Shape) -> Shape:
        return queries_shape
