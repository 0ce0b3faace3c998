"""A retriever trained by TensorFlow Recommenders."""

import os
import sys

import keras
import numpy as np
import pandas as pd
from helpers import SCHEMA, START

import zoo

ITEMS = 60


def test_it_learns_what_comes_next_and_leaves_this_process_on_keras_3(tmp_path, capsys):
    rng = np.random.default_rng(0)
    user, step = np.divmod(np.arange(400 * 12), 12)
    clicks = pd.DataFrame({"user": user, "item": (rng.integers(ITEMS, size=400)[user] + step) % ITEMS, "click": 1})
    skips = clicks.assign(item=0, click=0)  # which would win, if it counted
    log = pd.concat([clicks, skips]).assign(time=np.tile(START + 600 * step, 2))
    data = zoo.prepare(log, SCHEMA, history=zoo.History(3, where="click"), split=(0.75, 0.15, 0.1))
    zoo.retrieval.train(data, epochs=20, batch_size=128, dim=16).save(tmp_path / "retriever.keras")
    assert "Retriever, epoch 2" in capsys.readouterr().out
    assert "TF_USE_LEGACY_KERAS" not in os.environ
    assert not {"tf_keras", "tensorflow_recommenders"} & set(sys.modules)

    retriever = keras.models.load_model(tmp_path / "retriever.keras")
    assert retriever.training_record.last == data.train.span[1]
    zoo.serving.export(retriever, tmp_path / "retriever", items=log)
    with (
        zoo.serving.Server(tmp_path / "retriever", port=0) as server,
        zoo.serving.Client(server.address, "retriever") as client,
    ):
        hits = []
        for last in range(2, ITEMS - 1):
            history = {"item": [last - 2, last - 1, last], "click": [1] * 3, "time": START + 600 * np.arange(3)}
            hits.append(last + 1 in set(client.retrieve({"user": -1}, history, 2, time=START + 1800)["item"]))
    assert np.mean(hits) > 0.9
