"""Training on two devices, and on two workers, against training on one."""

import json
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import zoo


@pytest.fixture(scope="module")
def prepared(simulated, tmp_path_factory):
    """Shards of very different sizes, and batches with an odd number of rows."""
    scratch, log = tmp_path_factory.mktemp("prepared"), simulated.log
    log.assign(user_id=log["user_id"].mask(log["segment"] == 0, "giant")).to_parquet(scratch / "log.parquet")
    options = {"history": 8, "batch_size": 75, "rows_in_memory": 400}
    zoo.prepare_on_disk(scratch / "log.parquet", simulated.schema, scratch / "data", **options)
    return scratch / "data"


def train(kind, prepared, out):
    scripts = [*(["two_workers.py"] if kind == "workers" else []), "training_worker.py"]
    command = [sys.executable, *map(Path(__file__).with_name, scripts), kind, prepared, out]
    subprocess.run(command, check=True, timeout=900)


def found_in(out):
    return json.loads((out / "found.json").read_text())


@pytest.fixture(scope="module")
def single(prepared, tmp_path_factory):
    train("single", prepared, out := tmp_path_factory.mktemp("single"))
    return found_in(out)


def assert_as_single(found, single, prepared):
    assert found["curves"]["click_clicks"] == [zoo.load(prepared).train.labels["click"].sum()] * 2  # each, once
    assert found["curves"].keys() == single["curves"].keys()
    for name, values in single["curves"].items():
        np.testing.assert_allclose(found["curves"][name], values, rtol=1e-4, err_msg=name)
    for ours, expected in zip(found["state"], single["state"], strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(found["scores"], single["scores"], atol=1e-5)
    assert np.isfinite(found["usual losses"]).all()


def assert_files_are_whole(files, found, prepared):
    assert {file.name for file in files.iterdir()} == {"best", "curves.csv", "backup", "model.keras", "served"}
    scores = zoo.predict(keras.models.load_model(files / "model.keras"), zoo.load(prepared).test)
    np.testing.assert_allclose(scores["click"], found["scores"], atol=1e-5)


def test_two_devices_train_as_one(prepared, single, tmp_path):
    train("devices", prepared, tmp_path)
    found = found_in(tmp_path)
    assert_as_single(found, single, prepared)
    assert_files_are_whole(tmp_path / "files", found, prepared)


def test_two_workers_train_as_one_and_only_the_chief_writes(prepared, single, tmp_path):
    train("workers", prepared, tmp_path / "worker")
    chief, other = found_in(tmp_path / "worker0"), found_in(tmp_path / "worker1")
    for found in (chief, other):
        assert_as_single(found, single, prepared)
        assert "different data" in found["refusal"]
    assert chief["state"] == other["state"]
    assert_files_are_whole(tmp_path / "worker0" / "files", chief, prepared)
    assert not list((tmp_path / "worker1" / "files").iterdir())
