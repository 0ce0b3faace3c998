"""What a request may hold, and what it scores."""

import dataclasses
import datetime
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import RICH_SCHEMA, SCHEMA, START, plain_log, random_log, randomise, seeds, small
from hypothesis import given, settings
from hypothesis import strategies as st
from serving_helpers import LOG, REQUEST, assert_same

import zoo
from zoo.features import Wire
from zoo.serving.messages import as_bytes
from zoo.serving.plain_values import plain_times, plain_values
from zoo.times import Clock


@settings(max_examples=8)
@given(seeds)
def test_a_raw_request_scores_as_its_row_did_in_evaluation(served_model, client, seed):
    log = random_log(seed)
    evaluated = zoo.predict(served_model, zoo.prepare(log, RICH_SCHEMA, spec=served_model.spec, split=(0, 0, 1)).test)
    for (user, tab, moment), shown in log.groupby(["user", "tab", "time"]):
        events = log[log["user"] == user].sample(frac=1, random_state=seed)
        scores = client.score(user={"user": user, "tab": tab}, history=events, candidates=shown, time=moment)
        assert_same(scores, evaluated.loc[shown.index])


def test_ties_are_ordered_alike_when_their_content_overflows_one_key():
    rng = np.random.default_rng(0)
    features = {f"f{i}": rng.integers(200, size=600) for i in range(10)}
    log = plain_log(600).assign(item=0, time=START + np.arange(600) // 40, **features)
    log.loc[500:, list(features)[:9]] = 0  # so that the last key decides
    data = zoo.prepare(log, dataclasses.replace(SCHEMA, item_features=list(features)), history=4)
    model = randomise(small(zoo.models.DIN, data.spec))
    scores = zoo.score(model, user={"user": 3}, history=log[log["user"] == 3], candidates=log[-1:], time=START + 14)
    assert_same(scores, zoo.predict(model, data.test)[-1:])


def test_the_reply_has_the_candidates_index_and_a_column_for_each_label(served_model, client):
    scores = client.score(**REQUEST)
    assert (list(scores.index), list(scores.columns)) == (["x", "y", "z"], ["click", "like"])
    assert_same(scores, zoo.score(served_model, **REQUEST))


@pytest.mark.parametrize("history", [None, pd.DataFrame(), LOG[:0]])
def test_an_unknown_user_without_a_history_gets_scores(client, history):
    stranger = REQUEST | {"user": {"user": "nobody", "tab": "new"}}
    scores = client.score(**stranger | {"history": history})
    assert ((scores > 0) & (scores < 1)).all(axis=None)
    assert_same(scores, client.score(**stranger | {"history": LOG.assign(time=REQUEST["time"])}))


@pytest.mark.parametrize("seconds", [10, 60, 300, 6000, 200_000])
def test_later_events_move_no_score(client, seconds):
    later = LOG.assign(time=REQUEST["time"] + seconds)
    for earlier in (LOG[:0], LOG[:5].assign(click=[1, 0, 0, 0, 0], time=START)):
        expected = client.score(**REQUEST | {"history": earlier})
        assert_same(client.score(**REQUEST | {"history": pd.concat([earlier, later])}), expected)


def test_values_may_be_spelled_otherwise(client):
    history = REQUEST["history"].astype({"item": str, "click": bool}).rename(columns=str.upper)
    history["TIME"] = pd.to_datetime(history["TIME"], unit="s", utc=True).dt.tz_convert("Asia/Tokyo")
    moment = pd.Timestamp(REQUEST["time"], unit="s", tz="UTC").to_pydatetime()
    respelled = {"user": {"user": "ann", "tab": 1.0}, "history": history, "time": moment}
    assert_same(client.score(**REQUEST | respelled), client.score(**REQUEST))


def test_no_id_is_out_of_range(client):
    scores = client.score(**REQUEST | {"candidates": {"item": [999, -1, -(2**63), 2**63 - 1], "brand": ["a"] * 4}})
    np.testing.assert_allclose(scores, scores.iloc[[0] * 4], atol=1e-6)


def test_time_defaults_to_now(client):
    recent = REQUEST | {"history": REQUEST["history"].assign(time=time.time() - 100_000)}
    scores = client.score(**recent | {"time": None})
    np.testing.assert_allclose(scores, client.score(**recent | {"time": time.time()}), atol=1e-3)


def test_time_is_required_if_the_logs_zone_is_unknown():
    log = plain_log().assign(time=lambda log: pd.to_datetime(log["time"], unit="s"))
    model = small(zoo.models.DIN, zoo.prepare(log, SCHEMA).spec)
    request = {"user": {"user": 0}, "history": log, "candidates": log[:2]}
    assert len(zoo.score(model, **request, time="2024-01-01 12:00")) == 2
    for moment in (None, "2024-01-01 12:00Z"):
        with pytest.raises(ValueError, match=r"Schema\(time_zone"):
            zoo.score(model, **request, time=moment)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"candidates": REQUEST["candidates"][:0]}, r"`candidates` is empty.*'item'"),
        ({"candidates": []}, "`candidates` is empty"),
        ({"candidates": np.ones((2, 2))}, "must be a DataFrame.* not ndarray"),
        ({"candidates": {"item": np.array([2**24 + 1], np.float32), "brand": ["a"]}}, "too large to tell ids apart"),
        ({"candidates": "a"}, "`candidates` must be a DataFrame, a dict of lists or a list of dicts, not str"),
        ({"candidates": {"item": [1, 2], "brand": "ab"}}, "equally long lists.*'item': 2, 'brand': None"),
        ({"candidates": {"item": [1, 2.5], "brand": ["a", "b"]}}, "'item' has 2.5 in row 1"),
        ({"candidates": {"item": [1], "brand": ["1.2E+11"]}}, "a spreadsheet has rounded"),
        ({"candidates": pd.DataFrame({"item": [1]})}, "'brand' is not in `candidates`"),
        ({"candidates": pd.DataFrame({"item": range(100_001)})}, "at most 100,000"),
        ({"user": {"user": "ann", "tabs": 1}}, r"'tab' is not in `user`.*Did you mean 'tabs'"),
        ({"user": "ann"}, "user='ann'"),
        ({"history": LOG.drop(columns="like")}, "'like' is not in `history`"),
        ({"history": LOG.assign(click=3)}, "'click' has 3"),
        ({"time": "soon"}, "'time' has 'soon'"),
        ({"time": 20240101}, "'time' has 20240101"),
    ],
)
def test_bad_input_is_named(client, change, message):
    with pytest.raises(ValueError, match=message):
        client.score(**REQUEST | change)


@pytest.mark.parametrize("orient", ["list", "records", "series", "dict"])
def test_dicts_and_lists_score_as_dataframes_do(client, orient):
    plain = {part: REQUEST[part].to_dict(orient) for part in ("history", "candidates")}
    assert_same(client.score(**REQUEST | plain).reset_index(drop=True), client.score(**REQUEST).reset_index(drop=True))


def test_arrays_score_as_dataframes_do(client):
    shown = REQUEST["candidates"].reset_index(drop=True)
    for arrays in (shown.to_records(), {"item": shown["item"].to_numpy(), "brand": pa.array([b"a", None, b"new"])}):
        assert_same(client.score(**REQUEST | {"candidates": arrays}), client.score(**REQUEST | {"candidates": shown}))


def test_a_list_keeps_large_ids_apart_beside_a_missing_one():
    log = plain_log().assign(item=lambda log: 2**60 + log["item"])
    model = randomise(small(zoo.models.Pooling, zoo.prepare(log, SCHEMA).spec))
    request = {"user": {"user": 0}, "history": log, "time": START + 3000}
    expected = zoo.score(model, **request, candidates=log[:3])
    assert expected["click"].is_unique
    for other in (None, "guest"):
        assert_same(zoo.score(model, **request, candidates=[*log["item"][:3].tolist(), other])[:3], expected)


def columns(*kinds):
    """Lists, mostly of one kind of value, as they are and as pandas would type them."""
    lists = st.one_of(
        *(
            st.lists(kind, min_size=1, max_size=3)
            for kind in (*kinds, *(each | st.none() for each in kinds), st.one_of(kinds))
        )
    )
    return lists | lists.map(pd.Series) | lists.map(lambda cells: pd.Series(cells).astype("category"))


@settings(max_examples=300)
@given(
    columns(
        st.integers(-2, 2),
        st.integers(-(2**64), 2**64),
        st.floats(),
        st.booleans(),
        st.sampled_from(["", "7", "é", "1.2E+11"]),
    )
)
def test_the_quick_reading_of_values_agrees_with_that_of_prepare(cells):
    column = pd.Series(cells, name="x", dtype=object if isinstance(cells, list) else None)
    for reader, wire in [
        (zoo.Category("x"), "int64"),
        (zoo.Hashed("x"), "string"),
        (zoo.Numeric("x"), "float32"),
        (zoo.Label("x"), "float32"),
    ]:
        if (quick := plain_values(reader, Wire(wire), cells)) is not None:
            full = (
                reader.read(column.to_frame()) if isinstance(reader, zoo.Label) else reader.read(column, Wire(wire))[:]
            )
            np.testing.assert_array_equal(quick, as_bytes(full), strict=True)


@settings(max_examples=300)
@given(
    columns(
        st.integers(10**8, 10**10),
        st.integers(10**11, 10**13),
        st.floats(10**8, 10**10),
        st.datetimes(
            datetime.datetime(1960, 1, 1),
            datetime.datetime(2100, 1, 1),
            timezones=st.none() | st.just(datetime.timezone(datetime.timedelta(hours=8))),
        ),
    ),
    st.builds(Clock, st.sampled_from([None, "s", "ms"]), st.sampled_from([None, "UTC", "Asia/Tokyo"])),
)
def test_the_quick_reading_of_times_agrees_with_that_of_prepare(cells, clock):
    if (quick := plain_times(clock, cells)) is not None:
        np.testing.assert_array_equal(quick, clock.read(pd.Series(cells)), strict=True)
