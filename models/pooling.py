"""The baseline without an encoder."""

from zoo.layers.arguments import Tensor
from zoo.layers.masking import masked_mean
from zoo.models.fields import Fields
from zoo.models.ranker import Ranker


class Pooling(Ranker):
    """The mean of the history's tokens. What another model gains over it, it gains by its encoder.

    It takes the arguments of `Ranker`.
    """

    def interest(self, fields: Fields) -> list[Tensor]:
        return [masked_mean(history.tokens, history.mask) for history in fields.histories]
