"""A retriever's export and the client's `recommend`. Its training is in `integration/test_retrieval.py`."""

import asyncio
import dataclasses

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import RANDOM_SPLIT, RICH_SCHEMA, START, randomise, small
from serving_helpers import LOG, REQUEST, place, serve

import zoo
from zoo.models import TwoTower

ITEMS = pd.DataFrame({"item": range(20), "brand": ["a", "b", None, "new"] * 5})
USER, HISTORY, TIME = REQUEST["user"], REQUEST["history"], REQUEST["time"]


@pytest.fixture(scope="module")
def retriever(served_model):
    return randomise(TwoTower(served_model.spec, dim=8, hidden=8))


@pytest.fixture(scope="module")
def exports(retriever, tmp_path_factory):
    outdated = ITEMS.assign(brand="old", time=START)
    items = pd.concat([ITEMS.assign(time=START + 1), outdated])
    return zoo.serving.export(retriever, tmp_path_factory.mktemp("served") / "towers", items=items).parent


@pytest.fixture(scope="module")
def client(version, exports):
    with (
        zoo.serving.Server(version.parent, retriever=exports, port=0) as server,
        zoo.serving.Client(server.address, "ranker") as client,
    ):
        yield client


def test_it_retrieves_by_the_products_that_training_computes(retriever, client):
    shown = ITEMS.assign(**USER, time=TIME, click=0, like=0)
    log = pd.concat([shown, HISTORY[HISTORY["time"] < TIME]], ignore_index=True)
    period = zoo.prepare(log, RICH_SCHEMA, spec=retriever.spec, split=(TIME, TIME)).test
    vectors = [retriever(inputs) for inputs, _, _ in period]
    products = period.in_log_order([np.einsum("bd,bcd->bc", each["requests"], each["candidates"]) for each in vectors])

    found = client.retrieve(USER, HISTORY, 50, time=TIME)
    assert found["retrieval_score"].is_monotonic_decreasing
    by_item = found.sort_values("item", ignore_index=True)
    pd.testing.assert_frame_equal(by_item[["item", "brand"]], ITEMS)
    np.testing.assert_allclose(by_item["retrieval_score"], products, atol=1e-4)
    pd.testing.assert_frame_equal(client.retrieve(USER, HISTORY, 3, time=TIME), found[:3])


def test_a_request_gets_the_items_as_they_were_just_before_it(client):
    assert client.retrieve(USER, None, time=START).empty
    found = client.retrieve(USER, None, time=START + 1)
    assert (sorted(found["item"]), set(found["brand"])) == (list(range(20)), {"old"})


def test_it_leaves_out_every_earlier_item_and_no_later_one(client):
    time = START + 1200
    seen = set(HISTORY.loc[HISTORY["time"] < time, "item"])
    assert set() < seen < set(HISTORY["item"])
    assert set(client.retrieve(USER, HISTORY, exclude_seen=True, time=time)["item"]) == set(range(20)) - seen
    everything = ITEMS.assign(time=START, click=0, like=0)  # more than the model reads
    nothing = client.recommend(USER, everything, exclude_seen=True, time=time)
    assert (len(nothing), list(nothing)) == (0, ["item", "brand", "retrieval_score", "click", "like"])


def test_it_recommends_the_retrieved_items_that_the_ranker_scores_highest(served_model, client):
    found = client.retrieve(USER, HISTORY, 8, time=TIME)
    scored = found.join(zoo.score(served_model, **REQUEST | {"candidates": found}))
    for by in (None, "like"):
        expected = scored.nlargest(3, by or "click").reset_index(drop=True)
        pd.testing.assert_frame_equal(
            client.recommend(USER, HISTORY, 3, count=8, by=by, time=TIME), expected, atol=1e-5
        )

    async def ask():
        async with zoo.serving.AsyncClient(client.address, "ranker") as other:
            return await other.recommend(USER, HISTORY, 3, count=8, by="like", time=TIME)

    pd.testing.assert_frame_equal(asyncio.run(ask()), expected, atol=1e-5)
    assert len(client.recommend(USER | {"user": "stranger"}, None, 15, count=5)) == 15


def test_a_ranker_of_drawn_negatives_adds_to_the_retrieval_score(exports, tmp_path):
    spec = zoo.prepare(LOG, dataclasses.replace(RICH_SCHEMA, negatives=2), history=2).spec
    zoo.serving.export(randomise(small(zoo.models.Pooling, spec, summaries=False)), tmp_path / "ranker")
    with serve(tmp_path / "ranker", retriever=exports) as client:
        ranked = client.recommend(USER, HISTORY, 20, time=TIME)
    assert (np.log(ranked["click"] / (1 - ranked["click"])) + ranked["retrieval_score"]).diff().max() < 1e-5
    assert not ranked["click"].is_monotonic_decreasing


def test_every_kind_of_item_feature_comes_back_as_a_request_takes_it(tmp_path):
    items = pd.DataFrame(
        {
            "item": ["i0", "i1", "i2"],
            "tags": ["a|b;c", None, "c"],
            "price": [1.5, None, 3],
            "code": pd.array([2**60 + 1, None, 7], "Int64"),
            "vector": [[1.0, 2.0], None, [0.0, 1.0]],
        }
    )
    features = [zoo.Tags("tags", separator=";"), zoo.Numeric("price"), zoo.Hashed("code", 9), zoo.Vector("vector")]
    schema = dataclasses.replace(
        RICH_SCHEMA,
        item_features=features,
        candidate_features=["brand"],
        context_features=["tab", zoo.Cross("tab", "item")],
    )
    spec = zoo.prepare(LOG.assign(item=(LOG["item"] % 3).map("i{}".format)), schema, items=items, history=2).spec
    zoo.serving.export(TwoTower(spec, dim=4, hidden=4), tmp_path / "retriever", items=items)
    with (
        zoo.serving.Server(tmp_path / "retriever", port=0) as server,
        zoo.serving.Client(server.address, "retriever") as client,
    ):
        assert client.check()
        found = client.retrieve(USER, [{"item": "i1", "time": START, "click": 1, "like": 0}]).sort_values("item")
        with pytest.raises(ValueError, match=r"needs each candidate's \['brand'\]"):
            client.recommend(USER, None)
    for name, feature in spec.schema.features["items"].items():
        wire = spec.encodings["items"][name].wire
        np.testing.assert_array_equal(*(feature.read(table[name], wire)[:] for table in (found, items)))


def test_mistakes_are_named(retriever, served_model, version, exports, data, client, server, tmp_path):
    for call, message in [
        (lambda: client.recommend(USER, None, 0), "k=0"),
        (lambda: client.recommend(USER, None, by="share"), "by='share'"),
        (lambda: zoo.serving.Client(client.address, "retriever").score(**REQUEST), "is a retriever, not a ranker"),
        (lambda: zoo.serving.export(retriever, tmp_path), "needs `items`"),
        (lambda: zoo.serving.export(retriever, tmp_path, items=ITEMS[["item"]]), "'brand' is not in `items`"),
        (lambda: zoo.serving.export(retriever, version.parent, items=ITEMS), "holds a ranker's"),
        (lambda: zoo.serving.export(served_model, exports), "holds a retriever's"),
        (lambda: zoo.retrieval.train(data, label="share"), "label='share'"),
        (
            lambda: retriever.fit(zoo.prepare(LOG, RICH_SCHEMA, spec=retriever.spec, split=RANDOM_SPLIT).train),
            "zoo.retrieval.train",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(LookupError, match="Model 'retriever'"):
        zoo.serving.Client(server.address, "ranker").recommend(USER, None)


def test_the_servers_configs_keep_the_retriever(version, exports, tmp_path):
    zoo.serving.write_configs(version.parent, tmp_path, retriever=exports)
    zoo.serving.write_configs(version.parent, tmp_path)
    assert 'base_path: "/models/retriever"' in (tmp_path / "models.config").read_text()
    volumes = yaml.safe_load((tmp_path / "compose.yaml").read_text())["services"]["cpu"]["volumes"]
    assert {each["target"]: each["source"] for each in volumes}["/models/retriever"] == str(exports)
    with pytest.raises(ValueError, match="does not mount"):
        zoo.serving.write_configs(
            version.parent, tmp_path, retriever=place(exports / "1", tmp_path / "other" / "1").parent
        )
    (tmp_path / "compose.yaml").unlink()
    with pytest.raises(ValueError, match="Add --retriever"):
        zoo.serving.write_configs(version.parent, tmp_path)
