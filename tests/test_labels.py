"""Kinds of label, weights, and negatives that are drawn or thinned."""

import dataclasses
import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import COLUMNS, SCHEMA, START, examples, plain_log, randomise, small
from sklearn.metrics import log_loss, roc_auc_score

import zoo
from zoo.models import DIN


def schema(*labels, **roles):
    return zoo.Schema(**COLUMNS | {"labels": labels}, **roles)


def coin_log(size=30_000):
    """Each item has its own click rate, watch time and profit."""
    rng = np.random.default_rng(0)
    item = rng.integers(3, size=size)
    return plain_log(size).assign(
        user=rng.integers(size // 10, size=size),
        item=item,
        click=rng.random(size) < np.array([0.05, 0.2, 0.5])[item],
        seconds=rng.exponential(np.array([3e3, 1e4, 6e4])[item]),
        profit=rng.normal(np.array([-200, 0, 500])[item], 100),
    )


def served_by_item(log, data):
    model = small(DIN, data.spec, dim=32, hidden=(128, 64))
    model.fit(data.train, epochs=4, verbose=0)
    return zoo.predict(model, data.test).groupby(log["item"]).mean()


def test_labels_come_from_a_threshold_and_from_a_behaviour_column():
    log = plain_log().assign(rating=["3,5", "4", "", "5"] * 10, action=["pv", "Cart ", "BUY", None] * 10)
    labels = zoo.Label("liked", "rating", at_least=4), zoo.Label("wanted", "action", values=["cart", "buy"])
    found = zoo.prepare(log, schema(*labels)).train.labels[:4]
    np.testing.assert_array_equal(found, [[0, 0], [1, 1], [np.nan, 1], [1, np.nan]])


def test_numeric_labels_are_predicted_in_their_own_unit():
    log = coin_log()
    served = served_by_item(log, zoo.prepare(log, schema(zoo.Numeric("seconds"), zoo.Numeric("profit")), history=2))
    np.testing.assert_allclose(served["seconds"], [3e3, 1e4, 6e4], rtol=0.1)
    np.testing.assert_allclose(served["profit"], [-200, 0, 500], atol=20)


def test_a_comparison_judges_each_kind_of_label_in_its_own_way():
    log = coin_log(2000)
    data = zoo.prepare(log, schema("click", zoo.Numeric("seconds")), history=2)
    report = zoo.compare(data, {"din": lambda spec: small(DIN, spec)}, epochs=1, seeds=1, verbose=False)
    table, metrics, predictions = (
        frame.query("model == 'din'") for frame in (report.table, report.metrics, report.predictions)
    )
    table, truth, scores = table.set_index("label"), log["seconds"][1800:], predictions["seconds"]
    pairs = [
        (a < b) == (x < y) if x != y else 0.5
        for (a, x), (b, y) in itertools.combinations(zip(truth, scores, strict=True), 2)
    ]
    errors = truth.to_numpy() - scores
    expected = {"rmse": np.sqrt((errors**2).mean()), "mae": errors.abs().mean(), "pair_accuracy": np.mean(pairs)}
    assert table.loc["seconds", list(expected)].to_dict() == pytest.approx(expected, rel=1e-5)
    assert table["auc"].notna().tolist() == [True, False]
    assert "Pairs in order" in report._repr_html_()
    logs = report.models["din"].evaluate(data.valid, verbose=0, return_dict=True)
    assert logs["loss"] == pytest.approx(metrics.query("split == 'valid'")["loss"].sum(), rel=1e-4)
    assert logs["seconds_rmse"] == pytest.approx(table.loc["seconds", "valid_rmse"], rel=1e-4)
    with pytest.raises(ValueError, match="Pass a dict"):
        report.models["din"].compile(loss="mse")


def test_metrics_and_loss_leave_out_missing_labels_and_follow_weights():
    log = coin_log(1000).assign(weight=np.arange(1000) % 4)
    log["click"] = log["click"].where(log.index % 3 > 0)
    data = zoo.prepare(log, schema("click", weight="weight"), history=2)
    model = randomise(small(DIN, data.spec))
    test = log.join(zoo.predict(model, data.test)["click"].rename("score"), how="inner")
    known = test.dropna()
    arguments = {"y_true": known["click"].astype(int), "sample_weight": known["weight"]}
    share = known["weight"].sum() / test["weight"].sum()
    expected = [
        share * log_loss(y_proba=known["score"], **arguments),
        roc_auc_score(y_score=known["score"], **arguments),
    ]
    assert model.evaluate(data.test, verbose=0) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("cause", ["missing", "weight", "keep_negatives", "logged_negatives"])
def test_probabilities_stay_calibrated(cause):
    log = coin_log(60_000)
    chance = np.random.default_rng(1).random(len(log))
    options, roles = {"history": 2}, {}
    if cause == "missing":
        log["click"] = log["click"].where(chance < 0.5)
    elif cause == "weight":
        log, roles = log[~log["click"] | (chance < 0.5)].assign(w=lambda log: 100 + 100 * log["click"]), {"weight": "w"}
        options["history"] = zoo.History(2, newer_than=1)
    elif cause == "keep_negatives":
        options["keep_negatives"] = 0.3
    else:
        log, roles = log[log["click"] | (chance < 0.3)], {"logged_negatives": 0.3}
    data = zoo.prepare(log, schema("click", **roles), **options)
    np.testing.assert_allclose(served_by_item(log, data)["click"], [0.05, 0.2, 0.5], rtol=0.12)


def test_thinning_leaves_histories_and_later_periods_whole():
    whole, thin = (zoo.prepare(plain_log(400), SCHEMA, history=5, keep_negatives=keep) for keep in (1, 0.25))
    assert thin.train.labels["click"].sum() == whole.train.labels["click"].sum()
    assert (thin.train.labels["click"] == 0).sum() == pytest.approx(
        (whole.train.labels["click"] == 0).sum() / 4, rel=0.3
    )
    assert len(thin.test.rows) == 40
    expected = examples(whole)
    assert all(example == expected[row] for row, example in examples(thin).items())


def test_a_log_that_lacks_most_negatives_has_none_in_its_histories():
    data = zoo.prepare(plain_log(), schema("click", logged_negatives=0.5))
    assert {event[-1] for each in examples(data).values() for event in each["histories"]["history"]} == {1}


class TestDrawnNegatives:
    SCHEMA = schema(
        zoo.Label("seen", always=True),
        zoo.Numeric("seconds"),
        item_features=["stock"],
        context_features=["tab"],
        negatives=3,
    )

    @pytest.fixture
    def log(self):
        rng, step = np.random.default_rng(0), np.arange(3000)
        item = (20 * rng.random(3000) ** 2).astype(int) + 100 * (step >= 2700)  # the test period has its own items
        return pd.DataFrame(
            {
                "user": step % 50,
                "item": item,
                "time": START + step,
                "tab": step % 3,
                "stock": step // 500,
                "seconds": 1.0 + step,
            }
        )

    def test_differ_from_their_row_in_item_and_labels_alone(self, log):
        data = zoo.prepare(log, self.SCHEMA, history=4)
        for inputs, labels, weights in data.valid:
            real = weights[:, 0] > 0
            items, seen = inputs["candidates"]["item"][real], labels["seen"][real] == 1
            assert seen.sum(axis=1).tolist() == [1] * len(seen)  # one request, and so one profile and history
            assert (items == items[seen][:, None]).sum(axis=1).tolist() == [1] * len(seen)
            np.testing.assert_array_equal(np.isnan(labels["seconds"][real]), ~seen)
        assert data.valid.drawn.tolist() == [False, True, True, True] * 300

    def test_never_enter_a_history(self, log):
        drawn = zoo.prepare(log, self.SCHEMA, history=4)
        plain = dataclasses.replace(self.SCHEMA, negatives=None)
        spec = dataclasses.replace(drawn.spec, schema=plain)
        model, twin = (randomise(small(DIN, each)) for each in (drawn.spec, spec))
        for period in ("train", "test"):
            expected = zoo.predict(twin, getattr(zoo.prepare(log, plain, spec=spec), period))
            pd.testing.assert_frame_equal(zoo.predict(model, getattr(drawn, period)), expected, rtol=1e-4)

    def test_carry_no_item_feature_from_the_future(self, log):
        data = zoo.prepare(log[:2700], self.SCHEMA, history=1, split=(0.9, 0.05, 0.05))
        stocks = data.spec.encodings["items"]["stock"].values
        drawn = stocks[data.train.in_log_order([inputs["candidates"]["stock"] for inputs, _, _ in data.train]) - 2]
        own = log["stock"].to_numpy()[data.train.rows]
        assert (drawn <= own).all()
        assert (drawn == own).mean() > 0.9

    @pytest.mark.parametrize(("by", "share"), [("popularity", 0.19), ("uniform", 0.04)])
    def test_follow_their_own_period(self, log, by, share):
        data = zoo.prepare(log, dataclasses.replace(self.SCHEMA, negatives=zoo.Negatives(3, by)), history=1)
        train, test = (
            period.in_log_order([inputs["candidates"]["item"] for inputs, _, _ in period])[period.drawn]
            for period in (data.train, data.test)
        )
        assert (train == 2).mean() == pytest.approx(share, abs=0.02)  # the most frequent item
        assert 1 not in train
        assert set(test) == {1}

    def test_depend_on_the_seed_and_not_on_the_rows_order(self, log):
        def items(log, seed):
            data = zoo.prepare(log, dataclasses.replace(self.SCHEMA, negatives=zoo.Negatives(3, seed=seed)), history=1)
            return [inputs["candidates"]["item"].tolist() for inputs, _, _ in data.train]

        assert items(log, 1) == items(log[::-1], 1) != items(log, 2)

    def test_are_not_given_away_by_an_item_that_the_table_does_not_have_yet(self, log):
        log["item"] = np.arange(3000) // 30
        items = log.drop_duplicates("item")[["item", "time"]].assign(stock=1, time=lambda table: table["time"] - 1)
        data = zoo.prepare(log.drop(columns="stock"), self.SCHEMA, items=items, history=1)
        assert {each["candidate"]["stock"] for each in examples(data).values()} == {2}

    def test_leave_real_events_to_wait_for_the_feedback_delay(self, log):
        schema = dataclasses.replace(self.SCHEMA, feedback_delay=120)
        histories = [each["histories"]["history"] for each in examples(zoo.prepare(log, schema, history=1)).values()]
        assert {event[0] for history in histories for event in history} == {150_000}
        with pytest.raises(ValueError, match="Raise `newer_than`"):
            zoo.prepare(log, schema, history=zoo.History(5, newer_than=60))


def test_a_behaviour_that_never_occurs_is_refused():
    with pytest.raises(ValueError, match=r"'action' has none of \['purchase'\]"):
        zoo.prepare(plain_log().assign(action="buy"), schema(zoo.Label("buy", "action", values=["purchase"])))
