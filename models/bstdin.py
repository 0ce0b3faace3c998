"""Meituan's combination of BST and DIN."""

from typing import Any

from zoo.layers import Encoder
from zoo.layers.arguments import Tensor
from zoo.models.din import DIN
from zoo.models.fields import Fields
from zoo.spec import Spec


class BSTDIN(DIN):
    """A Transformer over the history alone, whose output DIN pools against each candidate.

    Args:
        spec: `data.spec`.
        heads: Attention heads.
        blocks: Encoder blocks.
        **options: Those of `DIN`.
    """

    def __init__(self, spec: Spec, *, heads: int = 4, blocks: int = 1, **options: Any) -> None:
        super().__init__(spec, **options)
        self.encoders = [Encoder(heads, blocks, dropout=self.dropout) for _ in spec.histories]

    def interest(self, fields: Fields) -> list[Tensor]:
        encoded = [
            history._replace(tokens=encoder(history.tokens, history.mask))
            for encoder, history in zip(self.encoders, fields.histories, strict=True)
        ]
        return super().interest(fields._replace(histories=encoded))
