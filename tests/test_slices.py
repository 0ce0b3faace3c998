import numpy as np
import pandas as pd
import pytest
from helpers import COLUMNS, SCHEMA, START, plain_log

import zoo
from zoo.comparison.slices import slice_test_period


def test_down_sampling_makes_no_user_or_item_new():
    log = plain_log(400).assign(user=np.r_[np.arange(390) % 300, 300:310], item=np.arange(400) % 350)
    slices = slice_test_period(zoo.prepare(log, SCHEMA, history=1, keep_negatives=0.1), [])
    assert list(slices["new or known user"]) == ["known"] * 30 + ["new"] * 10
    assert set(slices["new or known item"]) == {"known"}


def test_an_example_is_sliced_by_its_own_item_from_the_log_or_a_table():
    log = plain_log(400).assign(click=1, item=np.arange(400) // 10)
    items = pd.DataFrame({"item": range(40), "brand": [f"b{n}" for n in range(40)], "price": np.arange(40.0)})
    schema = zoo.Schema(**COLUMNS, item_features=["brand"], negatives=2)
    merged = zoo.prepare(log.merge(items), schema, history=1)
    beside = zoo.prepare(log, schema, history=1, items=items)
    ids = merged.test_column("item").to_numpy()
    assert (ids != log["item"][merged.test.rows]).tolist() == merged.test.drawn.tolist()
    for data in (merged, beside):
        assert list(slice_test_period(data, ["brand"])["brand"]) == [f"b{n}" for n in ids]  # all new since training
    assert list(beside.test_column("price")) == list(ids)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.arange(40) % 3 * 5, ["0", "5", "10"]),
        (np.r_[[0] * 24, 1:17], ["0", "1 to 8", "9 to 16"]),
        (START + np.arange(40.0), [f"{START + n} to {START + n + 7}" for n in range(0, 40, 8)]),
        (["a", 1, None, "a"] * 10, ["1", "a", "(empty)"]),
        ([f"v{min(n, 39 - n) % 14:02}" for n in range(40)], [*(f"v{n:02}" for n in range(12)), "(other)"]),
    ],
)
def test_values_are_named_and_ordered_as_a_reader_expects(values, expected):
    data = zoo.prepare(plain_log(400).assign(x=list(values) * 10), SCHEMA, history=1)
    assert list(slice_test_period(data, ["x"])["x"].remove_unused_categories().categories) == expected


def test_a_column_of_lists_is_refused():
    data = zoo.prepare(plain_log().assign(x=[["a", "b"]] * 40), SCHEMA, history=1)
    with pytest.raises(ValueError, match=r"'x'.*Slice by a column with one value"):
        slice_test_period(data, ["x"])
