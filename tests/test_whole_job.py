"""Every kind of feature, label and history at once, from `prepare` to gRPC."""

import os
import warnings

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import RANDOM_SPLIT, START, random_log, randomise, seeds, small
from hypothesis import given, settings

import zoo
from zoo.schema_file import to_toml

DELAY = 1200
SCHEMA = zoo.Schema(
    user=zoo.Hashed("user", 7),
    item=zoo.Category("item", min_count=4),
    time="time",
    request="request",
    labels=[
        "click",
        zoo.Label("liked", "stars", at_least=4),
        zoo.Label("buy", "action", values="buy"),
        zoo.Numeric("spent"),
    ],
    user_features=[zoo.Numeric("age"), zoo.Tags("hobbies")],
    item_features=[
        "brand",
        zoo.Tags("genres", keep=2),
        zoo.Vector("picture"),
        zoo.Numeric("price"),
        zoo.Hashed("shop", 3),
    ],
    context_features=["tab", zoo.Hour("Asia/Kolkata"), zoo.Weekday()],
    candidate_features=[
        zoo.Numeric("match"),
        "source",
        zoo.Cross("tab", "brand"),
        zoo.Cross("hour", "price", "source", buckets=5),
    ],
    event_features=[zoo.Numeric("spent"), "tab", zoo.Tags("gestures"), zoo.Vector("gaze"), zoo.Hour()],
    weight="weight",
    feedback_delay="20min",
)
HISTORIES = {
    "all": 6,
    "clicks": zoo.History(3, where="click"),
    "hour": zoo.History(4, newer_than="1h"),
    "older orders": zoo.History(2, where="buy", older_than="30min", newer_than="90min"),
}
ITEM_FEATURES = ["genres", "picture", "price", "shop"]


def pick(rng, size, *values):
    return [values[place] for place in rng.integers(len(values), size=size)]


def make_log(seed):
    log, rng = random_log(seed, rows=90), np.random.default_rng(seed)
    size = len(log)
    log["request"] = (log["time"] - START) // 1200 * 2 + log["tab"]
    return log.assign(
        click=log["click"].where(rng.random(size) < 0.9),
        stars=pick(rng, size, 2, 4.5, None),
        action=pick(rng, size, "pv", "buy"),
        spent=pick(rng, size, 0, 3.5, 900, None),
        match=rng.normal(size=size),
        source=pick(rng, size, "search", "feed"),
        gestures=pick(rng, size, "tap|zoom", "tap", None),
        gaze=pick(rng, size, [0.0, 1.0], [1.0, 0.5], None),
        weight=rng.random(size),
        price=pick(rng, size, None, None, 7.5),  # the rest comes from the table
    )


def make_items():
    rng, size = np.random.default_rng(0), 30
    items = pd.DataFrame({"item": np.arange(size) % 12, "time": START + 600 * (np.arange(size) // 12 * 4 - 1)})
    return items.assign(
        genres=pick(rng, size, "a|b|c", "b", ["c", "d"], None),
        picture=list(rng.normal(size=(size, 3))),
        price=rng.exponential(size=size),
        shop=rng.integers(9, size=size),
    )


ITEMS = make_items()
USERS = pd.DataFrame({"user": ["ann", "bo", "cy"], "age": [20, None, 70], "hobbies": ["x;y", "y", None]})


def evaluate(model, log):
    return zoo.predict(model, zoo.prepare(log, SCHEMA, spec=model.spec, split=(0, 0, 1), users=USERS, items=ITEMS).test)


def assert_same(actual, expected):
    pd.testing.assert_frame_equal(actual, expected, atol=1e-5, rtol=1e-5)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    keras.utils.set_random_seed(0)
    data = zoo.prepare(make_log(0), SCHEMA, history=HISTORIES, split=RANDOM_SPLIT, users=USERS, items=ITEMS)
    model = randomise(small(zoo.models.BST, data.spec, hidden=(16,)), scale=0.2)
    model.compile(run_eagerly=True)
    assert np.isfinite(model.fit(data.train, validation_data=data.valid, verbose=0).history["val_loss"]).all()
    path = tmp_path_factory.mktemp("saved") / "model.keras"
    model.save(path)
    reloaded = keras.models.load_model(path)
    assert_same(zoo.predict(reloaded, data.test), zoo.predict(model, data.test))
    return reloaded


@pytest.fixture(scope="module")
def client(model, tmp_path_factory):
    with warnings.catch_warnings(action="error", category=UserWarning):  # of what a GPU would leave to the host
        version = zoo.serving.export(model, tmp_path_factory.mktemp("served"), items=ITEMS)
    if old := os.environ.get("OLD_TENSORFLOW"):
        assert not zoo.serving.check(version, tensorflow=old).faults
    with (
        zoo.serving.Server(version.parent, port=0) as server,
        zoo.serving.Client(server.address, server.name) as client,
    ):
        yield client


@settings(max_examples=6)
@given(seeds)
def test_a_raw_request_scores_as_its_row_did_in_evaluation(model, client, seed):
    log = make_log(seed)
    evaluated = evaluate(model, log)
    assert evaluated.std().min() > 1e-3
    for (user, _), shown in log.merge(USERS, "left").groupby(["user", "request"]):
        moment, events = shown["time"].min(), log[log["user"] == user].sample(frac=1, random_state=seed)
        # As in production, the latest events have no feedback yet.
        waiting = events["time"] >= moment - DELAY
        events.loc[waiting, ["click", "stars", "action", "spent", "gestures", "gaze"]] = None
        scores = client.score(user=shown.iloc[0], history=events, candidates=shown, time=moment)
        assert_same(scores, evaluated.loc[shown.index])


@settings(max_examples=4)
@given(seeds)
def test_feedback_moves_no_score_until_the_delay_has_passed(model, seed):
    log, moment = make_log(seed), START + 2400
    outcomes = ["click", "stars", "action", "spent", "gestures", "gaze"]
    changed = log.assign(**{name: log[name].where(log["time"] < moment, make_log(seed + 1)[name]) for name in outcomes})
    before, after = evaluate(model, log), evaluate(model, changed)
    early = log.groupby(["user", "request"])["time"].transform("min") <= moment + DELAY
    assert_same(after[early], before[early])
    assert (after[~early] - before[~early]).abs().max(axis=None) > 1e-3


@settings(max_examples=4)
@given(seeds)
def test_row_order_changes_no_score(model, seed):
    log = make_log(seed)
    assert_same(evaluate(model, log.sample(frac=1, random_state=seed)).sort_index(), evaluate(model, log))


def test_the_exports_table_fills_in_what_a_request_leaves_out(model, client):
    request = {"user": {"user": "ann", "age": 20, "hobbies": "x", "tab": 0}, "history": None, "time": START + 10**5}
    ids = pd.DataFrame({"item": [1, 2, 500], "brand": "a", "match": 0.0, "source": "feed"})
    latest = ids.merge(ITEMS.drop_duplicates("item", keep="last")[["item", *ITEM_FEATURES]], "left")
    filled = client.score(**request, candidates=ids)
    assert_same(filled, zoo.score(model, **request, candidates=ids, items=ITEMS))
    assert_same(filled, zoo.score(model, **request, candidates=latest))

    sent = client.score(**request, candidates=ids.assign(genres=["d", None, "b"]))
    assert_same(sent, zoo.score(model, **request, candidates=latest.assign(genres=["d", latest["genres"][1], "b"])))
    assert ((sent - filled).abs().max(axis=1) > 1e-4).tolist() == [True, False, True]
    with pytest.raises(ValueError, match="'brand' is not in `candidates`"):
        client.score(**request, candidates=ids.drop(columns="brand"))


def test_a_schema_file_can_say_all_of_it(tmp_path):
    (tmp_path / "schema.toml").write_text(
        to_toml(SCHEMA)
        + """
        [prepare.history]
        all = 6
        clicks = { length = 3, where = "click" }
        hour = { length = 4, newer_than = "1h" }
        "older orders" = { length = 2, where = "buy", older_than = 1800, newer_than = "90min" }
        """
    )
    file = zoo.SchemaFile.read(tmp_path / "schema.toml")
    assert (file.schema, file.options) == (SCHEMA, {"history": HISTORIES})
