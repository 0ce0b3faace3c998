"""Each kind of feature: what it encodes, that a model can learn from it, and what it refuses."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import COLUMNS, START, plain_log, small

import zoo
from zoo.metrics import auc


def encoder(feature, cells, **log_columns):
    """A function from cells to what a model gets, as learned from `cells` in the training period."""
    log = plain_log(len(cells) + 2).assign(x=pd.Series([*cells, cells[0], cells[0]]), **log_columns)
    split = log["time"].iloc[-2], log["time"].iloc[-1]
    spec = zoo.prepare(log, zoo.Schema(**COLUMNS, item_features=[feature]), split=split).spec
    encoding = zoo.Spec.from_json(spec.to_json()).encodings["items"]["x"]
    assert encoding == spec.encodings["items"]["x"]
    return lambda *values: feature.read(pd.Series(values, name="x"), encoding.wire).map(encoding.encode)[:].tolist()


@pytest.mark.parametrize(
    ("limits", "rows"),
    [
        ({}, [2, 3, 4, 1]),
        ({"min_count": 2}, [2, 3, 1, 1]),
        ({"max_size": 1}, [2, 1, 1, 1]),
        ({"min_count": 9}, [1] * 4),
    ],
)
def test_a_vocabulary_keeps_the_most_frequent_values(limits, rows):
    assert encoder(zoo.Category("x", **limits), [*"cccbba"])(*"cbaz") == rows


@pytest.mark.parametrize(
    ("trained", "asked"),
    [
        (["007", "7", "NA", "北京"], ["007", 7, "NA", "北京"]),
        ([2**62, 2**62 + 1, 2**62 + 2], [str(2**62), str(2**62 + 1), 2**62 + 2]),
        ([np.nan, 1.0, 2.0], [None, "1", "2.0"]),
        ([False, True], ["false", 1]),
        ([*pd.to_datetime(["2024-01-01 00:00", "2024-01-01 12:00"])], [pd.Timestamp("2024-01-01")]),
    ],
)
def test_the_same_id_finds_the_same_row_however_it_is_spelled(trained, asked):
    encode = encoder(zoo.Category("x"), trained)
    rows = encode(*trained)
    assert sorted(rows) == [*range(2, 2 + len(trained))]
    assert [encode(value)[0] for value in asked] == rows[: len(asked)]


def test_hashing_gives_new_values_a_row_too():
    rows = encoder(zoo.Hashed("x", buckets=5), [1, 2, 3])(*range(100))
    assert set(rows) == {2, 3, 4, 5, 6}
    assert encoder(zoo.Hashed("x", buckets=5), ["a", "b", "c"])(*map(str, range(100))) == rows


class TestNumeric:
    def test_is_its_place_among_the_training_quantiles(self):
        encode = encoder(zoo.Numeric("x", bins=4), [1, 10, 100, 1e3, 1e9, np.nan])
        assert encode(-5, 1, 55, 1e3, 1e9, 1e20, None) == pytest.approx([0, 0, 0.375, 0.75, 1, 1, -1])

    def test_keeps_its_detail_when_most_values_are_zero(self):
        encode = encoder(zoo.Numeric("x"), [0] * 2400 + [*range(1, 100), 1e6])
        assert np.diff(encode(0, 1, 20, 50, 99, 1e6)).min() > 0.05

    def test_may_be_constant(self):
        assert encoder(zoo.Numeric("x"), [3, 3, 3])(2, 3, 4, None) == [0, 0, 0, -1]

    @pytest.mark.parametrize(
        "cells",
        [
            ["1234,5", "0,25", "NA"],
            ["1.234,5", "0,25", ""],
            ["1\xa0234,5", "0,25", ""],
            ["1,234.5", ".25", None],
            ["1.2345e3", " 0.25", "null"],
        ],
    )
    def test_may_be_spelled_as_anywhere(self, cells):
        values = zoo.Numeric("x").read(pd.Series(cells), None)[:]
        np.testing.assert_array_equal(values, [1234.5, 0.25, np.nan])


class TestTags:
    @pytest.mark.parametrize(
        "cell", ["a|b", "b, a", "a;b;a", ["b", "a"], np.array(["a", "b"]), '["a", "b"]', "['a' 'b']"]
    )
    def test_are_a_set_in_any_spelling(self, cell):
        assert encoder(zoo.Tags("x"), ["a", "a|b|c", "a|b"])(cell) == [[2, 3, 0]]

    def test_keep_the_most_frequent(self):
        encode = encoder(zoo.Tags("x", keep=2, separator=" "), ["a", "a b c,d", "a b"])
        assert encode("c,d new b a", "new c,d", None) == [[2, 3], [4, 1], [1, 0]]

    @pytest.mark.parametrize("cell", ['["phone 15 128gb", null]', "['phone 15 128gb']"])
    def test_keep_their_spaces(self, cell):
        assert encoder(zoo.Tags("x"), [["phone 15 128gb"]] * 3)(cell) == [[2]]

    def test_may_be_numbers(self):
        assert encoder(zoo.Tags("x"), ["7,8", "7", "7"])(7, [8.0, 7]) == [[2, 0], [2, 3]]


@pytest.mark.parametrize("cell", [[4, 0], np.array([4.0, 0.0]), "[4.0, 0.0]", "4 0", "4,0; 0,0"])
def test_a_vector_is_centred_and_scaled_and_a_missing_one_is_the_mean(cell):
    assert encoder(zoo.Vector("x"), [[0.0, 0.0], [4.0, 0.0], None])(cell, None) == [[1, 0], [0, 0]]


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Asia/Kathmandu", "Australia/Lord_Howe", "UTC"])
def test_hour_and_weekday_follow_the_zones_clocks(zone):
    schema = zoo.Schema(**COLUMNS, time_zone=zone, context_features=[zoo.Hour(), zoo.Weekday(zone)])
    encodings = zoo.prepare(plain_log(), schema).spec.encodings["profile"]
    times = 1000 * (START + 900 * np.arange(40_000)) - np.arange(40_000) % 2  # on and just before each quarter hour
    local = pd.to_datetime(times, unit="ms", utc=True).tz_convert(zone)
    np.testing.assert_array_equal(encodings["hour"].encode(tf.constant(times)) - 2, local.hour)
    np.testing.assert_array_equal(
        encodings["weekday"].encode(tf.constant(times)) - 2, (local.day_of_week - 3) % 7
    )  # 0 is Thursday


@pytest.mark.parametrize("buckets", [100, 5])
def test_a_cross_gives_combinations_their_own_rows_or_hashes_them(buckets):
    cross = zoo.Cross("user", "item", buckets=buckets)
    encodings = zoo.prepare(plain_log(), zoo.Schema(**COLUMNS, context_features=[cross])).spec.encodings
    parts = encodings["profile"]["user"], encodings["items"]["item"]
    rows = cross.encode(parts, [tf.range(1, 6, dtype="int64")[:, None], tf.range(1, 9, dtype="int64")[None]]).numpy()
    assert set(rows[0]) == set(rows[:, 0]) == {1}
    assert set(rows[1:, 1:].ravel()) == set(range(2, cross.rows(parts))) == set(range(2, 2 + min(buckets, 4 * 7)))


def test_a_model_learns_from_each_kind():
    rng, size = np.random.default_rng(0), 8000
    bits = {
        name: rng.integers(2, size=size) for name in ("price", "tags", "vector", "shop", "left", "right", "watched")
    }
    log = plain_log(size).assign(time=START + 1800 * np.arange(size), **bits)
    labels = {f"by_{name}": bits[name] for name in ("price", "tags", "vector", "shop")}
    labels |= {
        "by_cross": bits["left"] ^ bits["right"],
        "by_hour": log["time"] // 3600 % 24 < 12,
        "by_last_event": log.groupby("user")["watched"].shift(fill_value=0),
        "by_own_event": bits["watched"],
    }
    log = log.assign(
        **labels,
        price=np.exp(8 * bits["price"] + rng.normal(size=size)),
        tags=[
            ["sale"] * bit + [f"t{other}"] for bit, other in zip(bits["tags"], rng.integers(9, size=size), strict=True)
        ],
        vector=list(50 + rng.normal(size=(size, 3)) + 8 * bits["vector"][:, None] * [1, -1, 0]),
    )
    schema = zoo.Schema(
        **COLUMNS | {"labels": list(labels)},
        item_features=[zoo.Tags("tags"), zoo.Vector("vector"), zoo.Hashed("shop", 64), "right"],
        context_features=[zoo.Hour(), "left", zoo.Cross("left", "right")],
        candidate_features=[zoo.Numeric("price")],
        event_features=[zoo.Numeric("watched")],
    )
    data = zoo.prepare(log, schema, history=2, batch_size=64)
    model = small(zoo.models.BST, data.spec, dim=16, hidden=(64,))
    model.fit(data.train, epochs=4, verbose=0)
    reached = {name: auc(data.test.labels[name], scores) for name, scores in zoo.predict(model, data.test).items()}
    assert reached.pop("by_own_event") == pytest.approx(0.5, abs=0.06)  # an event feature never enters its own row
    assert min(reached.values()) > 0.97, reached


@pytest.mark.parametrize(
    ("feature", "cells", "message"),
    [
        (zoo.Numeric("x"), ["1", "cheap"], r"'x' has 'cheap' in row 1.*not a number"),
        (zoo.Numeric("x"), ["1,234", "5"], r"'x' has '1,234' in row 0.*thousands or decimals"),
        (zoo.Numeric("x"), ["950", "1.250"], r"'x' has '1.250' in row 1.*thousands or decimals"),
        (zoo.Numeric("x"), [1, np.inf], r"'x' has inf in row 1"),
        (zoo.Numeric("x"), [None, None], r"'x' is empty in the training period"),
        (zoo.Vector("x"), [[1, 2], [1]], r"'x' has \[1\] in row 1.*not 2 finite numbers"),
        (zoo.Vector("x"), ["1 2", "a b"], r"'x' has 'a b' in row 1"),
        (zoo.Tags("x"), ["a", "a|" * 10**6], r"'x' has 'a\|a.* in row 1.*over 1,000 tags"),
    ],
)
def test_bad_values_are_named(feature, cells, message):
    with pytest.raises(ValueError, match=message):
        zoo.prepare(plain_log().assign(x=pd.Series(cells * 20)), zoo.Schema(**COLUMNS, item_features=[feature]))


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"context_features": [zoo.Cross("user", "brand")]}, r"names 'brand'.*\['user', 'item'\]"),
        ({"item_features": [zoo.Hour()]}, "belongs in context_features"),
        ({"item": zoo.Numeric("item")}, "`item` must be"),
        ({"candidate_features": [zoo.Numeric("Click")]}, "'click' has 2 roles"),
        ({"candidate_features": ["price"], "negatives": 2}, r"\['price'\].*give it away"),
        ({"feedback_delay": "soon"}, "feedback_delay='soon'"),
    ],
)
def test_a_faulty_schema_is_refused(roles, message):
    with pytest.raises(ValueError, match=message):
        zoo.Schema(**COLUMNS | roles)


def test_a_request_past_the_limit_is_refused():
    log = pd.concat([plain_log(), plain_log(100_001).assign(user=9, time=START)])
    with pytest.raises(ValueError, match=r"100,001 candidates, and the limit is 100,000"):
        zoo.prepare(log, zoo.Schema(**COLUMNS), split=(START + 60, START + 120))
