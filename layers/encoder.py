"""The Transformer encoder of BST."""

from typing import Any

import keras
from keras import ops

from zoo.layers.arguments import Shape, Tensor, require_positive, require_rate
from zoo.layers.attention import Attention
from zoo.layers.masking import MaskedLayer, zero_padding
from zoo.layers.normalization import LayerNorm
from zoo.layers.projection import Projection


@keras.saving.register_keras_serializable(package="zoo")
class Encoder(MaskedLayer):
    """A post-norm Transformer encoder (Chen et al., arXiv:1905.06874). Each block computes

        S' = LayerNorm(S + Dropout(MultiHeadAttention(S)))
        F  = LayerNorm(S' + Dropout(LeakyReLU(S' W1 + b1) W2 + b2))

    Args:
        heads: Attention heads. They must divide the width.
        blocks: How many blocks.
        expansion: The feed-forward width, as a multiple of the tokens'.
        dropout: The share of each sub-layer's output to drop in training.

    Call arguments:
        sequence: `[B, T, d]`.
        mask: `[B, T]`, true for real events.
        candidates: Optionally `[B, C, d]`. Each joins the sequence as one more token, apart from the others.

    Returns:
        The encoded sequence, `[B, T, d]`, zero on padding. Given candidates, their outputs instead, `[B, C, d]`.
        The last block then computes only those rows, so a single block takes time linear in T.

    Example:
        >>> sequence, mask = ops.ones((2, 5, 8)), ops.ones((2, 5), "bool")
        >>> Encoder(heads=2)(sequence, mask).shape
        TensorShape([2, 5, 8])
        >>> Encoder(heads=2)(sequence, mask, candidates=ops.ones((2, 3, 8))).shape
        TensorShape([2, 3, 8])
    """

    def __init__(
        self, heads: int = 4, blocks: int = 1, expansion: int = 4, dropout: float = 0.0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        require_positive(heads=heads, blocks=blocks, expansion=expansion)
        require_rate(dropout=dropout)
        self.blocks = [EncoderBlock(heads, expansion, dropout, dtype=self.dtype_policy) for _ in range(blocks)]

    def build(self, sequence_shape: Shape) -> None:
        for block in self.blocks:
            block.build(sequence_shape)

    def call(self, sequence: Tensor, mask: Tensor, candidates: Tensor | None = None, training: bool = False) -> Tensor:
        sequence, mask = zero_padding(sequence, mask), ops.cast(mask, "bool")
        if candidates is None:
            for block in self.blocks:
                sequence = block(sequence, sequence, mask, training=training)
            return zero_padding(sequence, mask)
        if len(self.blocks) == 1:
            return self.blocks[0](candidates, sequence, mask, own=candidates, training=training)

        # After one block the events have seen the candidate, so each candidate needs its own copy of them.
        batch, count, width = ops.shape(candidates)
        tokens = ops.concatenate([ops.reshape(candidates, (-1, 1, width)), ops.repeat(sequence, count, axis=0)], axis=1)
        mask = ops.pad(ops.repeat(mask, count, axis=0), [[0, 0], [1, 0]], constant_values=True)
        for block in self.blocks[:-1]:
            tokens = block(tokens, tokens, mask, training=training)
        return ops.reshape(self.blocks[-1](tokens[:, :1], tokens, mask, training=training), (batch, count, width))

    def compute_output_spec(
        self, sequence: Tensor, mask: Tensor, candidates: Tensor | None = None, training: bool = False
    ) -> keras.KerasTensor:
        return keras.KerasTensor((sequence if candidates is None else candidates).shape, self.compute_dtype)


class EncoderBlock(MaskedLayer):
    """One block's outputs for `tokens`, which attend to `sequence`."""

    def __init__(self, heads: int, expansion: int, dropout: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads, self.expansion, self.rate = heads, expansion, dropout

    def build(self, tokens_shape: Shape) -> None:
        width, dtype = tokens_shape[-1], self.dtype_policy
        self.query = Projection(width, dtype=dtype)
        self.attention = Attention(self.heads, dtype=dtype)
        self.merge = Projection(width, dtype=dtype)
        self.attention_norm = LayerNorm(epsilon=1e-6, dtype=dtype)
        self.widen = Projection(self.expansion * width, "leaky_relu", dtype=dtype)
        self.narrow = Projection(width, dtype=dtype)
        self.output_norm = LayerNorm(epsilon=1e-6, dtype=dtype)
        self.dropout = keras.layers.Dropout(self.rate, dtype=dtype)
        for layer in (self.query, self.merge, self.attention_norm, self.widen, self.output_norm):
            layer.build(tokens_shape)
        self.attention.build(tokens_shape, tokens_shape)
        self.narrow.build((None, self.expansion * width))

    def call(
        self, tokens: Tensor, sequence: Tensor, mask: Tensor, own: Tensor | None = None, training: bool = False
    ) -> Tensor:
        context = self.merge(self.attention(self.query(tokens), sequence, mask, own=own))
        tokens = self.attention_norm(tokens + self.dropout(context, training=training))
        return self.output_norm(tokens + self.dropout(self.narrow(self.widen(tokens)), training=training))
