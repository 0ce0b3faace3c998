"""Applies the losses and metrics given to `compile` to padded `[B, C]` logits."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import ops

from zoo.layers.arguments import Tensor

# A padded candidate is shown to a loss as a sure negative, which adds nothing to a listwise or pairwise loss.
_SURE_NEGATIVE = -30.0


class Objective:
    """The losses and metrics of a ranker.

    Args:
        labels: The labels' names.
        loss: A Keras loss, its name or a function of `(labels, logits)`; or a dict of them by label.
        loss_weights: Optionally a weight for each label's loss, as a dict or a list.
        metrics: Optionally a list of Keras metrics; or a dict of such lists by label.
    """

    def __init__(self, labels: Sequence[str], loss: Any, loss_weights: Any, metrics: Any) -> None:
        default = keras.losses.BinaryCrossentropy(from_logits=True)
        self._losses = {name: _MaskedLoss(each) for name, each in _by_label("loss", loss, labels, default).items()}
        if isinstance(loss_weights, Sequence):
            loss_weights = dict(zip(labels, loss_weights, strict=True))
        self._loss_weights = _by_label("loss_weights", loss_weights, labels, 1.0)
        self._metrics = {
            name: [_own_metric(metric, f"{name}_" if len(labels) > 1 else "") for metric in keras.tree.flatten(each)]
            for name, each in _by_label("metrics", metrics, labels, []).items()
        }

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        return [metric for metrics in self._metrics.values() for metric in metrics]

    def total_loss(self, labels: dict[str, Tensor], logits: dict[str, Tensor], weights: Tensor) -> Tensor:
        """The loss, summed over the real candidates."""
        return sum(
            self._loss_weights[name] * loss(labels[name], logits[name], weights) for name, loss in self._losses.items()
        )

    def update_metrics(self, labels: dict[str, Tensor], logits: dict[str, Tensor], weights: Tensor) -> None:
        for name, metrics in self._metrics.items():
            for metric in metrics:
                scores = logits[name] if _from_logits(metric) else ops.sigmoid(logits[name])
                label, score, weight = (ops.reshape(each, (-1, 1)) for each in (labels[name], scores, weights))
                metric.update_state(label, score, sample_weight=weight)


class _MaskedLoss:
    """Any loss of `[B, C]` labels and logits, summed over the real candidates."""

    def __init__(self, loss: Any) -> None:
        loss = keras.losses.get(loss)
        self._function = loss.call if isinstance(loss, keras.losses.Loss) else loss
        self._takes_probabilities = _from_logits(loss) is False
        labels, logits = ops.array([[1.0, 0.0, 0.0]]), ops.array([[0.5, 1.5, _SURE_NEGATIVE]])
        padded, plain = self._apply(labels, logits), self._apply(labels[:, :2], logits[:, :2])
        # A listwise loss does not notice one more sure negative. A mean over the candidates does.
        self._listwise = len(plain.shape) < 2 and bool(ops.all(ops.isclose(padded, plain, rtol=1e-4)))
        self._stock_pointwise = not self._listwise and loss.__module__.startswith("keras.")

    def __call__(self, labels: Tensor, logits: Tensor, weights: Tensor) -> Tensor:
        labels, logits = ops.where(weights > 0, labels, 0), ops.where(weights > 0, logits, _SURE_NEGATIVE)
        if self._stock_pointwise:  # which would average the last axis, padding and all
            labels, logits = labels[..., None], logits[..., None]
        values = self._apply(labels, logits)
        if len(values.shape) == 2:
            return ops.sum(values * weights)
        # A value for a request, or for the batch, stands for each of the candidates that went into it.
        return ops.sum(ops.reshape(values, (-1, 1)) * (weights if self._listwise else ops.ones_like(weights)))

    def _apply(self, labels: Tensor, logits: Tensor) -> Tensor:
        return self._function(labels, ops.sigmoid(logits) if self._takes_probabilities else logits)


def _from_logits(function: Any) -> bool | None:
    """Whether a loss or metric is set to take logits, or `None` if it has no such setting."""
    if hasattr(function, "get_config"):
        return function.get_config().get("from_logits")
    parameter = inspect.signature(function).parameters.get("from_logits")
    return parameter.default if parameter else None


def _own_metric(metric: Any, prefix: str) -> keras.metrics.Metric:
    """A copy for one label, since a metric holds state."""
    metric = keras.metrics.get("binary_accuracy" if metric in ("accuracy", "acc") else metric)
    if not isinstance(metric, keras.metrics.Metric):
        return keras.metrics.MeanMetricWrapper(metric, name=prefix + metric.__name__)
    return type(metric).from_config({**metric.get_config(), "name": prefix + metric.name})


def _by_label(argument: str, value: Any, labels: Sequence[str], default: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        return dict.fromkeys(labels, default if value is None else value)
    if unknown := [name for name in value if name not in labels]:
        raise ValueError(f"`{argument}` names {unknown[0]!r}, which is not a label. Use {list(labels)}.")
    return {name: value.get(name, default) for name in labels}
