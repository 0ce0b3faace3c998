"""BST+DIN with a recurrent encoder."""

from typing import Any

import keras
import tensorflow as tf

from zoo.layers.arguments import Tensor
from zoo.models.din import DIN
from zoo.models.fields import Fields
from zoo.spec import Spec


class GRU(DIN):
    """A GRU over the history, from old to new, whose states DIN pools against each candidate.

    Args:
        spec: `data.spec`.
        **options: Those of `DIN`.
    """

    def __init__(self, spec: Spec, **options: Any) -> None:
        super().__init__(spec, **options)
        # Without cuDNN, so that a model trained on a GPU exports operations that any server has.
        self.encoders = [keras.layers.GRU(self.dim, return_sequences=True, use_cudnn=False) for _ in spec.histories]

    def interest(self, fields: Fields) -> list[Tensor]:
        encoded = [
            history._replace(tokens=_reverse(encoder(_reverse(history.tokens, history.mask)), history.mask))
            for encoder, history in zip(self.encoders, fields.histories, strict=True)
        ]
        return super().interest(fields._replace(histories=encoded))


def _reverse(sequence: Tensor, mask: Tensor) -> Tensor:
    """The padding stays at the end, where no state of a real event depends on it."""
    return tf.reverse_sequence(sequence, tf.reduce_sum(tf.cast(mask, tf.int64), axis=1), seq_axis=1)
