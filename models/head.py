"""From all that is known of a candidate to an output for each label."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from zoo.layers import Projection
from zoo.layers.arguments import Shape, Tensor
from zoo.layers.projection import project

_MANY_CANDIDATES = 32


class Head(keras.layers.Layer):
    """An MLP with an output for each label.

    It sees the candidates, the interests, the features, and the product and dot product of the candidates with
    each interest that is as wide as they are. An interest or feature is `[B, C, k]`, or `[B, k]` if all
    candidates share it; its part of the first layer is then computed once a request.

    With `experts` it is a multi-gate mixture of experts (Ma et al., KDD 2018): each expert is a first layer, and
    each label has a softmax gate over them and the later layers to itself.
    """

    def __init__(self, hidden: Sequence[int], dropout: float, labels: int, experts: int | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.experts, self.first_width = experts, hidden[0]
        self.dropout = keras.layers.Dropout(dropout)
        self.towers = [Tower(hidden[1:], dropout, outputs) for outputs in ([1] * labels if experts else [labels])]

    def build(
        self, candidates_shape: Shape, interests_shape: list[Shape], features_shape: Sequence[Shape] = ()
    ) -> None:
        """Keras passes no shapes for an empty list."""
        dim = candidates_shape[-1]
        products = sum(shape[-1] == dim for shape in interests_shape)
        width = sum(shape[-1] for shape in (*interests_shape, *features_shape)) + dim + products * (dim + 1)
        units = self.experts * (self.first_width + len(self.towers)) if self.experts else self.first_width
        self.kernel = self.add_weight(name="kernel", shape=(width, units))
        self.bias = self.add_weight(name="bias", shape=(units,), initializer="zeros")

    def call(self, candidates: Tensor, interests: list[Tensor], features: list[Tensor]) -> Tensor:
        hidden = self._first_layer(candidates, interests, features)
        inputs = self._mix_experts(hidden) if self.experts else [self.dropout(ops.relu(hidden))]
        return ops.concatenate([tower(each) for tower, each in zip(self.towers, inputs, strict=True)], axis=-1)

    def _first_layer(self, candidates: Tensor, interests: list[Tensor], features: list[Tensor]) -> Tensor:
        """The kernel's rows are for the shared parts, then the candidates' own, the products and the dot products."""
        (_, count, dim), parts = candidates.shape, [candidates, *interests, *features]
        shared, own = ([part for part in parts if len(part.shape) == rank] for rank in (2, 3))
        factors = [part for part in interests if part.shape[-1] == dim]
        shared = ops.concatenate(shared, axis=-1)
        shared_kernel, kernel = ops.split(self.kernel, [shared.shape[-1]])
        start = (ops.matmul(shared, shared_kernel) + self.bias)[:, None]
        if count is not None and count < _MANY_CANDIDATES:
            products = [candidates * (part[:, None] if len(part.shape) == 2 else part) for part in factors]
            dots = [ops.sum(product, axis=-1, keepdims=True) for product in products]
            return project(ops.concatenate([*own, *products, *dots], axis=-1), kernel) + start

        # A product with a shared factor is linear in the candidate, so it goes into a kernel for each request.
        ends = np.cumsum([dim, sum(part.shape[-1] for part in own[1:]), len(factors) * dim]).tolist()
        folded, rest, product_rows, dot_rows = ops.split(kernel, ends)
        inputs, kernels = own[1:], [rest]
        for place, factor in enumerate(factors):
            rows = product_rows[place * dim : (place + 1) * dim] + dot_rows[place]
            if len(factor.shape) == 2:
                folded += factor[..., None] * rows
            else:
                inputs, kernels = [*inputs, candidates * factor], [*kernels, rows]
        hidden = ops.matmul(candidates, folded) + start
        return hidden + project(ops.concatenate(inputs, axis=-1), ops.concatenate(kernels)) if inputs else hidden

    def _mix_experts(self, hidden: Tensor) -> list[Tensor]:
        """The first layer holds, for each expert, its units and then its score in each label's gate."""
        hidden = ops.reshape(hidden, (*ops.shape(hidden)[:2], self.experts, self.first_width + len(self.towers)))
        units, scores = ops.split(hidden, [self.first_width], axis=-1)
        gates = ops.cast(ops.softmax(ops.cast(ops.swapaxes(scores, 2, 3), "float32")), units.dtype)
        return ops.unstack(ops.matmul(gates, self.dropout(ops.relu(units))), axis=2)


class Tower(keras.layers.Layer):
    """The head's later layers."""

    def __init__(self, hidden: Sequence[int], dropout: float, outputs: int) -> None:
        super().__init__()
        self.hidden_layers = [Projection(width, "relu") for width in hidden]
        self.dropout = keras.layers.Dropout(dropout)
        self.logits = Projection(outputs, dtype="float32")

    def build(self, hidden_shape: Shape) -> None:
        """The sublayers build on the first call."""

    def call(self, hidden: Tensor) -> Tensor:
        for layer in self.hidden_layers:
            hidden = self.dropout(layer(hidden))
        return self.logits(hidden)
