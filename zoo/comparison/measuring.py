"""The figures of one run on one period."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from zoo.batches import Batches
from zoo.metrics import Mean, Outcomes

_CALIBRATION_BINS = 10


class Scorecard:
    """Measures scores for one label of a period."""

    def __init__(self, period: Batches, label: str) -> None:
        self._target, self._users, self._requests = period.spec.targets[label], period.users, period.requests
        self._outcomes = Outcomes(period.labels[label].to_numpy(), period.weights)
        self._has_lists = np.bincount(self._requests).max() > 1 and self._outcomes.labels.min() >= 0

    def means(self, scores: np.ndarray) -> dict[str, tuple[Mean, ...]]:
        """The measures that can be resampled. `loss` is the default training loss, by which labels can be summed."""
        outcomes = self._outcomes
        means: dict[str, tuple[Mean, ...]] = {"loss": (self._loss(scores),)}
        if self._target.numeric:
            means["mae"] = (outcomes.mae(scores),)
        else:
            means |= {"auc": outcomes.auc(scores), "gauc": (outcomes.gauc(scores, self._users),)}
        if self._has_lists:
            means["ndcg"] = (outcomes.ndcg(scores, self._requests),)
        return means

    def figures(self, scores: np.ndarray, means: dict[str, tuple[Mean, ...]]) -> dict[str, float]:
        outcomes = self._outcomes
        figures = {name: float(sides[0]) for name, sides in means.items()}
        if self._target.numeric:
            figures |= {"rmse": outcomes.rmse(scores), "pair_accuracy": outcomes.pair_accuracy(scores)}
        else:
            figures["log_loss"] = figures["loss"]
        return figures | {"calibration": outcomes.calibration(scores)}

    def by_slice(self, scores: np.ndarray, slices: dict[str, pd.Categorical]) -> Iterator[dict[str, Any]]:
        """The figures within each value of each slice."""
        outcomes, loss = self._outcomes, self._loss(scores)
        for name, values in slices.items():
            means = {"observed": Mean(outcomes.labels, outcomes.weights), "predicted": Mean(scores, outcomes.weights)}
            means["loss"] = loss
            if not self._target.numeric:
                means["auc"] = outcomes.auc(scores, values.codes)[0]
            for number, value in enumerate(values.categories):
                if len(rows := np.flatnonzero((values.codes == number) & (outcomes.weights > 0))):
                    figures = {key: float(Mean(each.values[rows], each.weights[rows])) for key, each in means.items()}
                    yield {"slice": name, "value": value, "rows": len(rows), **figures}

    def calibration_curve(self, scores: np.ndarray) -> Iterator[dict[str, float]]:
        """The mean score and label in each tenth of the rows, by score."""
        labels, weights = self._outcomes.labels, self._outcomes.weights
        counted = np.flatnonzero(weights)
        if not len(counted):
            return
        edges = np.quantile(scores[counted], np.arange(1, _CALIBRATION_BINS) / _CALIBRATION_BINS)
        bins = np.searchsorted(edges, scores)
        total, predicted, observed = (np.bincount(bins, weights * each) for each in (1, scores, labels))
        for number in np.flatnonzero(total):
            yield {
                "bin": int(number),
                "predicted": predicted[number] / total[number],
                "observed": observed[number] / total[number],
            }

    def _loss(self, scores: np.ndarray) -> Mean:
        if not self._target.numeric:
            return self._outcomes.log_loss(scores)
        return Mean(self._target.loss(self._outcomes.labels, scores.astype(np.float64)).numpy(), self._outcomes.weights)
