from functools import partial

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import small
from sklearn.metrics import log_loss, roc_auc_score

import zoo
from zoo.models import BST, DIN

HOSTILE = "=1+1 <script>/.."


@pytest.fixture(scope="module")
def runs():
    return []


@pytest.fixture(scope="module")
def report(data, runs):
    def recording(model_class, spec):
        """A model that notes the batches it trains on."""
        model, seen = small(model_class, spec), []
        model.compile(keras.optimizers.Adam(0.05), jit_compile=False)  # fast enough to overfit
        model.make_train_function()
        step = model.train_function

        def train_function(batches):
            batch = next(batches)
            seen.append(batch[0]["candidates"]["item_id"].tolist())
            return step(iter([batch]))

        model.train_function = train_function
        runs.append((model, seen))
        return model

    models = {"bst": partial(recording, BST), HOSTILE: partial(recording, DIN)}
    return zoo.compare(data, models, seeds=2, verbose=False)


def test_a_seed_gives_every_model_the_same_batches(data, report, runs):
    bst_0, bst_1, din_0, din_1 = (seen[: 2 * len(data.train)] for _, seen in runs)
    assert bst_0 == din_0 != bst_1 == din_1


def test_each_run_stops_early_and_keeps_its_best_epoch(report, runs):
    valid = report.metrics.query("split == 'valid'").groupby(["model", "seed"], sort=False)
    for (model, _), (_, rows) in zip(runs, valid, strict=True):
        losses = model.history.history["val_loss"]
        assert rows["epochs"].iloc[0] < len(losses) < 10
        assert rows["log_loss"].sum() == pytest.approx(min(losses), abs=2e-4)


def test_the_winner_is_chosen_on_validation_data(report):
    losses = report.metrics.query("split == 'valid'").groupby("model")["log_loss"].mean()
    assert report.winner == report.table["model"][0] == losses.idxmin()
    favoured = report.metrics.copy()
    favoured.loc[(favoured["split"] == "test") & (favoured["model"] != report.winner), ["auc", "log_loss"]] = 1.0, 0.0
    assert zoo.Report(favoured, report.predictions, report.models).winner == report.winner


def test_the_files_agree_with_the_log_and_each_other(simulated, data, report, tmp_path):
    report.save(tmp_path)
    expected = ["_1+1_script_.keras", "bst.keras", "metrics.csv", "predictions.parquet", "report.html"]
    assert sorted(path.name for path in tmp_path.iterdir()) == expected

    metrics = pd.read_csv(tmp_path / "metrics.csv").set_index(["model", "seed", "label", "split"])
    predictions = pd.read_parquet(tmp_path / "predictions.parquet")
    assert len(metrics) == 2 * 2 * 2 * 2
    assert list(predictions) == ["row", "model", "seed", "click", "like"]
    scores = predictions.query("model == 'bst' and seed == 1")
    truth = simulated.log["like"].iloc[scores["row"]]
    figures = metrics.loc["bst", 1, "like", "test"]
    assert figures["auc"] == pytest.approx(roc_auc_score(truth, scores["like"]))
    assert figures["log_loss"] == pytest.approx(log_loss(truth, scores["like"]))

    best_seed = metrics.loc["bst"].query("split == 'valid'").groupby("seed")["log_loss"].sum().idxmin()
    saved = zoo.predict(keras.models.load_model(tmp_path / "bst.keras"), data.test)
    np.testing.assert_allclose(saved, predictions.query(f"model == 'bst' and seed == {best_seed}")[["click", "like"]])


def test_names_stay_text(report, tmp_path):
    report.save(tmp_path)
    assert set(pd.read_csv(tmp_path / "metrics.csv")["model"]) == {"bst", f"'{HOSTILE}"}
    for page in ((tmp_path / "report.html").read_text(), report._repr_html_()):
        assert "&lt;script&gt;" in page
        assert "<script>" not in page


def test_bad_arguments_are_refused_before_training(data):
    cases = {"fresh weights": [small(DIN, data.spec)], "names repeat": [BST, partial(BST, blocks=2)], "is empty": []}
    for message, models in cases.items():
        with pytest.raises(ValueError, match=message):
            zoo.compare(data, models)
    with pytest.raises(ValueError, match="seeds=0"):
        zoo.compare(data, seeds=0)
