"""The baseline that CCFormer is measured against."""

from typing import Any

from zoo.layers import HstuEncoder
from zoo.layers.arguments import Tensor
from zoo.models.fields import Fields
from zoo.models.ranker import Ranker
from zoo.spec import Spec


class HSTU(Ranker):
    """Causal pointwise attention with biases for position and time (Zhai et al., arXiv:2402.17152).

    Args:
        spec: `data.spec`.
        heads: Attention heads.
        blocks: Encoder blocks. With one, no event reads another, and the cost is linear in the history.
        **options: Those of `Ranker`.
    """

    def __init__(self, spec: Spec, *, heads: int = 4, blocks: int = 2, **options: Any) -> None:
        super().__init__(spec, **options)
        self.encoders = [HstuEncoder(length, heads, blocks, self.dropout) for length in self.history_lengths().values()]

    def interest(self, fields: Fields) -> list[Tensor]:
        return [
            encoder(fields.candidates, history.tokens, history.age // 1000, history.mask)
            for encoder, history in zip(self.encoders, fields.histories, strict=True)
        ]

    def attention_layers(self) -> list[Any]:
        return [encoder.blocks[-1] for encoder in self.encoders]
