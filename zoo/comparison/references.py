"""The two simple predictors that a ranker has to beat."""

from typing import Any

import numpy as np
import tensorflow as tf
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from zoo.batches import Batches
from zoo.data import Data
from zoo.labels import Target
from zoo.metrics import Outcomes
from zoo.models.summaries import count
from zoo.models.visibility import visible
from zoo.spec import Spec

ITEM_RATE, TREES = REFERENCES = "Item rate", "Boosted trees"
type Scores = dict[str, np.ndarray]

_PRIOR_ROWS = 10
_MOST_RATE_ROWS = 10_000_000
MOST_TREE_ROWS = 300_000


class ItemRate:
    """Each item's mean label in the training period, drawn towards the overall mean where it has few rows."""

    def __init__(self, data: Data) -> None:
        train = data.train.labelled.sample(_MOST_RATE_ROWS)
        items, self._targets = train.items, data.spec.targets
        self._times, ranks = np.unique(train.times, return_inverse=True)
        keys = self._key(items, ranks)
        order = np.argsort(keys)
        self._keys, self._running = keys[order], {}
        for name, labels in train.labels.items():
            outcomes = Outcomes(labels.to_numpy(), train.weights / train.weights.mean())
            totals = np.column_stack([outcomes.weights, outcomes.weights * outcomes.labels])[order]
            self._running[name] = np.vstack([[0, 0], np.cumsum(totals, axis=0)])

    def predict(self, period: Batches) -> Scores:
        return {name: rate.astype(np.float32) for name, (_, rate) in self.statistics(period).items()}

    def statistics(self, period: Batches, earlier: bool = False) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For each label, each example's item's rows and rate: in all training, or `earlier` than the example."""
        ranks = np.searchsorted(self._times, period.times) if earlier else len(self._times)
        first, last = (np.searchsorted(self._keys, self._key(period.items, each)) for each in (0, ranks))
        statistics = {}
        for name, running in self._running.items():
            rows, total = (running[last] - running[first]).T
            statistics[name] = rows, (total + _PRIOR_ROWS * self._targets[name].mean) / (rows + _PRIOR_ROWS)
        return statistics

    def _key(self, items: np.ndarray, ranks: Any) -> np.ndarray:
        return items.astype(np.int64) * (len(self._times) + 1) + ranks


class BoostedTrees:
    """Trees on the item's rate, the counts that every ranker's head gets, and each feature that is one value.

    The counts come from the rankers' own histories, so the trees cannot see an event that those cannot.
    """

    def __init__(self, data: Data) -> None:
        self._item_rate = ItemRate(data)
        self._describe = tf.function(
            lambda inputs: _describe(inputs, data.spec), input_signature=[data.spec.input_signature()], autograph=False
        )
        train, valid = data.train.labelled.sample(MOST_TREE_ROWS), data.valid.sample(MOST_TREE_ROWS // 4)
        features = self._features(train, earlier=True), self._features(valid)
        self._models = {
            name: _fit(
                target, features, [Outcomes(each.labels[name].to_numpy(), each.weights) for each in (train, valid)]
            )
            for name, target in data.spec.targets.items()
        }

    def predict(self, period: Batches) -> Scores:
        features = self._features(period)
        return {name: predict(features).astype(np.float32) for name, predict in self._models.items()}

    def _features(self, period: Batches, earlier: bool = False) -> np.ndarray:
        described = period.in_log_order([self._describe(inputs).numpy() for inputs, _, _ in period])
        statistics = [each for pair in self._item_rate.statistics(period, earlier).values() for each in pair]
        return np.column_stack([described, np.column_stack(statistics).astype(np.float32)])


def _describe(inputs: dict[str, Any], spec: Spec) -> tf.Tensor:
    """`[B, C, k]`. A category is given as its place in the vocabulary, which is its rank by frequency."""
    candidates, ids = inputs["candidates"], spec.schema.item_id.name
    shared = [
        values[:, None]
        for name, values in inputs["profile"].items()
        if values.shape.rank == 1 and name != spec.schema.user_id.name
    ]
    own = [values[..., None] for name, values in candidates.items() if values.shape.rank == 2 and name != ids]
    for history in inputs["histories"].values():
        overall, matched = count(visible(history, spec), candidates, spec)
        shared, own = [*shared, overall], [*own, matched]
    repeated = [tf.repeat(each[:, None], tf.shape(candidates[ids])[1], axis=1) for each in shared]
    return tf.concat([tf.cast(each, tf.float32) for each in (*repeated, *own)], axis=-1)


def _fit(target: Target, features: tuple[np.ndarray, ...], outcomes: list[Outcomes]) -> Any:
    """A function from features to scores, for training and validation data given in that order."""
    (x, y, weights), (valid_x, valid_y, valid_weights) = (
        (values[each.weights > 0], each.labels[each.weights > 0], each.weights[each.weights > 0])
        for values, each in zip(features, outcomes, strict=True)
    )
    if len(np.unique(y)) < 2:
        return lambda values: np.full(len(values), target.mean)
    settings = {
        "max_iter": 300,
        "learning_rate": 0.07,
        "min_samples_leaf": 50,
        "l2_regularization": 10,
        "random_state": 0,
    }
    fitting = {"sample_weight": weights / weights.mean()}
    if target.numeric and not target.signed:
        valid_y = valid_y.clip(0)
    if stops := len(np.unique(valid_y)) > 1:
        fitting |= {"X_val": valid_x, "y_val": valid_y, "sample_weight_val": valid_weights}
    if target.numeric:
        loss = "squared_error" if target.signed else "poisson"
        return HistGradientBoostingRegressor(loss, early_stopping=stops, **settings).fit(x, y, **fitting).predict
    trees = HistGradientBoostingClassifier(early_stopping=stops, **settings).fit(x, y, **fitting)
    return lambda values: trees.predict_proba(values)[:, 1]
