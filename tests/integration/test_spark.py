"""A log prepared by two executor processes, against the same log prepared in memory."""

import dataclasses
import gc
import sys
import tempfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyspark
import pytest
from helpers import SCHEMA, examples, plain_log, randomise, small
from pyspark.sql import SparkSession
from serving_helpers import wait_for
from test_whole_job import HISTORIES, ITEMS, make_log
from test_whole_job import SCHEMA as FULL_SCHEMA

import zoo

PERIODS = "train", "valid", "test"


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("spark")
    (scratch / "jars").symlink_to(f"{pyspark.__path__[0]}/jars")
    (scratch / "RELEASE").touch()
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.task.maxFailures": "1",
        "spark.test.home": str(scratch),  # where a local cluster's workers write
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("SPARK_SCALA_VERSION", "2.13")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        with SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings).getOrCreate() as session:
            wait_for(lambda: session.sparkContext.defaultParallelism == 2)
            yield session


def distributed(spark, log):
    """In several partitions, in the log's order."""
    table = pa.Table.from_pandas(log, preserve_index=False)
    return spark.createDataFrame(table[: len(log) // 3]).union(spark.createDataFrame(table[len(log) // 3 :]))


def test_the_batches_equal_those_in_memory(spark, simulated, data, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    log = distributed(spark, simulated.log)
    ours = zoo.prepare(log, simulated.schema, history=8, batch_size=128)
    assert ours.spec == data.spec
    for name in PERIODS:
        np.testing.assert_equal(list(getattr(ours, name)), list(getattr(data, name)))
        pd.testing.assert_frame_equal(getattr(ours, name).labels, getattr(data, name).labels)
    assert list(tmp_path.glob("rankzoo-*"))
    del ours
    gc.collect()
    assert not list(tmp_path.glob("rankzoo-*"))


def test_several_shards_give_each_row_what_memory_does(spark, simulated, data, tmp_path):
    log = distributed(spark, simulated.log.rename(columns={"tab": "TAB", "click_probability": "odd `name`.x"}))
    for spec in (None, data.spec):
        options = {"history": 8, "rows_in_memory": 400, "overwrite": True, "spec": spec}
        ours = zoo.prepare_on_disk(log, simulated.schema, tmp_path / "data", **options)
        assert len(ours.shards) == 6
        assert ours.spec == data.spec
        assert examples(ours) == examples(data)


def test_every_kind_of_feature_scores_as_in_memory(spark, tmp_path):
    log = pd.concat([make_log(seed).assign(user=lambda log, n=seed: log["user"] + str(n)) for seed in range(3)])
    log = log.reset_index(drop=True)
    users = pd.DataFrame({"user": log["user"].unique(), "age": np.arange(9) * 7, "hobbies": ["x;y", "y", None] * 3})
    options = {"history": HISTORIES, "split": (0.6, 0.2, 0.2), "users": users, "items": ITEMS}
    ours = zoo.prepare_on_disk(distributed(spark, log), FULL_SCHEMA, tmp_path / "data", rows_in_memory=60, **options)
    scores = []
    for data in (ours, zoo.prepare(log, FULL_SCHEMA, **options)):
        model = randomise(small(zoo.models.Pooling, data.spec), 0.2)
        model.compile(run_eagerly=True)
        scores.append(zoo.predict(model, data.test))
    pd.testing.assert_frame_equal(*scores, atol=1e-5, rtol=1e-4)


def test_timestamps_are_instants_whatever_the_sessions_zone(spark):
    log = plain_log().assign(time=lambda log: pd.to_datetime(log["time"], unit="s", utc=True).dt.as_unit("us"))
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    np.testing.assert_array_equal(*(zoo.prepare(each, SCHEMA).test.times for each in (distributed(spark, log), log)))


def test_bad_input_is_named_and_leaves_nothing(spark, tmp_path):
    log, drawn = plain_log(), dataclasses.replace(SCHEMA, negatives=1, item_features=["era"])
    for frame, schema, message in [
        (
            distributed(spark, log.assign(click=log["click"].mask(log.index == 33, 7))),
            SCHEMA,
            "'click' has 7 in row 33",
        ),
        (distributed(spark, log), dataclasses.replace(SCHEMA, time="when"), "'when' is not in the log"),
        (distributed(spark, log.assign(era=log["user"], click=1)), drawn, "'era' changes over time"),
        (distributed(spark, log).limit(0), SCHEMA, "has no rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            zoo.prepare_on_disk(frame, schema, tmp_path / "data", rows_in_memory=10)
    assert not list(tmp_path.iterdir())
