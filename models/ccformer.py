"""CCFormer: cross-field attention over a history that shrinks from block to block."""

import functools
from typing import Any

import keras
from keras import ops

from zoo.layers import Attention, LocalTimePosition, MaskedConv1D, Projection, SubspaceMixing, SwiGLU
from zoo.layers.arguments import Tensor, require_choice, require_positive
from zoo.layers.masking import MaskedLayer, masked_mean, zero_padding
from zoo.models.fields import Fields
from zoo.models.ranker import Ranker
from zoo.spec import Spec

# With so large an epsilon, a short vector stays short. A rare item's embedding is mostly noise, which the usual
# epsilon would make as loud as a well-trained one.
_Norm = functools.partial(keras.layers.RMSNormalization, epsilon=1.0)


class CCFormer(Ranker):
    """User and candidate tokens read the history, which is mixed and halved by each block.

    Wang et al., arXiv:2607.28070. The cost is linear in the history, and all candidates share one pass over it.

    Args:
        spec: `data.spec`.
        heads: Attention heads.
        blocks: Interaction blocks. With one, no candidate reads a mixed history.
        user_tokens: How many tokens the user and context features are projected to.
        group_size: How many neighbouring events are mixed.
        channel_width: How many channels are mixed. It must divide `dim`.
        expansion: The hidden width of the mixing, as a multiple of its input.
        beta: What is left of the time term after a gap of `time_scale`.
        time_scale: The unit of time, in seconds.
        time_position: Mix neighbours by their gaps in time and position.
        mixing: "subspace", "attention" for self-attention in its place, or "none".
        compression: Halve the history in each block.
        **options: Those of `Ranker`.
    """

    def __init__(
        self,
        spec: Spec,
        *,
        heads: int = 4,
        blocks: int = 2,
        user_tokens: int = 2,
        group_size: int = 8,
        channel_width: int = 4,
        expansion: int = 2,
        beta: float = 0.9,
        time_scale: int = 3600,
        time_position: bool = True,
        mixing: str = "subspace",
        compression: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(spec, **options)
        require_positive(blocks=blocks, user_tokens=user_tokens, time_scale=time_scale)
        mixers = {
            "subspace": lambda: SubspaceMixing(group_size, channel_width, expansion),
            "attention": lambda: SelfAttention(self.dim, heads),
            "none": lambda: None,
        }
        require_choice(list(mixers), mixing=mixing)

        def path() -> HistoryPath:
            position = LocalTimePosition(group_size, beta) if time_position else None
            return HistoryPath(position, mixers[mixing](), MaskedConv1D() if compression else None)

        self.user_tokens, self.time_scale = user_tokens, time_scale
        self.to_user_tokens = Projection(user_tokens * self.dim)
        self.user_norm, self.candidate_norm = _Norm(), _Norm()
        self.blocks = [
            InteractionBlock(self.dim, heads, self.dropout, [path() for _ in spec.histories]) for _ in range(blocks)
        ]

    def interest(self, fields: Fields) -> list[Tensor]:
        profile = ops.reshape(fields.profile, (-1, fields.profile.shape[1] * self.dim))
        user = self.user_norm(ops.reshape(self.to_user_tokens(profile), (-1, self.user_tokens, self.dim)))
        candidates = self.candidate_norm(fields.candidates)
        histories = [(tokens, mask, age) for tokens, mask, age in fields.histories]
        for block in self.blocks:
            user, candidates, histories = block(user, candidates, histories, time_scale=self.time_scale)
        pooled = [masked_mean(tokens, mask) for tokens, mask, _ in histories]
        return [candidates, ops.mean(user, axis=1), *pooled]

    def attention_layers(self) -> list[Any]:
        return self.blocks[0].history_attentions  # later blocks read a compressed history


class InteractionBlock(MaskedLayer):
    """Updates the user tokens, the candidates and each history."""

    def __init__(self, dim: int, heads: int, dropout: float, paths: list[HistoryPath]) -> None:
        super().__init__()
        self.paths = paths
        self.user_feed_forward, self.candidate_feed_forward = SwiGLU(), SwiGLU()
        self.user_input_norm, self.user_norm, self.candidate_norm = _Norm(), _Norm(), _Norm()
        self.history_norms = [_Norm() for _ in paths]
        self.history_attentions = [Attention(heads) for _ in paths]
        self.user_attention = Attention(heads)
        self.user_query, self.user_merge = Projection(dim, use_bias=False), Projection(dim, use_bias=False)
        self.candidate_queries = Projection(2 * dim, use_bias=False)
        self.candidate_merge = Projection(dim, use_bias=False)
        self.dropout = keras.layers.Dropout(dropout)

    def build(self) -> None:
        """The sublayers build on the first call."""

    def call(self, user: Tensor, candidates: Tensor, histories: list[Any], time_scale: int) -> tuple[Any, ...]:
        user_input = self.user_input_norm(self.user_feed_forward(user))
        to_history, to_user = ops.split(self.candidate_queries(self.candidate_feed_forward(candidates)), 2, axis=-1)
        # Both fields read a history through the same keys and values, so they query it together.
        queries = ops.concatenate([self.user_query(user_input), to_history], axis=1)
        contexts, compressed = [], []
        for (tokens, mask, age), norm, attention, path in zip(
            histories, self.history_norms, self.history_attentions, self.paths, strict=True
        ):
            normal = norm(zero_padding(tokens, mask))
            contexts.append(attention(queries, normal, mask))
            compressed.append(path(tokens, normal, age, mask, time_scale=time_scale))
        context, count = ops.concatenate(contexts, axis=-1), user.shape[1]

        from_user = self.user_attention(to_user, user_input, ops.ones(ops.shape(user)[:2], "bool"))
        candidate_change = self.candidate_merge(ops.concatenate([context[:, count:], from_user], axis=-1))
        user = self.user_norm(user + self.dropout(self.user_merge(context[:, :count])))
        return user, self.candidate_norm(candidates + self.dropout(candidate_change)), compressed


class HistoryPath(MaskedLayer):
    """`compress(S + mix(time_position(norm(S))))`, with the mask and ages that go with the result.

    Each of the three steps may be `None`.
    """

    def __init__(self, time_position: Any, mixing: Any, compression: Any) -> None:
        super().__init__()
        self.time_position, self.mixing, self.compression = time_position, mixing, compression

    def build(self) -> None:
        """The sublayers build on the first call."""

    def call(self, tokens: Tensor, normal: Tensor, age: Tensor, mask: Tensor, time_scale: int) -> tuple[Tensor, ...]:
        change = normal
        if self.time_position:
            change = self.time_position(change, ops.cast(age, "float32") / (1000 * time_scale), mask)
        if self.mixing:
            change = self.mixing(change, mask)
        if self.time_position or self.mixing:
            tokens += change
        if not self.compression:
            return tokens, mask, age
        # A token is valid if its centre event is. The layer's own mask would depend on the amount of padding.
        step = self.compression.strides
        return self.compression(tokens, mask)[0], mask[:, ::step], age[:, ::step]


class SelfAttention(MaskedLayer):
    """What `SubspaceMixing` replaces."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.query, self.merge = Projection(dim, use_bias=False), Projection(dim, use_bias=False)
        self.attention = Attention(heads)

    def build(self) -> None:
        """The sublayers build on the first call."""

    def call(self, sequence: Tensor, mask: Tensor) -> Tensor:
        return self.merge(self.attention(self.query(sequence), sequence, mask))
