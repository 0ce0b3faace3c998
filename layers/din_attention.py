"""The Deep Interest Network's pooling."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from zoo.layers.arguments import Shape, Tensor, require_positive
from zoo.layers.dice import Dice
from zoo.layers.masking import MaskedLayer, group, masked_softmax, ungroup, zero_padding
from zoo.layers.projection import Projection, project
from zoo.layers.recording import recorded

_PAIRS_IN_A_TURN = 2**17  # TensorFlow runs up to ten turns at once


@keras.saving.register_keras_serializable(package="zoo")
class DinAttention(MaskedLayer):
    """Pools a sequence once for each candidate (Zhou et al., arXiv:1706.06978).

    An MLP over `[q, k, q - k, q * k]` scores each event k against candidate q, and the result is the weighted
    sum of the events. An empty sequence gives zeros. The `[B, C, T, 4d]` input is never built.

    Args:
        hidden: The widths of the MLP's hidden layers.
        activation: "dice", or the name of a Keras activation.
        softmax: Normalise the weights, as the authors' code does. The paper leaves them as they are.

    Call arguments:
        candidates: `[B, C, d]`.
        sequence: `[B, T, d]`.
        mask: `[B, T]`, true for real events.
        candidate_mask: Optionally `[B, C]`, true for real candidates. Only Dice's statistics need it.

    Returns:
        `[B, C, d]`.

    Example:
        >>> DinAttention()(ops.ones((2, 3, 8)), ops.ones((2, 5, 8)), ops.ones((2, 5), "bool")).shape
        TensorShape([2, 3, 8])
    """

    def __init__(
        self, hidden: Sequence[int] = (32, 16), activation: str = "relu", softmax: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if not hidden:
            raise ValueError(f"`hidden` needs at least one width. Received: hidden={hidden!r}")
        require_positive(hidden=hidden)
        self.hidden, self.softmax = tuple(hidden), softmax
        dtype = self.dtype_policy
        self.activations = [
            Dice(dtype=dtype) if activation == "dice" else keras.layers.Activation(activation, dtype=dtype)
            for _ in hidden
        ]
        self.later_layers = [Projection(width, dtype=dtype) for width in (*hidden[1:], 1)]

    def build(self, candidates_shape: Shape, sequence_shape: Shape) -> None:
        width = sequence_shape[-1]
        if candidates_shape[-1] != width:
            raise ValueError(
                f"Candidates and events must be equally wide. Received: {candidates_shape[-1]} and {width}"
            )
        self.kernel = self.add_weight(name="kernel", shape=(4 * width, self.hidden[0]))
        self.bias = self.add_weight(name="bias", shape=(self.hidden[0],), initializer="zeros")
        for units, activation, layer in zip(self.hidden, self.activations, self.later_layers, strict=True):
            activation.build((None, units))
            layer.build((None, units))

    def call(
        self,
        candidates: Tensor,
        sequence: Tensor,
        mask: Tensor,
        candidate_mask: Tensor | None = None,
        training: bool = False,
    ) -> Tensor:
        sequence, mask = zero_padding(sequence, mask), ops.cast(mask, "bool")
        real = mask[:, None] if candidate_mask is None else ops.logical_and(mask[:, None], candidate_mask[..., None])
        query, key, difference, product = ops.split(self.kernel, 4)
        query, key = query + difference, key - difference

        def pool(scores: Tensor) -> Tensor:
            weights = masked_softmax(scores, mask[:, None]) if self.softmax else scores
            return ops.matmul(recorded(self, weights), sequence)

        # The first layer is one product of the longer side with the weights scaled by the shorter.
        count, length = candidates.shape[1], sequence.shape[1]
        if count is not None and length is not None and count < length:
            scaled = candidates[:, :, None] * ops.transpose(product) + ops.transpose(key)
            hidden = ops.einsum("btd,bchd->btch", sequence, scaled) + (project(candidates, query) + self.bias)[:, None]
            return pool(ops.swapaxes(self._score(hidden, ops.swapaxes(real, 1, 2), training), 1, 2))

        scaled = ops.swapaxes(sequence, 1, 2)[..., None] * product[:, None] + query[:, None]
        # The events' own term is one more row, which saves a pass over all pairs.
        scaled = ops.concatenate([scaled, (project(sequence, key) + self.bias)[:, None]], axis=1)

        def pool_for(some: Tensor, real: Tensor = mask[:, None]) -> Tensor:
            some = ops.pad(some, [[0, 0], [0, 0], [0, 1]], constant_values=1)
            return pool(self._score(ops.einsum("bcd,bdth->bcth", some, scaled), real, training))

        if training or count is not None:
            return pool_for(candidates, real)
        # An export takes any number of candidates, so it bounds its memory by taking them in turns.
        batch, count, _ = ops.shape(candidates)
        turns = batch * count * ops.shape(mask)[1] // _PAIRS_IN_A_TURN + 1
        parts = ops.swapaxes(group(candidates, (count - 1) // turns + 1), 0, 1)
        return ungroup(ops.swapaxes(ops.map(pool_for, parts), 0, 1), candidates)

    def _score(self, hidden: Tensor, real: Tensor, training: bool) -> Tensor:
        """From the first layer's outputs for pairs of a candidate and an event, of which some are `real`."""
        for activation, layer in zip(self.activations, self.later_layers, strict=True):
            arguments = {"mask": real, "training": training} if isinstance(activation, Dice) else {}
            hidden = layer(activation(hidden, **arguments))
        return ops.squeeze(hidden, -1)

    def compute_output_shape(self, candidates_shape: Shape) -> Shape:
        return candidates_shape
