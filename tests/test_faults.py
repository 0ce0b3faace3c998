"""Runs that are killed, and losses that stop being finite."""

import subprocess
import sys
from functools import partial

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import small
from serving_helpers import wait_for

import zoo
from zoo.models import Pooling
from zoo.models.divergence import Diverged
from zoo.training import train

LOG = "log.csv --user user_id --item item_id --time timestamp --label click --history 4 --batch-size 16"


def overfitting(spec, rate=0.05):
    model = small(Pooling, spec, dropout=0.2, summaries=False)
    model.compile(keras.optimizers.Adam(rate))
    return model


def after_steps(count, act):
    """A callback that acts once, after so many steps. `steps` are all that it has seen."""

    def note(batch, logs):
        callback.steps.append(batch)
        if len(callback.steps) == count:
            act(callback.model)

    callback = keras.callbacks.LambdaCallback(on_train_batch_end=note)
    callback.steps = []
    return callback


def interrupt(model):
    raise KeyboardInterrupt


def test_a_run_stopped_within_an_epoch_ends_as_an_unbroken_one(data, tmp_path, monkeypatch):
    monkeypatch.setattr("zoo.checkpoint.SECONDS_APART", 0)
    monkeypatch.setattr("zoo.checkpoint._MOST_SHARE", np.inf)
    run = partial(train, data, overfitting, "model", 0, None, False)
    whole = run([counted := after_steps(0, None)])
    assert whole.best_epoch < len(whole.curves) - 1 < 9  # so that the best epoch and the patience must be remembered
    with pytest.raises(KeyboardInterrupt):
        run([after_steps(len(counted.steps) - 5, interrupt)], tmp_path / "run")

    for steps in (counted.steps[-6:], []):  # the second time, it is finished
        resumed = run([rest := after_steps(0, None)], tmp_path / "run")
        assert rest.steps == steps
        np.testing.assert_equal(resumed.model.get_weights(), whole.model.get_weights())
        pd.testing.assert_frame_equal(resumed.curves, whole.curves)
        assert (resumed.best_epoch, resumed.model.training_record) == (whole.best_epoch, whole.model.training_record)
    with pytest.raises(ValueError, match=r"its learning rate is 0\.05\d*, not 0\.5"):
        train(data, partial(overfitting, rate=0.5), "model", 0, None, False, stem=tmp_path / "run")


def test_a_killed_comparison_resumes_and_no_other_takes_its_folder(simulated, run, tmp_path):
    line = f"compare {LOG} --models pooling --seeds 2 --epochs 3 --out"
    with subprocess.Popen([sys.executable, "-m", "zoo", *line.split(), "results"], stderr=subprocess.DEVNULL) as killed:
        wait_for((tmp_path / "results" / "unfinished" / "pooling-seed-1.npz").exists)
        killed.kill()
    assert keras.models.load_model("results/unfinished/pooling-seed-0.keras").training_record

    simulated.log.assign(click=np.roll(simulated.log["click"], 1)).to_csv("other.csv", index=False)
    for old, new, difference in [("seeds 2", "seeds 3", "seeds is 2, not 3"), ("log.csv", "other.csv", "log's digest")]:
        assert difference in run(f"{line} results".replace(old, new)).stderr

    resumed = run(f"{line} results")
    assert resumed.returncode == 0
    assert "seed 0" not in resumed.stderr
    assert "seed 1, epoch 1" not in resumed.stderr
    assert run(f"{line} unbroken").returncode == 0
    pd.testing.assert_frame_equal(
        *(pd.read_parquet(f"{each}/predictions.parquet") for each in ("results", "unbroken")), check_exact=True
    )
    assert not (tmp_path / "results" / "unfinished").exists()
    assert "already" in run(f"{line} results").stdout


def test_a_comparison_does_not_resume_with_other_arguments(data, tmp_path):
    def eager(spec, dim):
        model = small(Pooling, spec, dim=dim)
        model.compile(run_eagerly=True)
        return model

    stop = after_steps(1, interrupt)
    with pytest.raises(KeyboardInterrupt):
        zoo.compare(data, {"a": partial(eager, dim=4), "b": Pooling}, callbacks=[stop], checkpoints=tmp_path)
    with pytest.raises(ValueError, match="its dim is 4, not 6"):
        zoo.compare(data, {"a": partial(eager, dim=6), "b": Pooling}, checkpoints=tmp_path)


def test_a_folder_of_other_files_is_left_alone(data, tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(ValueError, match="holds other files"):
        zoo.compare(data, [Pooling], checkpoints=tmp_path)


def blow_up(model):
    model.optimizer.learning_rate = 1e30


def test_a_loss_that_is_not_finite_stops_fit_with_the_last_good_weights(data):
    model, ends = overfitting(data.spec), []
    note = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(model.get_weights()))
    with pytest.raises(Diverged, match=r"not finite at the end of epoch 2.*learning rates.*too high"):
        model.fit(data.train, epochs=5, verbose=0, callbacks=[note, after_steps(len(data.train) + 3, blow_up)])
    np.testing.assert_equal([model.get_weights()], ends)
    model.fit(data.train, verbose=0)  # the optimisers' state is good again too


def test_a_loss_that_is_not_finite_from_the_start_is_blamed_on_the_formula(data):
    model = small(Pooling, data.spec)
    model.compile(loss=lambda labels, logits: keras.ops.log(logits - 1e9), run_eagerly=True)
    before = model.get_weights()
    with pytest.raises(Diverged, match=r"step 1 of epoch 1.*log\(0\) in the model or the loss"):
        model.fit(data.train, verbose=0)
    np.testing.assert_equal(model.get_weights(), before)


def test_a_run_that_diverges_late_keeps_its_best_epoch(data):
    with pytest.warns(UserWarning, match="keeps its best epoch. The loss is not finite"):
        run = train(data, overfitting, "model", 0, 9, False, [after_steps(2 * len(data.train) + 3, blow_up)])
    assert len(run.curves) == 2
    assert run.model.evaluate(data.valid, verbose=0)[0] == pytest.approx(run.curves["val_loss"].min())
