import numpy as np
import pandas as pd
import pytest
from helpers import SCHEMA, START, plain_log

import zoo


def test_figures_match_the_log():
    log = plain_log().assign(time=START + np.arange(40) // 8, user=np.arange(40) % 7)
    log.loc[38:, "item"] = 99
    log.iloc[7] = log.iloc[0]
    found = zoo.inspect(log, SCHEMA, split=(START + 3, START + 4))
    assert found.repeats == log.duplicated().sum() > 0
    assert found.periods.loc["rows"].tolist() == ["24", "8", "8"]
    assert found.periods["test"].to_dict().items() >= {
        ("users", "7"),
        ("rows of items unseen in training", "25.0%"),
        ("rows that share a user and a time", "25.0%"),
        ("earlier events: median, 95%, most", "5, 5, 5"),
        ("mean of click", "0.375"),
    }


def test_repeats_are_counted_reported_and_kept():
    log = plain_log().assign(note=[["a"]] * 40)
    log = pd.concat([log, log[:3], log[:2].assign(note=[["b"]] * 2)])
    with pytest.warns(UserWarning, match="3 rows are exact repeats"):
        data = zoo.prepare(log, SCHEMA)
    assert data.repeats == 3
    assert sum(len(period.rows) for period in (data.train, data.valid, data.test)) == 45


def test_proposes_a_schema_that_prepares_and_flags_an_outcome(tmp_path):
    log, rng = (
        zoo.datasets.simulate(users=100).log.drop(columns=["click_probability", "like_probability"]),
        np.random.default_rng(0),
    )
    log = log.assign(
        seconds=[f"{value:.2f}".replace(".", ",") for value in rng.exponential(1 + 50 * log["click"])],
        price=log["item_id"] * 1.5,
        genres=log["category"] + np.where(log["item_id"] % 2, "|new", ""),
        session_id=rng.permutation(len(log)) // 2,
        constant=1,
        seconds_on_profile=(rng.random(len(log)) < 0.0005) * 5,
    )
    found = zoo.inspect(log)
    assert set(found.suspects["column"]) == {"seconds"}
    assert found.schema == zoo.Schema(
        user="user_id",
        item="item_id",
        time="timestamp",
        labels=["click", "like"],
        user_features=["segment"],
        context_features=["tab"],
        item_features=["category", zoo.Numeric("price"), zoo.Tags("genres")],
        event_features=[zoo.Numeric("seconds"), "session_id", "seconds_on_profile"],
    )
    (tmp_path / "schema.toml").write_text(repr(found)[repr(found).index("# A proposed") :])
    assert zoo.prepare(log, zoo.SchemaFile.read(tmp_path / "schema.toml").schema).spec.schema == found.schema


@pytest.mark.parametrize(
    ("columns", "labels", "negatives"),
    [
        ({"rating": [1, 3.5, 4, 5] * 10}, ["liked"], None),
        ({"behavior": ["pv", "pv", "pv", "buy"] * 10}, ["seen", "buy"], zoo.Negatives(4)),
        ({}, ["seen"], zoo.Negatives(4)),
    ],
)
def test_guesses_labels_of_other_kinds(columns, labels, negatives):
    schema = zoo.inspect(plain_log().drop(columns="click").assign(**columns)).schema
    assert (list(schema.targets), schema.negatives) == (labels, negatives)


def test_asks_for_a_role_that_it_cannot_guess():
    with pytest.raises(ValueError, match=r"is the user.*--user"):
        zoo.inspect(plain_log().rename(columns={"user": "who"}))
