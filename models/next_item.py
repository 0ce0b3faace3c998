"""A second training task: which item does this history meet next?"""

from typing import Any

import keras
from keras import ops

from zoo.layers import Projection
from zoo.layers.arguments import Tensor
from zoo.models.summaries import SUMS
from zoo.selection import has_any, required_labels
from zoo.spec import Spec

_RIVALS = 256


class NextItem(keras.layers.Layer):
    """The loss of telling each candidate, by its request's history alone, from other candidates in the batch.

    A label teaches an embedding a bit at a time, and soon overfits it. Which items occur together teaches it far
    more, and puts like items close. Only candidates that will join a history count, so drawn ones do not.
    """

    def __init__(self, spec: Spec, dim: int, weight: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.weight, self.names = weight, tuple(spec.targets)
        required = [required_labels(spec.schema, history) for history in spec.histories.values()]
        self.required = tuple(sorted(set().union(*required))) if all(required) else ()
        if spec.schema.negatives and not self.required:
            self.required = tuple(spec.schema.binary)
        self.query = Projection(dim)
        # A model's first call, which builds its other layers, does not reach this one.
        self.query.build((None, SUMS * dim * len(spec.histories)))
        self.built = True

    def call(self, sums: list[Tensor], candidates: Tensor, real: Tensor, labels: dict[str, Tensor]) -> Tensor:
        if self.required:
            real = ops.logical_and(real, has_any([labels[name] for name in self.names], self.required))
        query = self.query(ops.concatenate(sums, axis=-1))
        own = ops.cast(ops.sum(query[:, None] * candidates, axis=-1), "float32")
        # Slot by slot, so that the rivals come from as many requests as they can.
        rivals = ops.reshape(ops.swapaxes(candidates, 0, 1), (-1, candidates.shape[-1]))[:_RIVALS]
        counted = ops.reshape(ops.transpose(real), (-1,))[:_RIVALS]
        scores = ops.where(counted, ops.cast(ops.matmul(query, ops.transpose(rivals)), "float32"), -1e4)
        losses = ops.softplus(ops.logsumexp(scores, axis=-1, keepdims=True) - own)
        return self.weight * ops.mean(ops.where(real, losses, 0))
