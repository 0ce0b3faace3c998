"""The Behavior Sequence Transformer."""

from typing import Any

from zoo.layers import Encoder
from zoo.layers.arguments import Tensor
from zoo.models.fields import Fields
from zoo.models.ranker import Ranker
from zoo.spec import Spec


class BST(Ranker):
    """A Transformer over the history and the candidate, read at the candidate (Chen et al., arXiv:1905.06874).

    Args:
        spec: `data.spec`.
        heads: Attention heads.
        blocks: Encoder blocks. With more than one, each candidate needs its own pass over the history.
        **options: Those of `Ranker`.
    """

    def __init__(self, spec: Spec, *, heads: int = 4, blocks: int = 1, **options: Any) -> None:
        super().__init__(spec, **options)
        self.encoders = [Encoder(heads, blocks, dropout=self.dropout) for _ in spec.histories]

    def interest(self, fields: Fields) -> list[Tensor]:
        return [
            encoder(history.tokens, history.mask, candidates=fields.candidates)
            for encoder, history in zip(self.encoders, fields.histories, strict=True)
        ]

    def attention_layers(self) -> list[Any]:
        return [encoder.blocks[-1].attention for encoder in self.encoders]
