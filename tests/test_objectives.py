"""What training minimises: loss weights, the listwise loss and the next-item task."""

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import SCHEMA, START, plain_log, randomise, small
from sklearn.metrics import log_loss

import zoo
from zoo.models import Pooling


def test_loss_weights_weigh_each_labels_loss(data):
    model = randomise(small(Pooling, data.spec))
    scores, labels = zoo.predict(model, data.test), data.test.labels
    expected = 0.5 * log_loss(labels["click"], scores["click"]) + 3 * log_loss(labels["like"], scores["like"])
    for weights in ({"click": 0.5, "like": 3}, [0.5, 3]):
        model.compile(loss_weights=weights)
        assert model.evaluate(data.test, verbose=0)[0] == pytest.approx(expected, rel=1e-5)


def test_with_experts_a_label_of_no_weight_leaves_its_tower_alone(data):
    model = small(Pooling, data.spec, experts=2, hidden=(8, 4))
    model.compile(loss_weights={"like": 0})
    before = [tower.get_weights()[0] for tower in model.head.towers]
    model.fit(data.train, verbose=0)
    click, like = (
        np.abs(tower.get_weights()[0] - old).max() for tower, old in zip(model.head.towers, before, strict=True)
    )
    assert like < 1e-6 < 1e-3 < click


def test_the_listwise_loss_is_added_to_the_pointwise_one(simulated, data, tmp_path):
    model = randomise(small(Pooling, data.spec))
    pointwise = model.evaluate(data.test, verbose=0)[0]
    scores, rows = zoo.predict(model, data.test), simulated.log.loc[data.test.index]
    shares = scores / scores.groupby([rows["user_id"], rows["timestamp"]]).transform("sum")
    listwise = -(np.log(shares) * data.test.labels).mean().sum()

    model.compile(listwise_weight=0.7)
    model.save(tmp_path / "model.keras")
    for each in (model, keras.models.load_model(tmp_path / "model.keras")):
        assert each.evaluate(data.test, verbose=0)[0] == pytest.approx(pointwise + 0.7 * listwise, rel=1e-5)


def test_a_heavy_listwise_loss_leaves_the_scores_calibrated():
    rng, rates = np.random.default_rng(0), np.array([0.1, 0.4, 0.8])
    step = np.arange(30_000)
    log = pd.DataFrame({"user": 0, "item": step % 3, "time": START + step // 3})
    data = zoo.prepare(log.assign(click=rng.random(len(log)) < rates[step % 3]), SCHEMA, history=1)
    model = small(Pooling, data.spec, id_dropout=0, summaries=False)
    model.compile(listwise_weight=3)
    model.fit(data.train, epochs=12, verbose=0)
    np.testing.assert_allclose(zoo.predict(model, data.test)["click"].groupby(log["item"]).mean(), rates, atol=0.03)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"listwise_weight": -1}, "listwise_weight=-1"),
        ({"loss_weights": {"like": -1}}, "loss_weights=-1"),
        ({"loss_weights": [1]}, "a weight for each"),
        ({"loss_weights": {"likes": 1}}, "likes"),
    ],
)
def test_bad_weights_are_refused(data, arguments, message):
    with pytest.raises(ValueError, match=message):
        small(Pooling, data.spec).compile(**arguments)


def test_the_next_item_task_puts_items_of_the_same_users_close():
    rng = np.random.default_rng(0)
    user = rng.integers(200, size=8000)
    item = 20 * (user % 2) + rng.integers(20, size=8000)
    log = pd.DataFrame(
        {"user": user, "item": item, "time": START + np.arange(8000), "click": rng.integers(2, size=8000)}
    )
    data = zoo.prepare(log, SCHEMA, history=8, batch_size=128)

    def separation(weight):
        model = small(Pooling, data.spec, next_item_weight=weight)
        model.fit(data.train, epochs=2, verbose=0)
        vectors = model.tables.get_weights()[1][-40:]
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        group = np.array(data.spec.encodings["items"]["item"].values, int) // 20
        similarity, same = vectors @ vectors.T, group[:, None] == group
        return similarity[same].mean() - similarity[~same].mean()

    assert separation(0.2) > separation(0) + 0.5


def test_labels_do_not_reach_the_scores(data):
    model, (inputs, labels, _) = randomise(small(Pooling, data.spec)), data.train[0]
    np.testing.assert_array_equal(model(inputs, labels=labels)["click"], model(inputs)["click"])


def test_requests_without_a_label_cost_no_steps():
    log = plain_log(400)
    data = zoo.prepare(log.assign(click=log["click"].where(log.index % 10 == 0)), SCHEMA, history=2, batch_size=8)
    model = small(Pooling, data.spec)
    model.fit(data.train, verbose=0)
    assert int(model.optimizer.iterations) == 320 // 10 // 8
