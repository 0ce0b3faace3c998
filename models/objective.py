"""Applies the losses and metrics given to `compile` to padded `[B, C]` logits."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import ops

from zoo.labels import Target
from zoo.layers.arguments import Tensor, require_weight

# A padded candidate is shown to a loss as a sure negative, which adds nothing to a listwise or pairwise loss.
_SURE_NEGATIVE = -30.0


class Objective:
    """The losses and metrics of a ranker.

    Args:
        targets: The labels, by name.
        loss: A Keras loss, its name or a function of `(labels, logits)`; or a dict of them by label.
        loss_weights: Optionally a weight for each label's loss, as a dict or a list.
        metrics: Optionally a list of Keras metrics; or a dict of such lists by label.
        listwise_weight: How much of `_listwise_loss` to add for each yes-or-no label.
    """

    def __init__(
        self, targets: dict[str, Target], loss: Any, loss_weights: Any, metrics: Any, listwise_weight: float
    ) -> None:
        require_weight(listwise_weight=listwise_weight)
        if listwise_weight and all(target.numeric for target in targets.values()):
            raise ValueError("`listwise_weight` needs a yes-or-no label. Add one, or leave it out.")
        self._targets, self._listwise_weight, labels = targets, listwise_weight, list(targets)
        if loss is not None and not isinstance(loss, Mapping) and len({each.numeric for each in targets.values()}) > 1:
            raise ValueError(f"One loss cannot suit both kinds of label. Pass a dict with keys from {labels}.")
        losses = _by_label("loss", loss, labels, None)
        self._losses = {name: _MaskedLoss(each or targets[name].loss, targets[name]) for name, each in losses.items()}
        self.listwise = bool(listwise_weight) or any(loss.listwise for loss in self._losses.values())
        if isinstance(loss_weights, Sequence):
            if len(loss_weights) != len(labels):
                raise ValueError(f"`loss_weights` needs a weight for each of {labels}. Received: {loss_weights!r}")
            loss_weights = dict(zip(labels, loss_weights, strict=True))
        self._loss_weights = _by_label("loss_weights", loss_weights, labels, 1.0)
        for weight in self._loss_weights.values():
            require_weight(loss_weights=weight)
        self._metrics = {
            name: [_own_metric(metric, f"{name}_" if len(labels) > 1 else "") for metric in keras.tree.flatten(each)]
            for name, each in _by_label("metrics", metrics, labels, []).items()
        }

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        return [metric for metrics in self._metrics.values() for metric in metrics]

    def total_loss(self, labels: dict[str, Tensor], logits: dict[str, Tensor], weights: Tensor) -> Tensor:
        """The loss, summed over the real candidates."""
        total = 0
        for name, loss in self._losses.items():
            value = loss(labels[name], logits[name], weights)
            if self._listwise_weight and not self._targets[name].numeric:
                value += self._listwise_weight * _listwise_loss(labels[name], logits[name], weights)
            total += self._loss_weights[name] * value
        return total

    def update_metrics(self, labels: dict[str, Tensor], logits: dict[str, Tensor], weights: Tensor) -> None:
        for name, metrics in self._metrics.items():
            for metric in metrics:
                scores = logits[name] if _from_logits(metric) else self._targets[name].score(logits[name])
                known = ~ops.isnan(labels[name])
                columns = ops.where(known, labels[name], 0), scores, ops.where(known, weights, 0)
                label, score, weight = (ops.reshape(each, (-1, 1)) for each in columns)
                metric.update_state(label, score, sample_weight=weight)


class _MaskedLoss:
    """Any loss of `[B, C]` labels and outputs, summed over the real candidates that have the label."""

    def __init__(self, loss: Any, target: Target) -> None:
        loss = keras.losses.get(loss)
        self._function = loss.call if isinstance(loss, keras.losses.Loss) else loss
        self._takes_probabilities = not target.numeric and _from_logits(loss) is False
        # What a left-out candidate is shown as: a label, and an output that is exactly right for it.
        self._blank = (1.0, 1.0) if target.numeric else (0.0, _SURE_NEGATIVE)
        labels, outputs = ops.array([[1.0, 0.0, self._blank[0]]]), ops.array([[0.5, 1.5, self._blank[1]]])
        padded, plain = self._apply(labels, outputs), self._apply(labels[:, :2], outputs[:, :2])
        # A listwise loss does not notice one more blank. A mean over the candidates does.
        self.listwise = len(plain.shape) < 2 and bool(ops.all(ops.isclose(padded, plain, rtol=1e-4)))
        self._stock_pointwise = not self.listwise and loss.__module__.startswith("keras.")

    def __call__(self, labels: Tensor, outputs: Tensor, weights: Tensor) -> Tensor:
        weights = ops.where(ops.isnan(labels), 0, weights)
        labels, outputs = (
            ops.where(weights > 0, labels, self._blank[0]),
            ops.where(weights > 0, outputs, self._blank[1]),
        )
        if self._stock_pointwise:  # which would average the last axis, padding and all
            labels, outputs = labels[..., None], outputs[..., None]
        values = self._apply(labels, outputs)
        if len(values.shape) == 2:
            return ops.sum(values * weights)
        # A value for a request, or for the batch, stands for each of the candidates that went into it.
        axis = 1 if len(values.shape) else None
        total, real = ops.sum(weights, axis), ops.mean(ops.cast(weights > 0, weights.dtype), axis)
        return ops.sum(values * (total if self.listwise else ops.divide_no_nan(total, real)))

    def _apply(self, labels: Tensor, logits: Tensor) -> Tensor:
        return self._function(labels, ops.sigmoid(logits) if self._takes_probabilities else logits)


def _listwise_loss(labels: Tensor, logits: Tensor, weights: Tensor) -> Tensor:
    """`-log(p / sum of the request's p)`, summed over the positives (ListCE; Bai et al., arXiv:2211.01494).

    The true probabilities minimise it. A softmax over the logits would pull against the log loss.
    """
    counted = ops.logical_and(weights > 0, ~ops.isnan(labels))
    shares = ops.where(counted, ops.log_sigmoid(logits) + ops.log(ops.where(counted, weights, 1)), -1e4)
    return ops.sum(ops.where(counted, labels, 0) * weights * (ops.logsumexp(shares, axis=1, keepdims=True) - shares))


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
