"""A log prepared on disk against the same log prepared in memory."""

import dataclasses
import itertools
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import RANDOM_SPLIT, SCHEMA, START, examples, plain_log, randomise, small
from test_whole_job import HISTORIES, ITEMS, make_log
from test_whole_job import SCHEMA as FULL_SCHEMA

import zoo

COLUMNS = "--user user_id --item item_id --time timestamp --label click --item-feature category --history 8"
PERIODS = "train", "valid", "test"


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr("zoo.file_shards.PIECE_ROWS", 100)


@pytest.fixture(scope="module")
def folder(simulated, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("large")
    simulated.log.to_csv(scratch / "log.csv", index=False)
    zoo.prepare_on_disk(
        scratch / "log.csv", simulated.schema, scratch / "data", history=8, batch_size=128, rows_in_memory=250
    )
    return scratch / "data"


def test_the_folder_is_open_and_holds_nothing_else(simulated, folder):
    assert {path.name for path in folder.parent.iterdir()} == {"log.csv", "data"}
    assert json.loads((folder / "prepared.json").read_text())["format"] == 1
    shards = [pa.ipc.open_file(file).read_pandas() for file in folder.glob("*.arrow")]
    assert len(shards) == 9
    rows = pd.concat(shards).set_index("row").sort_index()
    np.testing.assert_array_equal(rows["time"], 1000 * simulated.log["timestamp"])


def test_it_gives_each_row_what_memory_does(data, folder):
    loaded = zoo.load(folder)
    assert loaded.spec == data.spec
    assert examples(loaded) == examples(data)
    for ours, theirs in ((getattr(loaded, name), getattr(data, name)) for name in PERIODS):
        assert (ours.size, ours.span, len(ours)) == (theirs.size, theirs.span, len(list(ours)))
        pd.testing.assert_frame_equal(ours.labels, theirs.labels)
        for name in ("times", "weights", "history_lengths"):
            np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))
        for name in ("users", "items", "requests"):
            np.testing.assert_array_equal(pd.factorize(getattr(ours, name))[0], pd.factorize(getattr(theirs, name))[0])
        for role in ("user", "item"):
            np.testing.assert_array_equal(ours.known(role), theirs.known(role))
        np.testing.assert_equal(ours[-1], list(ours)[-1])


def test_an_epoch_has_each_example_once_mixes_shards_and_resumes_anywhere(folder):
    def keys(batch):
        inputs, _, weights = batch
        return (inputs["profile"]["user_id"][:, None] * 1000 + inputs["candidates"]["item_id"])[weights > 0].tolist()

    train = zoo.load(folder, batch_size=16).train
    batches = list(map(keys, itertools.islice(train.stream(1), 2 * len(train))))
    first, second = (list(itertools.chain(*each)) for each in (batches[: len(train)], batches[len(train) :]))
    assert sorted(first) == sorted(second) == sorted(itertools.chain(*map(keys, train)))
    assert first != second
    assert len({key // 1000 for batch in batches[:12] for key in batch}) > 12  # a shard has about 7 users
    for skip in (1, len(train) // 2, len(train), len(train) + 50):
        assert list(map(keys, itertools.islice(train.stream(1, skip), 9))) == batches[skip : skip + 9]


def test_every_kind_of_feature_scores_as_in_memory(tmp_path):
    log = pd.concat(
        [make_log(seed).assign(user=lambda log, seed=seed: log["user"] + str(seed)) for seed in range(3)],
        ignore_index=True,
    )
    users = pd.DataFrame({"user": log["user"].unique(), "age": np.arange(9) * 7, "hobbies": ["x;y", "y", None] * 3})
    log.to_parquet(tmp_path / "log.parquet")
    for split in (RANDOM_SPLIT, (0.6, 0.2, 0.2)):
        options = {"history": HISTORIES, "split": split, "users": users, "items": ITEMS}
        held = zoo.prepare(log, FULL_SCHEMA, **options)
        stored = zoo.prepare_on_disk(
            tmp_path / "log.parquet", FULL_SCHEMA, tmp_path / "data", rows_in_memory=60, overwrite=True, **options
        )
        assert [list(getattr(stored, name).rows) for name in PERIODS] == [
            list(getattr(held, name).rows) for name in PERIODS
        ]
    scores = []
    for data in (held, stored):  # a vector's mean may differ in its last digit, so each has a model of its own spec
        model = randomise(small(zoo.models.Pooling, data.spec), 0.2)
        model.compile(run_eagerly=True)
        scores.append(zoo.predict(model, data.test))
    pd.testing.assert_frame_equal(*scores, atol=1e-5, rtol=1e-4)


def test_one_user_may_outgrow_a_shard_and_negatives_are_drawn(tmp_path):
    log = plain_log(900).assign(
        user=lambda log: np.where(log.index % 9, 0, log.index),
        click=1,
        part=["train"] * 700 + ["valid"] * 100 + ["test"] * 100,
    )
    log.to_csv(tmp_path / "log.csv", index=False)
    schema = dataclasses.replace(SCHEMA, negatives=2)
    data = zoo.prepare_on_disk(
        tmp_path / "log.csv", schema, tmp_path / "data", history=1000, split="part", rows_in_memory=50
    )
    assert data.test.history_lengths.max() == (log["user"] == 0).sum() - 1
    assert list(data.test.rows[~data.test.drawn]) == list(range(800, 900))
    assert data.train.drawn.mean() == pytest.approx(2 / 3, abs=0.01)


def test_a_drawn_negative_gets_no_item_feature_from_the_future(tmp_path):
    rng, size = np.random.default_rng(0), 600
    log = plain_log(size).assign(
        user=np.arange(size) % 60, item=np.r_[:100, rng.integers(100, size=size - 100)], click=1
    )
    items = pd.DataFrame({"item": np.tile(np.arange(100), 2), "time": np.repeat([START - 1, START + 60 * 300], 100)})
    schema = dataclasses.replace(SCHEMA, negatives=2, item_features=["era"])
    log.to_parquet(tmp_path / "log.parquet")
    options = {"rows_in_memory": 60, "history": 1}
    data = zoo.prepare_on_disk(
        tmp_path / "log.parquet", schema, tmp_path / "data", items=items.assign(era=items["time"]), **options
    )
    eras = data.train.in_log_order([inputs["candidates"]["era"] for inputs, _, _ in data.train])
    np.testing.assert_array_equal(data.spec.encodings["items"]["era"].values[eras - 2] > START, data.train.rows > 300)

    between_shards = plain_log(200).assign(user=np.arange(200) % 2, era=np.arange(200) % 2, click=1)
    for changing in (log.assign(era=log.index // 300), between_shards):
        changing.to_parquet(tmp_path / "log.parquet")
        with pytest.raises(ValueError, match="'era' changes over time"):
            zoo.prepare_on_disk(tmp_path / "log.parquet", schema, tmp_path / "other", **options)


@pytest.mark.parametrize(
    "spell",
    [
        lambda users, file: (users + 10**14).astype(float if file % 2 else int),
        lambda users, file: users.map(lambda user: bytes([255, user])),
        lambda users, file: users.astype(str).astype("category"),
    ],
    ids=["floats in some files", "bytes", "categories"],
)
def test_a_user_stays_whole_however_parquet_holds_the_id(tmp_path, spell):
    log = plain_log(400).assign(user=np.arange(400) % 20)
    (tmp_path / "log").mkdir()
    for file, part in log.groupby(log.index // 100):
        part.assign(user=spell(part["user"], file)).to_parquet(tmp_path / "log" / f"{file}.parquet")
    data = zoo.prepare_on_disk(tmp_path / "log", SCHEMA, tmp_path / "data", rows_in_memory=100)
    np.testing.assert_array_equal(data.test.history_lengths, data.test.rows // 20)


def test_a_feature_may_be_empty_in_whole_shards(tmp_path):
    log = plain_log(400).assign(user=np.arange(400) % 20)
    rare = log["user"] == 3
    log = log.assign(
        code=log["item"].astype("Int64").where(rare),
        price=log["item"].where(rare),
        vector=[[1.0, 2.0] if each else None for each in rare],
    )
    log.to_parquet(tmp_path / "log.parquet")
    schema = dataclasses.replace(SCHEMA, candidate_features=["code", zoo.Numeric("price"), zoo.Vector("vector")])
    data = zoo.prepare_on_disk(tmp_path / "log.parquet", schema, tmp_path / "data", rows_in_memory=50)
    assert data.spec == zoo.prepare(log, schema).spec


def test_statistics_come_from_a_sample_of_all_shards(tmp_path, monkeypatch):
    monkeypatch.setattr("zoo.shard_work.SAMPLE_SIZE", 1000)
    log = plain_log(5000).assign(user=np.arange(5000) % 20, price=lambda log: log["user"])
    log.to_parquet(tmp_path / "log.parquet")
    schema = dataclasses.replace(SCHEMA, candidate_features=[zoo.Numeric("price", bins=2)])
    spec = zoo.prepare_on_disk(tmp_path / "log.parquet", schema, tmp_path / "data", rows_in_memory=250).spec
    np.testing.assert_allclose(spec.encodings["candidates"]["price"].edges, [0, 9.5, 19], atol=0.5)
    assert spec.targets["click"].mean == pytest.approx(1 / 3, abs=0.05)


def test_another_log_is_encoded_as_a_spec_says(simulated, data, tmp_path):
    log = zoo.datasets.simulate(users=80, items=50, requests=5, seed=1).log
    log.to_csv(tmp_path / "log.csv", index=False)
    options = {"spec": data.spec, "split": (0, 0, 1)}
    stored = zoo.prepare_on_disk(
        tmp_path / "log.csv", simulated.schema, tmp_path / "data", rows_in_memory=500, **options
    )
    model = randomise(small(zoo.models.Pooling, data.spec))
    model.compile(run_eagerly=True)
    expected = zoo.predict(model, zoo.prepare(log, simulated.schema, **options).test)
    pd.testing.assert_frame_equal(zoo.predict(model, stored.test), expected, atol=1e-5)
    with pytest.raises(ValueError, match="train period is empty"):
        len(stored.train)


def test_an_id_is_text_in_every_shard_if_it_is_in_one(tmp_path):
    log = plain_log(400).assign(item=lambda log: log["item"].astype(str).mask(log.index == 250, "007"))
    log.to_csv(tmp_path / "log.csv", index=False)
    data = zoo.prepare_on_disk(tmp_path / "log.csv", SCHEMA, tmp_path / "data", rows_in_memory=100)
    assert data.spec == zoo.prepare(log, SCHEMA).spec


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (
            plain_log(400).assign(click=lambda log: log["click"].mask(log.index == 333, 7)),
            {},
            "'click' has 7 in row 333",
        ),
        (plain_log().assign(user=[None, *range(39)]), {}, "'user' has an empty cell in row 0"),
        (plain_log().drop(columns="time"), {}, "'time' is not in the log"),
        (plain_log(), {"split": (START + 600, START + 10**6)}, "test period is empty"),
        (plain_log(), {"split": (0.5, 0.6, 0.1)}, "`split` must be"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(tmp_path, log, options, message):
    log.to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(ValueError, match=message):
        zoo.prepare_on_disk(tmp_path / "log.csv", SCHEMA, tmp_path / "data", rows_in_memory=100, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]


def test_the_commands_take_the_folder(run, tmp_path):
    assert run(f"prepare log.csv {COLUMNS} --rows-in-memory 400 --out data").returncode == 0
    assert "add --overwrite" in run(f"prepare log.csv {COLUMNS} --out data").stderr
    assert "is not empty" in run(f"prepare log.csv {COLUMNS} --out . --overwrite").stderr
    assert "Batches(" in run("inspect data").stdout
    assert "Leave --history out" in run("train data --history 3 --out m.keras").stderr
    assert run("compare data --models pooling --epochs 1 --out results").returncode == 0
    assert pd.read_csv("results/metrics.csv")["auc"].between(0.3, 1).all()
    for log, out in (("data", "folder.csv"), ("log.csv", "file.csv")):
        assert run(f"score results/pooling.keras {log} --out {out}").returncode == 0
    pd.testing.assert_frame_equal(pd.read_csv("folder.csv"), pd.read_csv("file.csv"), atol=1e-5)
    assert "needs raw values" in run("train data --from results/pooling.keras --out new.keras").stderr
    assert run(f"prepare log.csv {COLUMNS} --history 3 --out other").returncode == 0
    assert "not prepared for this model" in run("score results/pooling.keras other --out other.csv").stderr

    (tmp_path / "data" / "mine.txt").touch()
    assert "holds 'mine.txt'" in run(f"prepare log.csv {COLUMNS} --out data --overwrite").stderr
    (tmp_path / "data" / "mine.txt").unlink()

    (tmp_path / ".data.unfinished-killed").mkdir()
    opened = zoo.load("data")
    assert run(f"prepare log.csv {COLUMNS} --out data --overwrite").returncode == 0
    assert not list(tmp_path.glob(".*"))
    with pytest.raises(ValueError, match="prepared again since"):
        len(opened.train)
