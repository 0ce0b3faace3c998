"""The base of every model."""

import inspect
import types
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from zoo.layers.arguments import Tensor, require_positive, require_rate
from zoo.layers.masking import zero_padding
from zoo.models import summaries
from zoo.models.event_tokens import EventTokens
from zoo.models.fields import EmbeddedHistory, Fields
from zoo.models.head import Head
from zoo.models.tables import Tables
from zoo.models.trainer import Trainer
from zoo.spec import Spec


class _ReadyToFit(type):
    """Finishes a ranker once its subclass's `__init__` has run: records its arguments, builds it and compiles it."""

    def __call__(cls, spec: Spec, *args: Any, **kwargs: Any) -> Any:
        model = super().__call__(spec, *args, **kwargs)
        given = inspect.signature(model.__init__).bind(spec, *args, **kwargs)
        model._finish(dict(zip(list(given.arguments)[1:], args, strict=False)) | kwargs)
        return model


class Ranker(Trainer, metaclass=_ReadyToFit):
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
        **kwargs: Those of `keras.Model`, such as `name`.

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
        hidden: Sequence[int] = (128, 64),
        dropout: float = 0.0,
        id_dropout: float = 0.05,
        history: int | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(spec, Spec):
            raise ValueError(f"A model is made from data.spec, not from {type(spec).__name__}.")
        if not isinstance(hidden, Sequence) or not hidden:
            raise ValueError(f"`hidden` must list at least one width, as in (128, 64). Received: hidden={hidden!r}")
        require_positive(dim=dim, hidden=hidden, history=1 if history is None else history)
        require_rate(dropout=dropout, id_dropout=id_dropout)
        super().__init__(**kwargs)
        self.spec, self.dim, self.dropout = spec, dim, dropout
        # Not `self.history`, where Keras keeps what `fit` returned.
        self.history_limit = history
        self.tables = Tables(spec, dim, id_dropout, name="tables")
        self.event_tokens = [EventTokens() for _ in spec.histories]
        self.head = Head(hidden, dropout, spec.rates, name="head")

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        keras.saving.register_keras_serializable(package=cls.__module__.partition(".")[0])(cls)

    def interest(self, fields: Fields) -> Tensor | list[Tensor]:
        """What the histories say about each candidate.

        Returns:
            `[B, C, k]`, or `[B, k]` if it is the same for all candidates, or a list of such parts. A part
            that is `dim` wide is also multiplied with the candidate.
        """
        raise NotImplementedError(f"{type(self).__name__} must define `interest`.")

    def call(self, inputs: dict[str, Any]) -> dict[str, Tensor]:
        """`[B, C]` logits for each label."""
        schema = self.spec.schema
        raw = {name: tf.nest.map_structure(self._latest, inputs["histories"][name]) for name in self.spec.histories}
        profile, candidates, events = self.tables({**inputs, "histories": raw})
        ids = {name: inputs["candidates"][name] for name in schema.items}

        histories, sums, counts = [], [], []
        for history, items, to_tokens in zip(raw.values(), events, self.event_tokens, strict=True):
            mask = ops.arange(ops.shape(items)[1], dtype="int64") < history["length"][:, None]
            tokens = zero_padding(to_tokens(items, history["feedback"], history["age"]), mask)
            histories.append(EmbeddedHistory(tokens, mask, history["age"]))
            sums += summaries.pool(histories[-1])
            counts += summaries.count(history, mask, ids, self.spec.rates)

        interests = keras.tree.flatten(self.interest(Fields(profile, histories, candidates)))
        user, *others = ops.unstack(profile, axis=1)
        logits = self.head(candidates, [*interests, *sums, user], [*others, *counts])
        return {name: logits[..., number] for number, name in enumerate(schema.labels)}

    def _latest(self, values: Tensor) -> Tensor:
        return values[:, : self.history_limit] if self.history_limit and len(values.shape) > 1 else values

    def _finish(self, arguments: dict[str, Any]) -> None:
        # Defaults are recorded too, so that a saved model does not change when they do.
        defaults = {
            name: parameter.default
            for base in reversed(type(self).__mro__)
            if issubclass(base, Ranker)
            for name, parameter in inspect.signature(base.__init__).parameters.items()
            if parameter.default is not parameter.empty
        }
        self._arguments = types.SimpleNamespace(**defaults | arguments)  # which Keras does not wrap for tracking
        blank = tf.nest.map_structure(
            lambda each: tf.zeros([size or 1 for size in each.shape], each.dtype), self.spec.input_signature()
        )
        self(blank)
        self.compile()

    def build(self, input_shape: Any = None) -> None:
        """The layers build on the first call, which the constructor makes."""

    def get_build_config(self) -> None:
        return None

    def get_config(self) -> dict[str, Any]:
        # As one string: Keras would otherwise visit each entry of each vocabulary.
        return {**vars(self._arguments), "name": self.name, "spec": self.spec.to_json()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Ranker":
        arguments = keras.saving.deserialize_keras_object(
            {name: value for name, value in config.items() if name != "spec"}
        )
        return cls(Spec.from_json(config["spec"]), **arguments)
