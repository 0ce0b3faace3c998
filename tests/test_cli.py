import re
import shutil
import signal
import subprocess
import sys

import grpc
import keras
import numpy as np
import pandas as pd
import pytest
from serving_helpers import stock_request
from tensorflow_serving.apis import model_service_pb2_grpc, prediction_service_pb2_grpc
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusRequest

import zoo
from zoo.serving.signature import Signature

ZOO = [sys.executable, "-m", "zoo"]
LOG = "log.csv --user user_id --item item_id --time timestamp --label click"


def test_help_does_not_wait_for_tensorflow():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *ZOO[1:], "--help"], capture_output=True, text=True, check=True
    )
    assert "compare" in result.stdout
    assert "tensorflow" not in result.stderr


def test_from_a_file_to_its_evaluation_scores_over_grpc(simulated, run, tmp_path):
    options = "--item-feature category --context-feature tab --history 6 --history-of click --epochs 1"
    compared = run(f"compare {LOG} {options} --models BST,din --slice segment --tensorboard --out results")
    assert compared.returncode == 0, compared.stderr
    assert "bst, seed 0, epoch 1" in compared.stderr
    assert set(pd.read_csv(tmp_path / "results" / "metrics.csv")["model"]) == {
        "bst",
        "din",
        "Item rate",
        "Boosted trees",
    }
    assert "segment" in set(pd.read_csv(tmp_path / "results" / "slices.csv")["slice"])
    assert list(tmp_path.glob("results/tensorboard/din/seed-0/train/events.*"))
    assert run("export results/din.keras served/ranker").stdout == "served/ranker/1\n"

    evaluated = pd.read_parquet(tmp_path / "results" / "predictions.parquet").query("model == 'din'").iloc[-1]
    log = simulated.log
    row = log.iloc[evaluated["row"]]
    request = {"user": row, "history": log[log["user_id"] == row["user_id"]], "candidates": log.loc[[row.name]]}
    with subprocess.Popen(
        [*ZOO, "serve", "served/ranker", "--port", "0", "--label", "stable=1"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            address = server.stdout.readline().split()[-1]
            assert address.startswith("127.0.0.1:")
            with zoo.serving.Client(address, "ranker") as client:
                scores = client.score(**request, time=row["timestamp"])
            assert "ok      It gives the model's scores" in run(f"check {address} --version stable").stdout
            # The status comes over the same connection, after the server has taken the slow call.
            many = request | {"candidates": log.loc[[row.name] * 100_000], "time": row["timestamp"]}
            slow = stock_request(
                Signature.of(keras.models.load_model(tmp_path / "results" / "din.keras").spec).encode(**many).arrays
            )
            channel = grpc.insecure_channel(address)
            in_flight = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict.future(slow)
            model_service_pb2_grpc.ModelServiceStub(channel).GetModelStatus(
                GetModelStatusRequest(model_spec={"name": "ranker"})
            )
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 0
    np.testing.assert_allclose(in_flight.result().outputs["click"].float_val, evaluated["click"], atol=1e-5)
    np.testing.assert_allclose(scores["click"], evaluated["click"], atol=1e-5)


def test_inspect_proposes_a_schema_that_train_takes(simulated, run, tmp_path):
    simulated.log.drop(columns="category").to_csv(tmp_path / "log.csv", index=False)
    simulated.log[["item_id", "category"]].to_json(tmp_path / "items.jsonl", orient="records", lines=True)
    text = run("inspect log.csv --label click").stdout
    assert "mean of click" in text
    (tmp_path / "schema.toml").write_text(text[text.index("# A proposed") :])
    tables = "--items items.jsonl --item-feature category"
    assert run(f"train log.csv --schema schema.toml {tables} --history 3 --epochs 1 --out m.keras").returncode == 0
    assert run("export m.keras served --items items.jsonl --int8").returncode == 0
    assert "FAILED" not in (checked := run("check served")).stdout
    assert checked.returncode == 0
    assert "stable is version 1" in run("configs served --out deploy").stdout
    assert run("score m.keras log.csv --items items.jsonl --out scores.csv").returncode == 0
    assert pd.read_csv("scores.csv").shape == (len(simulated.log), 2)
    with (
        zoo.serving.Server(tmp_path / "served", port=0) as server,
        zoo.serving.Client(server.address, "served") as client,
    ):
        user = {"user_id": "u1", "segment": 1, "tab": "home"}
        assert client.score(user=user, history=None, candidates=pd.DataFrame({"item_id": [1, 2]})).shape == (2, 1)
    shutil.rmtree("served/1/variables")
    assert run("check served/1").returncode == 1


def test_train_saves_a_model_and_keeps_an_earlier_one(run, tmp_path):
    line = f"train {LOG} --model din --history 4 --epochs 1 --out models/ranker.keras"
    assert run(line).returncode == 0
    saved = (tmp_path / "models" / "ranker.keras").read_bytes()
    assert "already" in (again := run(line)).stdout
    assert again.returncode == 0
    assert re.search("its model is din, not gru.*add --overwrite", run(line.replace("din", "gru")).stderr)
    assert [path.read_bytes() for path in (tmp_path / "models").iterdir()] == [saved]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"compare {LOG} --label clicks --out results", "Column 'clicks' is not in the log"),
        ("compare log.csv --user user_id --item item_id --time timestamp --out results", "--label is missing"),
        (f"compare {LOG} --models bts --out results", "no model 'bts'"),
        (f"compare {LOG} --out log.csv", "Cannot write"),
        (f"train {LOG} --out results", "must name a .keras file"),
        ("export log.csv results", "not a saved model"),
        ("serve results --port 0", "No version"),
        ("serve results --label stable", "as in stable=7"),
        ("check results", "neither a version nor"),
        ("configs served --out results", "has the versions []"),
        ("score log.csv log.csv --out results/scores.csv", "not a saved model"),
    ],
)
def test_bad_input_is_told_without_a_traceback(run, tmp_path, line, message):
    result = run(line)
    assert result.returncode == 1
    assert message in result.stderr
    assert not (tmp_path / "results").exists()
