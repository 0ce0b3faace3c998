"""The base of every model."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from zoo.features.base import PADDING
from zoo.layers.arguments import Tensor, require_choice, require_positive, require_rate, require_weight
from zoo.models.configured import Configured
from zoo.models.embedder import Embedder
from zoo.models.event_tokens import POSITIONS, EventTokens
from zoo.models.fields import Fields
from zoo.models.head import Head
from zoo.models.next_item import NextItem
from zoo.models.summaries import count, count_alike, lean, pool
from zoo.models.visibility import visible
from zoo.spec import Spec


class Ranker(Configured):
    """Scores each candidate of a request, for each label. It comes built and compiled.

    `Ranker` embeds the request, and a subclass's `interest` reads the history. The head then sees that interest,
    the candidate, their product, the user and context, and counts and sums over the history. A subclass needs no more
    than `interest` and the layers that it uses: training, saving, comparison and export come with this class.

    Args:
        spec: `data.spec`.
        dim: The width of embeddings and tokens.
        hidden: The widths of the head's layers.
        dropout: The share of activations to drop in training.
        id_dropout: The share of item ids that training treats as unknown. User ids are dropped more often,
            and features less.
        history: Use only this many of each history's latest events.
        position: How an event's token tells its place: "age" (its age and rank, both learned), "sines" (fixed sines
            of its rank) or "none".
        summaries: Give the head the counts and sums.
        experts: With several labels, give each its own mixture of this many experts, and its own tower (MMoE).
            Left out, the labels share one head.
        next_item_weight: The weight of a second training task, in which the history predicts the candidate's item.
        **kwargs: Those of `keras.Model`, such as `name` and `dtype`.

    Example:
        >>> from zoo.layers.masking import masked_mean
        >>> class MeanOfHistory(Ranker):
        ...     def interest(self, fields):
        ...         return [masked_mean(history.tokens, history.mask) for history in fields.histories]
    """

    def __init__(
        self,
        spec: Spec,
        *,
        dim: int = 32,
        hidden: Sequence[int] = (256, 64),
        dropout: float = 0.0,
        id_dropout: float = 0.02,
        history: int | None = None,
        position: str = "age",
        summaries: bool = True,
        experts: int | None = None,
        next_item_weight: float = 0.2,
        **kwargs: Any,
    ) -> None:
        if not isinstance(hidden, Sequence) or not hidden:
            raise ValueError(f"`hidden` must list at least one width, as in (128, 64). Received: hidden={hidden!r}")
        optional = {"history": history, "experts": experts}
        require_positive(dim=dim, hidden=hidden, **{name: each for name, each in optional.items() if each is not None})
        require_rate(dropout=dropout, id_dropout=id_dropout)
        require_weight(next_item_weight=next_item_weight)
        require_choice(POSITIONS, position=position)
        super().__init__(autocast=False, **kwargs)
        self.spec, self.dim, self.dropout, self.summaries = spec, dim, dropout, summaries
        # Not `self.history`, where Keras keeps what `fit` returned.
        self.history_limit = history
        self.embedder = Embedder(spec, dim, id_dropout, name="embedder")
        self.event_tokens = [EventTokens(spec.feedback_has_gaps, position) for _ in spec.histories]
        self.head = Head(hidden, dropout, len(spec.targets), experts, name="head")
        self.next_item = NextItem(spec, dim, next_item_weight, name="next_item") if next_item_weight else None

    @property
    def tables(self) -> keras.layers.Layer:
        """The embedding tables."""
        return self.embedder.tables

    def history_lengths(self) -> dict[str, int]:
        """The most events of each history that it reads."""
        return {name: min(each.length, self.history_limit or each.length) for name, each in self.spec.histories.items()}

    def interest(self, fields: Fields) -> Tensor | list[Tensor]:
        """What the histories say about each candidate.

        Returns:
            `[B, C, k]`, or `[B, k]` if it is the same for all candidates, or a list of such parts. A part
            that is `dim` wide is also multiplied with the candidate.
        """
        raise NotImplementedError(f"{type(self).__name__} must define `interest`.")

    def attention_layers(self) -> list[Any]:
        """For each history, the layer through which the candidates attend to it, whose weights `zoo.explain` shows."""
        return []

    def call(self, inputs: dict[str, Any], labels: dict[str, Tensor] | None = None) -> dict[str, Tensor]:
        """For each label, `[B, C]` logits, or quantities in the label's own unit.

        Training passes `labels` for the next-item task. They do not reach the result.
        """
        histories = {
            name: visible(inputs["histories"][name], self.spec, self.history_limit) for name in self.spec.histories
        }
        outputs, targets = self._read({**inputs, "histories": histories}, labels), self.spec.targets
        return {name: target.output(outputs[..., place]) for place, (name, target) in enumerate(targets.items())}

    def _read(self, inputs: dict[str, Any], labels: dict[str, Tensor] | None) -> Tensor:
        """The head's `[B, C, labels]` outputs."""
        vectors = self.embedder(inputs)
        ids = inputs["candidates"][self.spec.schema.item_id.name]
        histories, sums, leanings, counts = [], [], [], []
        for history, items, event, to_tokens in zip(
            inputs["histories"].values(), vectors.items, vectors.events, self.event_tokens, strict=True
        ):
            histories.append(to_tokens.embed(history, items, event))
            sums += pool(histories[-1])
            if self.summaries:
                leanings += lean(history, items, self.spec)
                counts += count(history, inputs["candidates"], self.spec)
                counts.append(count_alike(history, items, ids, vectors.candidates, self.spec))

        real = ids != PADDING
        if self.next_item and labels is not None:
            self.add_loss(self.next_item(sums, vectors.candidates, real, labels))
        fields = Fields(ops.stack(vectors.profile, axis=1), histories, vectors.candidates, real)
        interests = keras.tree.flatten(self.interest(fields))
        user, *others = vectors.profile
        summed = [*sums, *leanings] if self.summaries else []
        return self.head(vectors.candidates, [*interests, *summed, user], [*others, *counts, *vectors.pairs])
