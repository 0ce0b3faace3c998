"""The contract that every ranker keeps, as tests for pytest.

Inherit it to test a model of your own:

    class TestMyModel(zoo.testing.RankerContract):
        model_class = MyModel
        unusual_arguments = {"blocks": 3}
"""

import functools
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from zoo import serving
from zoo.data import Data
from zoo.datasets import simulate
from zoo.explaining import explain
from zoo.metrics import auc
from zoo.models import Ranker
from zoo.prediction import predict
from zoo.preparation import prepare
from zoo.schema import History, Schema

_TOLERANCE = 1e-5


class RankerContract:
    """Tests of learning, of what a score must ignore, of explaining, of saving and of serving.

    Attributes:
        model_class: The ranker under test.
        unusual_arguments: Values other than the defaults for the model's own arguments, to suit a `dim` of 24.
        other_runtimes: The folders of other releases of TensorFlow on which the export must pass `zoo.serving.check`.
    """

    model_class: ClassVar[type[Ranker]]
    unusual_arguments: ClassVar[dict[str, Any]] = {}
    other_runtimes: ClassVar[Sequence[Path]] = ()

    @classmethod
    def trained(cls) -> Ranker:
        """The model with its defaults, trained once for all the tests, under XLA as on a large log."""
        return cls._trainings()[0]

    @classmethod
    @functools.cache
    def _trainings(cls) -> tuple[Ranker, float]:
        """`trained()`, and its AUC when it first had shuffled labels. One model does both, so that it compiles once."""
        keras.utils.set_random_seed(0)
        model = cls.model_class(_data().spec)
        model.compile(jit_compile=True)
        state = model.training_state()
        fresh = [variable.numpy() for variable in state]

        log, schema = _simulation()
        order = np.random.default_rng(0).permutation(len(log))
        noise = prepare(
            log.assign(**{name: log[name].to_numpy()[order] for name in schema.targets}), schema, history=16
        )
        model.fit(noise.train, epochs=3, verbose=0)
        on_noise = auc(noise.test.labels["click"].to_numpy(), predict(model, noise.test)["click"].to_numpy())

        for variable, values in zip(state, fresh, strict=True):
            variable.assign(values)
        model.fit(_data().train, epochs=3, verbose=0)
        return model, on_noise

    def test_learns_the_simulated_signal(self) -> None:
        log, _ = _simulation()
        train, test = log.loc[_data().train.index], log.loc[_data().test.index]
        item_rates = test["item_id"].map(train.groupby("item_id")["click"].mean()).fillna(train["click"].mean())
        scores = item_rates, predict(self.trained(), _data().test)["click"], test["click_probability"]
        floor, reached, ceiling = (auc(test["click"].to_numpy(), each.to_numpy()) for each in scores)
        assert (floor + ceiling) / 2 < reached < ceiling + 0.01, f"AUC {reached}: popularity {floor}, truth {ceiling}"

    def test_learns_nothing_from_shuffled_labels(self) -> None:
        _, reached = self._trainings()
        assert abs(reached - 0.5) < 0.03, f"AUC {reached} on labels that are noise"

    def test_ignores_the_amount_and_content_of_padding(self) -> None:
        inputs, rng = _batch(), np.random.default_rng(0)
        history = inputs["histories"]["history"]

        def with_noise(values: np.ndarray) -> np.ndarray:
            if values.ndim == 1:
                return values
            values = np.pad(values, [(0, 0), (0, 13), (0, 0)][: values.ndim])
            padding = np.arange(values.shape[1]) >= history["length"][:, None]
            values[padding] = rng.integers(2 if values.ndim == 3 else 10, size=values[padding].shape)
            return values

        expected = self._scores(inputs)
        _assert_same(
            self._scores({**inputs, "histories": tf.nest.map_structure(with_noise, inputs["histories"])}), expected
        )
        for row, length in enumerate(history["length"]):
            alone = _select(inputs, [row])
            alone["histories"] = _select(alone["histories"], np.s_[:, : max(length, 1)])
            _assert_same(self._scores(alone), expected[[row]])

    def test_ignores_other_requests(self) -> None:
        inputs, rows = _batch(), [5, 0, 3]
        _assert_same(self._scores(_select(inputs, rows)), self._scores(inputs)[rows])

    def test_ignores_other_candidates_and_their_order(self) -> None:
        inputs = _batch()
        for places in ([2], [3, 1, 0, 2], [1, 3] * 20):
            candidates = {name: ids[:, places] for name, ids in inputs["candidates"].items()}
            _assert_same(self._scores({**inputs, "candidates": candidates}), self._scores(inputs)[:, places])

    def test_explains_a_score_by_the_event_that_was_planted(self) -> None:
        """In the simulation a click raises its category for an hour or so. Older clicks and skips say little."""
        log, _ = _simulation()
        items, now = log.drop_duplicates("category")[["item_id", "category"]], log["timestamp"].median()
        found = []
        for planted in range(4):
            history = items.assign(click=np.arange(len(items)) % 2, like=0, timestamp=now - 3 * 86_400)
            history.loc[items.index[planted], ["click", "timestamp"]] = 1, now - 300
            user = {"user_id": "new", "segment": 0, "tab": "home"}
            table = explain(
                self.trained(), user=user, history=history, candidates=items.iloc[[planted]], time=now
            ).table
            found.append(table.query("kind == 'event' and label == 'click'").nlargest(1, "effect")["event"].item())
        assert found == list(items.index[:4])

    def test_reloads_with_unusual_arguments(self, tmp_path: Path) -> None:
        histories = {"recent": History(11), "clicks": History(5, where="click")}
        data = prepare(*simulate(users=40, requests=8, candidates=3), history=histories, batch_size=96)
        arguments: dict[str, Any] = {"dim": 24, "hidden": (20, 12), "dropout": 0.15, "id_dropout": 0.3, "history": 7}
        model = self.model_class(data.spec, **arguments | self.unusual_arguments)
        model.compile(run_eagerly=True)
        model.fit(data.train, steps_per_epoch=2, verbose=0)
        model.save(tmp_path / "model.keras")
        reloaded = keras.models.load_model(tmp_path / "model.keras")
        assert reloaded.to_json() == model.to_json()
        _assert_same(predict(reloaded, data.test), predict(model, data.test))

    def test_scores_a_row_alike_everywhere(self, tmp_path: Path) -> None:
        self.trained().save(tmp_path / "model.keras")
        reloaded = keras.models.load_model(tmp_path / "model.keras", compile=False)  # and so without XLA
        evaluated = pd.concat([predict(self.trained(), period) for period in (_data().train, _data().test)])
        _assert_same(predict(reloaded, _data().test), evaluated.loc[_data().test.index])

        with warnings.catch_warnings(action="error", category=UserWarning):  # of what a GPU would leave to the host
            version = serving.export(reloaded, tmp_path / "ranker")
        for tensorflow in self.other_runtimes:
            findings = serving.check(version, tensorflow=tensorflow)
            assert findings, findings
        requests = list(_raw_requests())
        with serving.Server(version.parent, port=0) as server, serving.Client(server.address, "ranker") as client:
            findings = client.check()
            assert findings, findings
            for request, batched in zip(requests, client.score_many(requests), strict=True):
                for scores in (batched, client.score(**request)):
                    _assert_same(scores, evaluated.loc[request["candidates"].index])

    def _scores(self, inputs: dict[str, Any]) -> np.ndarray:
        logits = self.trained()(tf.nest.map_structure(tf.constant, inputs))
        return tf.sigmoid(tf.stack(list(logits.values()), axis=-1)).numpy()


@functools.cache
def _simulation() -> tuple[pd.DataFrame, Schema]:
    return simulate(users=600, items=100, requests=25, candidates=4)


@functools.cache
def _data() -> Data:
    return prepare(*_simulation(), history=16)


def _batch() -> dict[str, Any]:
    """Eight requests, whose histories run from empty to full."""
    inputs = _select(_data().test[0][0], np.s_[:8])
    inputs["histories"]["history"]["length"] = np.array([0, 1, 2, 4, 5, 8, 9, 16])
    return inputs


def _select(arrays: Any, index: Any) -> Any:
    """Indexes each array that has the axes for it."""
    axes = len(index) if isinstance(index, tuple) else 1
    return tf.nest.map_structure(lambda values: values[index] if values.ndim >= axes else values, arrays)


def _raw_requests() -> Iterator[dict[str, Any]]:
    """The log's first request, which has no history, and its last. Each comes with all its user's events."""
    log, schema = _simulation()
    for row in (log.iloc[0], log.iloc[-1]):
        events = log[log[schema.user] == row[schema.user]]
        yield {
            "user": {name: row[name] for name in schema.features["profile"]},
            "history": events.sample(frac=1, random_state=0),
            "candidates": events[events[schema.time] == row[schema.time]],
            "time": row[schema.time],
        }


def _assert_same(actual: Any, expected: Any) -> None:
    np.testing.assert_allclose(actual, expected, rtol=0, atol=_TOLERANCE, equal_nan=False)
