"""From all that is known of a candidate to an output for each label."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from zoo.layers import Projection
from zoo.layers.arguments import Shape, Tensor
from zoo.layers.projection import project


class Head(keras.layers.Layer):
    """An MLP that the labels share, with an output for each.

    It sees the candidates, the interests, the features, and the product and dot product of the candidates with
    each interest that is as wide as they are. An interest or feature is `[B, C, k]`, or `[B, k]` if all
    candidates share it; its part of the first layer is then computed once a request.
    """

    def __init__(self, hidden: Sequence[int], dropout: float, labels: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.first_width = hidden[0]
        self.hidden_layers = [Projection(width, "relu") for width in hidden[1:]]
        self.dropout = keras.layers.Dropout(dropout)
        self.logits = Projection(labels, dtype="float32")

    def build(self, candidates_shape: Shape, interests_shape: list[Shape], features_shape: list[Shape]) -> None:
        dim = candidates_shape[-1]
        products = sum(shape[-1] == dim for shape in interests_shape)
        width = sum(shape[-1] for shape in (*interests_shape, *features_shape)) + dim + products * (dim + 1)
        self.kernel = self.add_weight(name="kernel", shape=(width, self.first_width))
        self.bias = self.add_weight(name="bias", shape=(self.first_width,), initializer="zeros")

    def call(self, candidates: Tensor, interests: list[Tensor], features: list[Tensor]) -> Tensor:
        products = [
            candidates * (part[:, None] if len(part.shape) == 2 else part)
            for part in interests
            if part.shape[-1] == candidates.shape[-1]
        ]
        dots = [ops.sum(product, axis=-1, keepdims=True) for product in products]
        parts = [candidates, *interests, *features, *products, *dots]
        shared, own = (ops.concatenate([part for part in parts if len(part.shape) == rank], -1) for rank in (2, 3))

        shared_kernel, own_kernel = ops.split(self.kernel, [shared.shape[-1]])
        hidden = project(own, own_kernel) + (ops.matmul(shared, shared_kernel) + self.bias)[:, None]
        hidden = self.dropout(ops.relu(hidden))
        for layer in self.hidden_layers:
            hidden = self.dropout(layer(hidden))
        return self.logits(hidden)
