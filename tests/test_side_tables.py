import numpy as np
import pandas as pd
import pytest
from helpers import COLUMNS, START, examples, plain_log, seeds
from hypothesis import given

import zoo

SCHEMA = zoo.Schema(**COLUMNS, user_features=["city"], item_features=["brand"])
USERS = pd.DataFrame({"user": [0, 1, 2], "city": ["x", "y", "y"], "unused": 0})
ITEMS = pd.DataFrame({"item": range(6), "brand": [*"aabbcc"]})


def assert_same(data, joined):
    expected = zoo.prepare(joined, SCHEMA)
    assert (data.spec, examples(data)) == (expected.spec, examples(expected))


def test_tables_join_as_a_left_merge_would():
    items = pd.concat([ITEMS, ITEMS[:2]]).astype(str).rename(columns=str.upper)
    data = zoo.prepare(plain_log(), SCHEMA, users=USERS.set_index("user"), items=items)
    assert_same(data, plain_log().merge(USERS, "left").merge(ITEMS, "left"))


def test_a_value_in_the_log_wins():
    log = plain_log().merge(USERS, "left").assign(brand=["own", None] * 20)
    joined = log.assign(brand=log["brand"].fillna(log["item"].map(ITEMS["brand"])))
    assert_same(zoo.prepare(log, SCHEMA, items=ITEMS), joined)


@given(seeds)
def test_a_table_with_times_gives_the_latest_row_from_before_the_event(seed):
    rng = np.random.default_rng(seed)

    def changes(key, column):
        table = pd.DataFrame({key: rng.integers(5, size=30), "time": START + 60 * rng.integers(-3, 45, 30)})
        return table.drop_duplicates().assign(**{column: lambda table: rng.choice([*"abc"], len(table))})

    users, items, joined = changes("user", "city"), changes("item", "brand"), plain_log()
    for key, table in (("user", users), ("item", items)):
        joined = pd.merge_asof(joined, table.sort_values("time"), on="time", by=key, allow_exact_matches=False)
    assert_same(zoo.prepare(plain_log(), SCHEMA, users=users, items=items), joined)


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (pd.concat([ITEMS, ITEMS[:1].assign(brand="z")]), r"'item' has 0 in row 0.*repeats with another 'brand'.*time"),
        (
            ITEMS.assign(item=lambda table: table["item"] + 100),
            r"'item' of `items` lacks the log's ids, such as \[0, 1, 2\]",
        ),
        (ITEMS.rename(columns={"item": "id"}), "'item' is not in `items`"),
        (ITEMS.assign(time=2 * START), "times of `items`, from 2077.*do not suit"),
        (ITEMS.assign(item="A1"), "'item' has 'A1'.*none of the log's ids"),
        (ITEMS[["item"]], "has none of the schema's features"),
        ("items.csv", "`items` must be a DataFrame"),
    ],
)
def test_a_faulty_table_is_named(items, message):
    with pytest.raises(ValueError, match=message):
        zoo.prepare(plain_log(), SCHEMA, users=USERS, items=items)


def test_ids_that_the_log_cannot_have_are_passed_over():
    items = pd.concat([ITEMS, pd.DataFrame({"item": ["A1", "B2", None], "brand": [*"xyz"]})])
    assert_same(
        zoo.prepare(plain_log(), SCHEMA, users=USERS, items=items),
        plain_log().merge(USERS, "left").merge(ITEMS, "left"),
    )


def test_a_table_in_another_unit_is_refused():
    schema = zoo.Schema(**COLUMNS, item_features=["brand"], time_unit="ms")
    with pytest.raises(ValueError, match=r"from 1970.*same unit"):
        zoo.prepare(plain_log().eval("time = time * 1000"), schema, items=ITEMS.assign(time=START))
