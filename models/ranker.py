"""The base of every model."""

import inspect
import types
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from zoo.features.base import PADDING
from zoo.layers.arguments import Tensor, require_positive, require_rate
from zoo.layers.masking import zero_padding
from zoo.models import summaries
from zoo.models.embedder import Embedder
from zoo.models.event_tokens import EventTokens
from zoo.models.fields import EmbeddedHistory, Fields
from zoo.models.head import Head
from zoo.models.trainer import Trainer
from zoo.selection import milliseconds
from zoo.spec import Spec


class _ReadyToFit(type):
    """Builds and compiles a ranker once its subclass's `__init__` has run."""

    def __call__(cls, spec: Spec, *args: Any, **kwargs: Any) -> Any:
        model = cls.make_built(spec, *args, **kwargs)
        model.compile()
        return model

    def make_built(cls, spec: Spec, *args: Any, dtype: Any = None, **kwargs: Any) -> Any:
        # Layers take their precision from the global policy, the subclass's own included.
        usual = keras.config.dtype_policy()
        keras.config.set_dtype_policy(dtype or usual)
        try:
            model = super().__call__(spec, *args, **kwargs)
            names = list(inspect.signature(model.__init__).parameters)[1:]
            model._finish(dict(zip(names, args, strict=False)) | kwargs)
        finally:
            keras.config.set_dtype_policy(usual)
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
        super().__init__(autocast=False, **kwargs)
        self.spec, self.dim, self.dropout = spec, dim, dropout
        # Not `self.history`, where Keras keeps what `fit` returned.
        self.history_limit = history
        self.embedder = Embedder(spec, dim, id_dropout, name="embedder")
        gaps = bool(spec.schema.feedback_delay) or any(target.gaps for target in spec.targets.values())
        self.event_tokens = [EventTokens(gaps) for _ in spec.histories]
        self.head = Head(hidden, dropout, len(spec.targets), name="head")

    @property
    def tables(self) -> keras.layers.Layer:
        """The embedding tables."""
        return self.embedder.tables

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
        """For each label, `[B, C]` logits, or quantities in the label's own unit."""
        spec = self.spec
        raw = {name: tf.nest.map_structure(self._latest, inputs["histories"][name]) for name in spec.histories}
        vectors = self.embedder({**inputs, "histories": raw})

        histories, sums, counts = [], [], []
        for history, items, event, to_tokens in zip(
            raw.values(), vectors.items, vectors.events, self.event_tokens, strict=True
        ):
            mask = ops.arange(ops.shape(items)[1], dtype="int64") < history["length"][:, None]
            if spec.schema.feedback_delay:
                arrived = history["age"] > milliseconds(spec.schema.feedback_delay)
                history["feedback"] = ops.where(arrived[..., None], history["feedback"], -1)
                event = None if event is None else zero_padding(event, arrived)
            tokens = zero_padding(to_tokens(items, history["feedback"], history["age"], event=event), mask)
            histories.append(EmbeddedHistory(tokens, mask, history["age"]))
            sums += summaries.pool(histories[-1])
            counts += summaries.count(history, mask, inputs["candidates"], spec)

        real = inputs["candidates"][spec.schema.item_id.name] != PADDING
        fields = Fields(ops.stack(vectors.profile, axis=1), histories, vectors.candidates, real)
        interests = keras.tree.flatten(self.interest(fields))
        user, *others = vectors.profile
        outputs = self.head(vectors.candidates, [*interests, *sums, user], [*others, *counts, *vectors.pairs])
        return {name: target.output(outputs[..., place]) for place, (name, target) in enumerate(spec.targets.items())}

    def _latest(self, values: Tensor) -> Tensor:
        return values[:, : self.history_limit] if self.history_limit and len(values.shape) > 1 else values

    def _finish(self, arguments: dict[str, Any]) -> None:
        # Defaults are recorded too, so that a saved model does not change when they do. A user's class may set
        # those of its bases itself, so only its own are.
        ours = type(self).__module__.startswith("zoo.")
        defaults = {
            name: parameter.default
            for base in (reversed(type(self).__mro__) if ours else [type(self)])
            if issubclass(base, Ranker)
            for name, parameter in inspect.signature(base.__init__).parameters.items()
            if parameter.default is not parameter.empty
        }
        self._arguments = types.SimpleNamespace(**defaults | arguments)  # which Keras does not wrap for tracking
        blank = tf.nest.map_structure(
            lambda each: tf.zeros([size or 1 for size in each.shape], each.dtype), self.spec.input_signature()
        )
        self(blank)

    def build(self, input_shape: Any = None) -> None:
        """The layers build on the first call, which the constructor makes."""

    def get_build_config(self) -> None:
        return None

    def get_config(self) -> dict[str, Any]:
        # As one string: Keras would otherwise visit each entry of each vocabulary.
        return {
            **vars(self._arguments),
            "name": self.name,
            "dtype": self.dtype_policy.name,
            "spec": self.spec.to_json(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Ranker":
        """An uncompiled model, which `load_model` compiles as it was saved."""
        arguments = {name: value for name, value in config.items() if name not in ("spec", "name")}
        model = cls.make_built(Spec.from_json(config["spec"]), **keras.saving.deserialize_keras_object(arguments))
        model.name = config["name"]
        return model
