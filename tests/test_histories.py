"""Histories against a row-by-row reference, and what must not move them."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from helpers import RANDOM_SPLIT, RICH_SCHEMA, SCHEMA, START, examples, plain_log, random_log, seeds
from hypothesis import given
from hypothesis import strategies as st

import zoo

HISTORIES = {"all": zoo.History(5), "clicks": zoo.History(3, where="click")}


def prepare(log, schema=RICH_SCHEMA, **options):
    return zoo.prepare(log, schema, **{"history": HISTORIES, "split": RANDOM_SPLIT, "batch_size": 8} | options)


def encode(spec, column, value):
    known = (spec.encodings["profile"] | spec.encodings["items"])[column].values.tolist()
    value = "" if pd.isna(value) else value
    return known.index(value) + 2 if value in known else 1


def expected_history(log, spec, user, moment, history):
    events = [
        (
            1000 * (moment - row.time),
            encode(spec, "item", row.item),
            encode(spec, "brand", row.brand),
            row.click,
            row.like,
        )
        for row in log.itertuples()
        if row.user == user and row.time < moment and (not history.where or getattr(row, history.where))
    ]
    return sorted(events)[: history.length]


@given(seeds, st.booleans(), st.sampled_from([1, 3, 64]))
def test_each_row_gets_its_own_features_and_its_strictly_earlier_events(seed, with_request_ids, batch_size):
    log, schema = random_log(seed), RICH_SCHEMA
    moments = log["time"]
    if with_request_ids:
        log["request"] = log["time"] // 1200  # two moments each, and shared between users
        schema = dataclasses.replace(schema, request="request")
        moments = log.groupby(["user", "request"])["time"].transform("min")
    data = prepare(log, schema, batch_size=batch_size, split=(START + 2400, START + 4800))
    found = examples(data)
    assert sorted(found) == list(log.index)
    for row in log.itertuples():
        example = found[row.Index]
        assert example["labels"] == {"click": row.click, "like": row.like}
        for column, value in (example["profile"] | example["candidate"]).items():
            assert value == encode(data.spec, column, getattr(row, column))
        for name, history in HISTORIES.items():
            assert example["histories"][name] == expected_history(log, data.spec, row.user, moments[row.Index], history)


@given(seeds, st.integers(0, 11))
def test_changing_anything_at_or_after_a_moment_moves_no_earlier_history(seed, step):
    log, other, moment = random_log(seed), random_log(seed + 1), START + 600 * step
    data = prepare(log)
    past, probes = log[log["time"] < moment], log[log["time"] == moment].assign(item=99, click=1, like=0)
    changed = pd.concat([past, probes, other[other["time"] >= moment]])
    # Once training rows change, so may the vocabulary. Until then it must not.
    after = prepare(changed, spec=data.spec if moment < RANDOM_SPLIT[0] else None)
    assert after.spec == data.spec
    old, new = examples(data), examples(after)
    for position, row in enumerate([*past.index, *probes.index]):
        assert new[position]["histories"] == old[row]["histories"]


@given(seeds)
def test_row_order_changes_nothing(seed):
    log = random_log(seed)
    data, shuffled = prepare(log), prepare(log.sample(frac=1, random_state=seed))
    assert shuffled.spec == data.spec
    for period in ("train", "valid", "test"):
        np.testing.assert_equal(list(getattr(shuffled, period)), list(getattr(data, period)))


def test_unknown_users_keep_their_own_histories():
    late = pd.DataFrame(
        {"user": [90, 91, 90], "item": [1, 2, 3], "time": START + np.array([9000, 9001, 9002]), "click": 1}
    )
    data = zoo.prepare(pd.concat([plain_log(), late]), SCHEMA)
    *_, first, second, third = (example for _, example in sorted(examples(data).items()))
    assert [example["profile"]["user"] for example in (first, second, third)] == [1, 1, 1]
    assert [len(example["histories"]["history"]) for example in (first, second, third)] == [0, 0, 1]


def test_a_history_that_admits_no_event_is_empty():
    data = zoo.prepare(plain_log().assign(click=0), SCHEMA, history=zoo.History(4, where="click"))
    assert {len(example["histories"]["history"]) for example in examples(data).values()} == {0}


@pytest.mark.parametrize("unit", ["s", "ms"])
def test_ages_keep_their_milliseconds(unit):
    log = plain_log().assign(user=0, time=1000 * START + np.arange(40))
    data = zoo.prepare(log.assign(time=log["time"] / 1000) if unit == "s" else log, SCHEMA, history=3)
    assert [event[0] for event in examples(data)[39]["histories"]["history"]] == [1, 2, 3]


@given(seeds, st.sampled_from([0, 600, 1500]))
def test_histories_are_cut_by_age_and_filtered_by_feedback_that_has_arrived(seed, delay):
    log = random_log(seed)
    histories = {"new": zoo.History(9, newer_than="20min"), "old": zoo.History(9, older_than="20min"), **HISTORIES}
    data = prepare(log, dataclasses.replace(RICH_SCHEMA, feedback_delay=delay), history=histories)
    for row, example in examples(data).items():
        user, moment = log.loc[row, ["user", "time"]]
        events = expected_history(log, data.spec, user, moment, zoo.History(999))
        assert example["histories"] == {
            "new": [event for event in events if event[0] <= 1_200_000][:9],
            "old": [event for event in events if event[0] > 1_200_000][:9],
            "all": events[:5],
            "clicks": [event for event in events if event[3] and event[0] > 1000 * delay][:3],
        }
