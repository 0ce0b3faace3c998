"""The Deep Interest Network."""

from collections.abc import Sequence
from typing import Any

from zoo.layers import DinAttention
from zoo.layers.arguments import Tensor
from zoo.models.fields import Fields
from zoo.models.ranker import Ranker
from zoo.spec import Spec


class DIN(Ranker):
    """The history, pooled against each candidate (Zhou et al., arXiv:1706.06978).

    Args:
        spec: `data.spec`.
        attention_hidden: The widths of the MLP that weighs events.
        activation: Its activation: "dice", or the name of a Keras activation.
        softmax: Normalise the events' weights.
        **options: Those of `Ranker`.
    """

    def __init__(
        self,
        spec: Spec,
        *,
        attention_hidden: Sequence[int] = (32, 16),
        activation: str = "relu",
        softmax: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(spec, **options)
        self.pools = [DinAttention(attention_hidden, activation, softmax) for _ in spec.histories]

    def interest(self, fields: Fields) -> list[Tensor]:
        return [
            pool(fields.candidates, history.tokens, history.mask, fields.candidate_mask)
            for pool, history in zip(self.pools, fields.histories, strict=True)
        ]

    def attention_layers(self) -> list[Any]:
        return self.pools
