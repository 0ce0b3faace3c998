import dataclasses
import random
import re
from functools import partial

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import SCHEMA, plain_log, randomise, small
from sklearn.metrics import log_loss, ndcg_score, roc_auc_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import zoo
from zoo.models import BST, DIN, Pooling

HOSTILE = "=1+1 <script>/.."
REFERENCES = ["Item rate", "Boosted trees"]
QUICK = partial(small, Pooling)


@pytest.fixture(scope="module")
def runs():
    return []


@pytest.fixture(scope="module")
def report(data, runs):
    def recording(model_class, spec):
        """A model that notes the batches it trains on."""
        model, seen = small(model_class, spec), []
        model.compile(keras.optimizers.Adam(0.05))  # fast enough to overfit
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
    return zoo.compare(data, models, seeds=2, slices=["tab", "click_probability"], verbose=False)


def test_a_seed_gives_every_model_the_same_batches(data, report, runs):
    bst_0, bst_1, din_0, din_1 = (seen[: 2 * len(data.train)] for _, seen in runs)
    assert bst_0 == din_0 != bst_1 == din_1


def test_each_run_stops_early_and_keeps_its_best_epoch(report, runs):
    valid = report.metrics.query("split == 'valid' and model not in @REFERENCES").groupby(["model", "seed"], sort=False)
    for (model, _), (_, rows) in zip(runs, valid, strict=True):
        losses = model.history.history["val_loss"]
        assert rows["epochs"].iloc[0] < len(losses) < 10
        assert rows["log_loss"].sum() == pytest.approx(min(losses), abs=2e-4)


def test_the_winner_is_chosen_on_validation_data(report):
    losses = report.metrics.query("split == 'valid' and model not in @REFERENCES").groupby("model")["log_loss"].mean()
    assert report.winner == report.table["model"][0] == losses.idxmin()
    favoured = report.metrics.copy()
    others = (favoured["split"] == "test") & (favoured["model"] != report.winner)
    favoured.loc[others, ["auc", "log_loss", "loss"]] = 1.0, 0.0, 0.0
    assert dataclasses.replace(report, metrics=favoured).winner == report.winner


def test_the_files_agree_with_the_log_and_each_other(simulated, data, report, tmp_path):
    report.save(tmp_path)
    expected = "_1+1_script_.keras bst.keras differences.csv metrics.csv predictions.parquet report.html slices.csv"
    assert sorted(path.name for path in tmp_path.iterdir()) == expected.split()

    metrics = pd.read_csv(tmp_path / "metrics.csv").set_index(["model", "seed", "label", "split"])
    predictions = pd.read_parquet(tmp_path / "predictions.parquet")
    assert len(metrics) == (2 * 2 + len(REFERENCES)) * 2 * 2
    assert list(predictions) == ["row", "model", "seed", "click", "like"]
    scores = predictions.query("model == 'bst' and seed == 1")
    truth = simulated.log["like"].iloc[scores["row"]]
    figures = metrics.loc["bst", 1, "like", "test"]
    assert figures["auc"] == pytest.approx(roc_auc_score(truth, scores["like"]))
    assert figures["log_loss"] == pytest.approx(log_loss(truth, scores["like"]))

    best_seed = metrics.loc["bst"].query("split == 'valid'").groupby("seed")["log_loss"].sum().idxmin()
    saved = zoo.predict(keras.models.load_model(tmp_path / "bst.keras"), data.test)
    np.testing.assert_allclose(saved, predictions.query(f"model == 'bst' and seed == {best_seed}")[["click", "like"]])


def scored_rows(simulated, report, model, seed):
    scores = report.predictions.query("model == @model and seed == @seed")
    return simulated.log.iloc[scores["row"]].assign(score=scores["click"].to_numpy())


def test_calibration_ndcg_and_relaimpr_match_their_definitions(simulated, report):
    rows = scored_rows(simulated, report, "bst", 1)
    figures = report.metrics.query("split == 'test' and label == 'click'").set_index(["model", "seed"])
    requests = [each for _, each in rows.groupby(["user_id", "timestamp"]) if each["click"].nunique() > 1]
    expected = {
        "calibration": rows["score"].mean() / rows["click"].mean(),
        "ndcg": np.mean([ndcg_score([each["click"]], [each["score"]]) for each in requests]),
        "relaimpr": (roc_auc_score(rows["click"], rows["score"]) - 0.5) / (figures["auc"]["Boosted trees", 0] - 0.5)
        - 1,
    }
    assert figures.loc[("bst", 1), list(expected)].to_dict() == pytest.approx(expected, rel=1e-5)


def test_differences_are_those_of_the_table(report):
    table = report.table.set_index(["model", "label"])
    for row in report.differences.query("metric != 'total_loss'").itertuples():
        figures = table["log_loss" if row.metric == "loss" else row.metric]
        assert row.difference == pytest.approx(figures[row.model, row.label] - figures[row.against, row.label])
        assert row.low < row.difference < row.high
        gains = row.high < 0 if row.metric == "loss" else row.low > 0
        assert row.verdict == ("cannot be told apart" if row.low < 0 < row.high else "better" if gains else "worse")


def test_slices_divide_the_test_period(simulated, data, report):
    slices = report.slices.query("model == 'bst' and label == 'click'").set_index(["slice", "value"])
    names = "history length", "new or known user", "new or known item", "tab", "click_probability"
    assert slices.groupby("slice")["rows"].sum().to_dict() == dict.fromkeys(names, len(data.test.rows))
    assert len(slices.loc["click_probability"]) == 5

    runs = [scored_rows(simulated, report, "bst", seed) for seed in (0, 1)]
    home = [rows[rows["tab"] == "home"] for rows in runs]
    expected = np.mean([roc_auc_score(rows["click"], rows["score"]) for rows in home])
    assert slices["auc"]["tab", "home"] == pytest.approx(expected)
    known = runs[0]["user_id"].isin(simulated.log["user_id"].iloc[data.train.rows])
    assert slices["rows"]["new or known user", "known"] == known.sum()


def test_cost_stands_beside_quality(report):
    row = report.table.set_index("model").loc["bst"].iloc[0]
    assert row["parameters"] == report.models["bst"].count_params()
    assert np.isfinite(row[["examples_per_second", "scoring_ms"]].astype(float)).all()


def test_names_stay_text(report, tmp_path):
    report.save(tmp_path)
    for table in ("metrics", "differences", "slices"):
        assert set(pd.read_csv(tmp_path / f"{table}.csv")["model"]) == {"bst", f"'{HOSTILE}", *REFERENCES}
    for page in ((tmp_path / "report.html").read_text(), report._repr_html_()):
        assert "&lt;script&gt;" in page
        assert "<script>" not in page


def test_a_model_against_itself_cannot_be_told_apart(data):
    def reseeded(spec):
        keras.utils.set_random_seed(random.getrandbits(30))
        return QUICK(spec)

    report = zoo.compare(data, {"one": QUICK, "other": reseeded}, seeds=3, epochs=2, verbose=False)
    between = report.differences.query("model == 'one' and against == 'other' and metric == 'total_loss'").iloc[0]
    assert between["difference"] != 0
    assert between["verdict"] == "cannot be told apart"
    assert re.search(r"cannot be told apart from [^.]*\b(one|other)\b", report.verdict)


def untrained(spec):
    model = randomise(QUICK(spec), scale=1)
    model.compile(keras.optimizers.SGD(0.0))
    return model


def test_the_verdict_owns_up_to_better_references_and_too_few_users():
    report = zoo.compare(zoo.prepare(plain_log(400), SCHEMA, history=2), [untrained], epochs=1, verbose=False)
    assert report.verdict == (
        "untrained did best of the models on the validation period, but worse than Boosted trees and Item rate. "
        "On the test period it cannot be compared with Item rate and Boosted trees: too few users have a label."
    )


def test_a_validation_period_without_labels_is_refused():
    log = plain_log(100)
    data = zoo.prepare(log.assign(click=log["click"].mask(log.index.isin(range(80, 90)))), SCHEMA, history=2)
    with pytest.raises(ValueError, match="No row of the validation period has a label"):
        zoo.compare(data, [QUICK])


def test_one_seed_gives_no_firm_verdict(data):
    report = zoo.compare(data, {"trained": QUICK, "untrained": untrained}, epochs=1, verbose=False)
    assert report.winner == "trained"
    assert re.search(r"is ahead of [^.]*untrained[^.]* in this run.*use three", report.verdict)


class Broken(zoo.models.Ranker):
    def interest(self, fields):
        raise RuntimeError("out of ideas")


def test_a_failure_loses_no_other_result(data, tmp_path):
    def diverging(spec):
        model = QUICK(spec)
        model.head.bias.assign(model.head.bias * np.nan)
        return model

    report = zoo.compare(data, {"broken": Broken, "fine": QUICK, "diverging": diverging}, epochs=1, verbose=False)
    assert list(report.models) == ["fine"]
    assert set(report.metrics["model"]) == {"fine", *REFERENCES}
    assert "out of ideas" in report.failures["broken"]
    assert "not finite" in report.failures["diverging"]
    report.save(tmp_path)
    assert "out of ideas" in (tmp_path / "report.html").read_text()
    with pytest.raises(RuntimeError, match="out of ideas"):
        zoo.compare(data, {"one": Broken, "other": Broken}, verbose=False)


class Fragile(zoo.models.Ranker):
    """Trains, but needs static shapes and cannot be saved."""

    def interest(self, fields):
        tokens = fields.histories[0].tokens
        return tf.reduce_sum(tokens, axis=1) / (tokens.shape[1] + 1)

    def save(self, file):
        raise RuntimeError("no way")


def test_a_model_that_cannot_be_timed_or_saved_keeps_its_figures(data, tmp_path):
    chatty = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(phase="warm-up"))
    report = zoo.compare(data, {"fragile": partial(small, Fragile)}, epochs=1, callbacks=[chatty], verbose=False)
    assert report.table["scoring_ms"].isna().all()
    with pytest.raises(ValueError, match=r"All was written but .*fragile.keras: no way"):
        report.save(tmp_path)
    assert pd.read_csv(tmp_path / "metrics.csv").query("model == 'fragile'")["auc"].notna().sum() == 4
    assert "fragile did best" in (tmp_path / "report.html").read_text()


def test_callbacks_and_tensorboard_reach_every_run(data, tmp_path):
    models, saves = {"a": QUICK, "../b": QUICK}, []
    checkpoint = keras.callbacks.ModelCheckpoint(
        tmp_path / "best.weights.h5", save_best_only=True, save_weights_only=True
    )

    def collect(logs):
        saves.append((tmp_path / "best.weights.h5").exists())
        (tmp_path / "best.weights.h5").unlink(missing_ok=True)

    callbacks = [checkpoint, keras.callbacks.LambdaCallback(on_train_end=collect)]
    report = zoo.compare(data, models, epochs=1, callbacks=callbacks, tensorboard=tmp_path / "curves", verbose=False)
    assert saves == [True, True]  # the second model is not held to the first one's best

    folders = sorted(tmp_path.glob("curves/*/seed-0/validation"))
    assert len(folders) == 2
    for folder in folders:
        (event,) = EventAccumulator(str(folder)).Reload().Tensors("epoch_loss")
        assert tf.make_ndarray(event.tensor_proto) == pytest.approx(report.curves["val_loss"][0])


def test_a_function_makes_each_runs_callbacks(data, tmp_path):
    def callbacks(name, seed):
        return [keras.callbacks.CSVLogger(tmp_path / f"{name}-{seed}.csv")]

    report = zoo.compare(data, {"a": QUICK}, seeds=2, epochs=1, callbacks=callbacks, verbose=False)
    logged = [pd.read_csv(tmp_path / f"a-{seed}.csv")["val_loss"].item() for seed in (0, 1)]
    assert logged == pytest.approx(list(report.curves["val_loss"]))


def test_the_item_rate_is_each_items_smoothed_rate_in_training(simulated, data, report):
    train, rows = simulated.log.iloc[data.train.rows], scored_rows(simulated, report, "Item rate", 0)
    counts = train.groupby("item_id")["click"].agg(["sum", "size"]).reindex(rows["item_id"], fill_value=0)
    np.testing.assert_allclose(
        rows["score"], (counts["sum"] + 10 * train["click"].mean()) / (counts["size"] + 10), 1e-5
    )


def test_the_trees_learn_from_earlier_events_and_from_no_later_one():
    log, schema = zoo.datasets.simulate(users=600, items=2000, requests=20, candidates=3)
    log["like"] = np.random.default_rng(0).integers(2, size=len(log))  # which only a leak could predict

    def trees(log):
        report = zoo.compare(zoo.prepare(log, schema, history=8), [QUICK], epochs=1, verbose=False)
        return report, report.predictions.query("model == 'Boosted trees'")

    report, scores = trees(log)
    differences = report.differences.set_index(["model", "against", "label", "metric"])
    assert differences["verdict"]["Boosted trees", "Item rate", "click", "loss"] == "better"
    losses = report.table.set_index(["model", "label"])["log_loss"]
    assert losses["Boosted trees", "like"] == pytest.approx(np.log(2), abs=0.01)

    times = log["timestamp"].iloc[scores["row"]]
    late = log["timestamp"] >= times.median()
    _, after = trees(log.assign(click=log["click"] ^ late))
    earlier = (times <= times.median()).to_numpy()
    pd.testing.assert_frame_equal(after[earlier], scores[earlier])
    assert not after.equals(scores)


def test_bad_arguments_are_refused_before_training(data):
    cases = {"fresh weights": [small(DIN, data.spec)], "names repeat": [BST, partial(BST, blocks=2)], "is empty": []}
    for message, models in cases.items():
        with pytest.raises(ValueError, match=message):
            zoo.compare(data, models)
    cases = {
        "seeds=0": {"seeds": 0},
        "baseline='dim'": {"baseline": "dim"},
        "'tabs' is not in the log": {"slices": ["tabs"]},
        "must be Keras callbacks": {"callbacks": ["stop"]},
        "name of a reference": {"models": {"Item rate": Broken}},
    }
    for message, arguments in cases.items():
        with pytest.raises(ValueError, match=message):
            zoo.compare(data, **{"models": [Broken]} | arguments)
