import dataclasses
import datetime

import numpy as np
import pandas as pd
import pytest
from helpers import COLUMNS, SCHEMA, START, examples, plain_log

import zoo

DATETIMES = pd.to_datetime(plain_log()["time"], unit="s")  # 14 November 2023


def rows(data):
    return [period.rows.tolist() for period in (data.train, data.valid, data.test)]


def with_value(column, value, log=None):
    log = plain_log() if log is None else log
    return log.assign(**{column: log[column].astype(object).where(log.index != 5, value)})


class TestSplit:
    def test_is_80_10_10_by_time(self):
        assert rows(zoo.prepare(plain_log()[::-1], SCHEMA)) == [[*range(8, 40)], [4, 5, 6, 7], [0, 1, 2, 3]]

    def test_keeps_a_moment_in_one_period(self):
        log = plain_log().assign(time=START + np.arange(40) // 3)
        assert [len(period) for period in rows(zoo.prepare(log, SCHEMA))] == [33, 3, 4]

    @pytest.mark.parametrize(
        "spell", [int, lambda t: str(pd.Timestamp(t, unit="s")), lambda t: pd.Timestamp(t, unit="s")]
    )
    def test_at_given_times(self, spell):
        data = zoo.prepare(plain_log(), SCHEMA, split=(spell(START + 600), spell(START + 1500)))
        assert [period[0] for period in rows(data)] == [0, 10, 25]

    def test_by_a_column_that_holds_out_each_users_last_events(self):
        log = plain_log().sort_values("user", kind="stable", ignore_index=True).assign(time=START + np.arange(40))
        data = zoo.prepare(log.assign(part=(["train"] * 8 + [" Valid", "TEST"]) * 4), SCHEMA, split="part")
        assert rows(data)[1:] == [[8, 18, 28, 38], [9, 19, 29, 39]]

    def test_refuses_a_column_that_would_leak(self):
        log = plain_log().assign(part=["train"] * 30 + ["valid"] * 5 + ["test"] * 5)
        with pytest.raises(ValueError, match=r"'part' has 'train' in row 9.*leak.*Split by time"):
            zoo.prepare(with_value("part", "test", log), SCHEMA, split="part")

    def test_a_request_never_spans_two_periods(self):
        log, schema = plain_log().assign(user=0, request=np.arange(40) // 5), zoo.Schema(**COLUMNS, request="request")
        assert [len(period) for period in rows(zoo.prepare(log, schema, split=(0.55, 0.25, 0.2)))] == [25, 10, 5]
        with pytest.raises(ValueError, match=r"'part' has 'valid' in row 32.*its request"):
            zoo.prepare(log.assign(part=["train"] * 32 + ["valid"] * 3 + ["test"] * 5), schema, split="part")


class TestVocabulary:
    def test_comes_from_the_training_period_alone(self):
        log = plain_log()
        log.loc[32:, "item"] = 99
        data = zoo.prepare(log, SCHEMA)
        assert sorted(data.spec.encodings["items"]["item"].values) == [*range(7)]
        assert examples(data)[39]["candidate"] == {"item": 1}

    @pytest.mark.parametrize("dtype", ["int8", "uint64", "Int64", "float64", "object", "category", "int64[pyarrow]"])
    def test_is_the_same_for_any_dtype_of_integers(self, dtype):
        assert zoo.prepare(plain_log().astype({"item": dtype}), SCHEMA).spec == zoo.prepare(plain_log(), SCHEMA).spec

    @pytest.mark.parametrize(("base", "dtype"), [(2**62, np.int64), (2**63, np.uint64)])
    def test_keeps_64_bit_ids_apart(self, base, dtype):
        log = plain_log().assign(item=lambda log: log["item"].astype(dtype) + dtype(base))
        values = zoo.prepare(log, SCHEMA).spec.encodings["items"]["item"].values
        assert sorted(map(int, values)) == [base + i for i in range(7)]

    def test_of_a_given_spec_encodes_another_log(self):
        data = zoo.prepare(plain_log(), SCHEMA, history=3)
        other = with_value("item", "new", plain_log().astype(str))
        again = zoo.prepare(other, SCHEMA, spec=data.spec)
        assert again.spec == data.spec
        assert examples(again)[5]["candidate"] == {"item": 1}
        assert examples(again)[39] == examples(data)[39]

    def test_of_a_given_spec_lets_periods_be_empty(self):
        data = zoo.prepare(plain_log(), SCHEMA, split=(0, 0, 1), spec=zoo.prepare(plain_log(), SCHEMA).spec)
        assert len(data.test.rows) == 40
        with pytest.raises(ValueError, match="The train period is empty"):
            _ = data.train


@pytest.mark.parametrize(
    "times",
    [
        plain_log()["time"] * 1000,
        plain_log()["time"] * 10**6 + 999,
        plain_log()["time"] * 10**9,
        plain_log()["time"].astype(float),
        plain_log()["time"].astype(str),
        DATETIMES,
        DATETIMES.astype("timestamp[us][pyarrow]"),
        DATETIMES.dt.tz_localize("UTC").dt.tz_convert("Asia/Shanghai"),
        DATETIMES.map(lambda time: time.to_pydatetime().replace(tzinfo=datetime.UTC)).astype(object),
        DATETIMES.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
        DATETIMES.dt.strftime("%Y/%m/%d %H:%M:%S"),
        DATETIMES.dt.strftime("%d.%m.%Y %H:%M:%S"),
        DATETIMES.dt.strftime("%m/%d/%Y %I:%M:%S %p"),
        DATETIMES.dt.strftime("%Y-%m-%d %H:%M:%S UTC"),
        DATETIMES.dt.strftime("%Y-%m-%d %H:%M:%S,000"),
        DATETIMES.dt.strftime("%Y-%m-%d %I:%M:%S %p"),
        DATETIMES.dt.strftime("%m/%d/%y %H:%M:%S"),
        DATETIMES.dt.strftime("%d.%m.%y %H:%M:%S"),
        DATETIMES.dt.strftime("%d %b %Y %H:%M:%S"),
        [(t + pd.Timedelta(hours=i % 2)).strftime(f"%Y-%m-%d %H:%M:%S+0{i % 2}:00") for i, t in enumerate(DATETIMES)],
    ],
)
def test_any_spelling_of_time_gives_the_same_moments(times):
    log = plain_log().assign(time=times)
    clock = zoo.prepare(log, SCHEMA).spec.clock
    np.testing.assert_array_equal(clock.read(log["time"]), plain_log()["time"] * 1000)


def test_a_stated_unit_and_zone_are_used():
    counted = zoo.prepare(plain_log().assign(time=range(40)), zoo.Schema(**COLUMNS, time_unit="s"))
    assert counted.spec.clock.read(pd.Series([7])) == [7000]
    local = zoo.prepare(plain_log().assign(time=DATETIMES), zoo.Schema(**COLUMNS, time_zone="Asia/Shanghai"))
    assert local.spec.clock.read(pd.Series(["1970-01-01 08:00:01"])) == [1000]


@pytest.mark.parametrize("spelling", [(False, True), (0.0, 1.0), ("0", "1"), ("No", " yes"), ("FALSE", "TRUE")])
def test_any_spelling_of_a_label(spelling):
    log = plain_log().assign(click=lambda log: [spelling[click] for click in log["click"]])
    assert zoo.prepare(log, SCHEMA).train.labels["click"].tolist() == plain_log()["click"][:32].tolist()


def test_headers_may_differ_in_case_and_spaces_and_the_log_is_left_alone():
    log = plain_log().rename(columns=lambda name: f" {name.upper()}")
    before = log.copy()
    assert examples(zoo.prepare(log, SCHEMA)) == examples(zoo.prepare(plain_log(), SCHEMA))
    pd.testing.assert_frame_equal(log, before)


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (plain_log().rename(columns={"click": "clicks"}), {}, r"'click' is not in the log.*Did you mean 'clicks'"),
        (plain_log()[["user", "item", "item", "time", "click"]], {}, r"'item' appears 2 times"),
        (plain_log()[:0], {}, "no rows"),
        ("events.csv", {}, r"DataFrame.*zoo.read_log"),
        (plain_log().assign(time="23/11/14 10:00"), {}, r"'time' has '23/11/14 10:00'.*short year"),
        (plain_log().assign(item="1.23457E+11"), {}, r"'item' has '1.23457E\+11'.*spreadsheet"),
        (with_value("click", 2), {}, r"'click' has 2 in row 5.*Write 0 or 1"),
        (plain_log().assign(click=1), {}, r"'click' is 1 in every training row.*negatives=4"),
        (plain_log().assign(click="buy"), {}, r"'click' has 'buy' in row 0.*values="),
        (plain_log().astype({"time": "float32"}), {}, "float32 is too coarse"),
        (with_value("user", None), {}, r"'user' has an empty cell in row 5.*Fill it in"),
        (with_value("item", ""), {}, r"'item' has '' in row 5.*Fill it in"),
        (with_value("item", 1.5), {}, r"'item' has 1.5 in row 5.*fraction.*zoo.Numeric"),
        (with_value("item", np.inf), {}, r"'item' has inf in row 5"),
        (plain_log().assign(item=2.0**60), {}, r"'item' has 1.15.*too large.*'Int64'"),
        (plain_log().assign(item=[[1, 2]] * 40), {}, r"'item' has \[1, 2\] in row 0.*zoo.Tags"),
        (with_value("time", None), {}, r"'time' has an empty cell in row 5"),
        (with_value("time", "noon"), {}, r"'time' has 'noon' in row 5.*ISO 8601"),
        (with_value("time", 1000 * START), {}, r"'time' has 1700000000000 in row 5.*time_unit"),
        (plain_log().assign(time=20220401 + np.arange(40) // 2), {}, r"'time' has 20220401.*time_unit.*pd.to_datetime"),
        (plain_log().assign(time=2022040100 + np.arange(40) // 2), {}, r"'time' has 2022040100.*pd.to_datetime"),
        (plain_log().assign(time="01/02/2024 10:00"), {}, r"'time' has '01/02/2024 10:00'.*day and month.*dayfirst"),
        (with_value("time", "2023-11-14 10:00Z", plain_log().assign(time=DATETIMES.astype(str))), {}, "only some"),
        (plain_log().assign(time=START), {}, r"valid period is empty: column 'time' has 1 distinct.*Choose a split"),
        (plain_log(), {"split": ("2020-01-01", "2020-02-01")}, r"train period is empty.*from 2023-11-14"),
        (plain_log(), {"split": (0.8, 0.3, 0.1)}, r"split=\(0.8, 0.3, 0.1\)"),
        (plain_log(), {"split": (0.8, 0.2)}, r"three shares.*split=\(0.8, 0.2\)"),
        (plain_log().assign(part="dev"), {"split": "part"}, r"'part' has 'dev'.*'train', 'valid' or 'test'"),
        (plain_log().assign(part="train"), {"split": "part"}, r"no row of column 'part' says 'valid'"),
        (plain_log(), {"history": 0}, "from 1 to 65,536"),
        (plain_log(), {"history": zoo.History(5, where="buy")}, r"where='buy'.*\['click'\]"),
        (plain_log(), {"batch_size": 0.5}, "batch_size=0.5"),
    ],
)
def test_bad_input_names_the_column_the_value_and_the_remedy(log, options, message):
    with pytest.raises(ValueError, match=message):
        zoo.prepare(log, SCHEMA, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"item_features": ["click"]}, "'click' has 2 roles"),
        ({"labels": []}, "no label"),
        ({"time_unit": "days"}, "time_unit='days'"),
        ({"time_zone": "Mars/Olympus"}, "'Mars/Olympus' is not known"),
    ],
)
def test_a_faulty_schema_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        dataclasses.replace(SCHEMA, **change)


def test_a_spec_refuses_another_history():
    with pytest.raises(ValueError, match="leave `history` out"):
        zoo.prepare(plain_log(), SCHEMA, history=9, spec=zoo.prepare(plain_log(), SCHEMA, history=3).spec)


def test_a_request_is_read_in_the_logs_own_spelling_of_dates():
    spec = zoo.prepare(plain_log().assign(time=DATETIMES.dt.strftime("%d/%m/%Y %H:%M:%S")), SCHEMA).spec
    clock = zoo.Spec.from_json(spec.to_json()).clock
    assert clock.read(pd.Series(["02/01/1970 00:00:00", "03/01/1970 00:00:00"])).tolist() == [86_400_000, 172_800_000]
