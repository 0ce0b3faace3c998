"""A ranker as a Keras model."""

import subprocess
import sys
import zipfile

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import RANDOM_SPLIT, RICH_SCHEMA, SCHEMA, START, plain_log, random_log, randomise, small
from sklearn.metrics import log_loss, roc_auc_score

import zoo
from zoo.models import BST, DIN, Pooling, RowwiseAdagrad


@pytest.fixture(scope="module")
def ragged():
    """Data whose batches have padded candidates and padded rows."""
    data = zoo.prepare(random_log(0, rows=400), RICH_SCHEMA, history=6, split=RANDOM_SPLIT, batch_size=32)
    assert any((weights == 0).any() for _, _, weights in data.test)
    return data


def total_log_loss(model, period):
    scores = zoo.predict(model, period)
    return sum(log_loss(period.labels[label], scores[label]) for label in scores)


def test_predict_returns_the_logs_own_index_in_its_order(simulated, data):
    model = randomise(small(DIN, data.spec))
    shuffled = simulated.log.rename(index="row {}".format).sample(frac=1, random_state=0)
    scores = zoo.predict(model, zoo.prepare(shuffled, simulated.schema, spec=data.spec).test)
    assert list(scores.index) == [name for name in shuffled.index if name in scores.index]
    expected = zoo.predict(model, data.test).rename(index="row {}".format)
    pd.testing.assert_frame_equal(scores, expected.loc[scores.index], atol=1e-6)


def test_evaluate_reports_the_exact_auc_and_the_loss_of_real_candidates(ragged):
    model = randomise(small(BST, ragged.spec), scale=0.1)  # scikit-learn clips extreme scores
    model.compile(metrics=["accuracy", keras.metrics.Precision()])
    scores, labels = zoo.predict(model, ragged.test), ragged.test.labels
    expected = {"loss": total_log_loss(model, ragged.test)}
    for name in ("click", "like"):
        expected[f"{name}_binary_accuracy"] = ((scores[name] > 0.5) == labels[name]).mean()
        expected[f"{name}_precision"] = np.nan_to_num(labels[name][scores[name] > 0.5].mean())
        expected[f"{name}_auc"] = roc_auc_score(labels[name], scores[name])
    logs = model.evaluate(ragged.test, verbose=0, return_dict=True)
    assert logs == pytest.approx(expected, abs=1e-5)
    assert model.evaluate(ragged.test, verbose=0) == pytest.approx(list(logs.values()))


@pytest.mark.parametrize(
    "loss",
    [
        "binary_crossentropy",
        keras.losses.BinaryCrossentropy(),
        keras.losses.BinaryCrossentropy(from_logits=True),
        tf.nn.sigmoid_cross_entropy_with_logits,
        lambda labels, logits: tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels, logits), axis=1),
        lambda labels, logits: tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels, logits)),
    ],
)
def test_any_spelling_of_the_loss_leaves_padding_out(ragged, loss):
    model = randomise(small(Pooling, ragged.spec), scale=0.1)
    model.compile(loss=loss)
    assert model.evaluate(ragged.test, verbose=0)[0] == pytest.approx(total_log_loss(model, ragged.test), abs=1e-5)


def test_a_listwise_loss_sees_no_padded_candidate(ragged):
    model = randomise(small(DIN, ragged.spec))
    model.compile(loss=keras.losses.CategoricalCrossentropy(from_logits=True))
    inputs, labels, weights = ragged.test[0]

    def pad(values):
        return np.pad(values, [(0, 0), (0, 4)])

    wider = {**inputs, "candidates": tf.nest.map_structure(pad, inputs["candidates"])}
    padded = model.test_on_batch(wider, tf.nest.map_structure(pad, labels), pad(weights))
    assert padded == pytest.approx(model.test_on_batch(inputs, labels, weights))


@pytest.mark.parametrize("jit_compile", [True, False])
def test_a_step_updates_the_batchs_rows_alone_with_their_summed_gradients(ragged, jit_compile):
    model = randomise(DIN(ragged.spec, dim=8, hidden=(8,), dropout=0, id_dropout=0))
    table_optimizer = RowwiseAdagrad(learning_rate=0.1, row_decay=0.5, epsilon=0.01)
    model.compile(keras.optimizers.SGD(0.2), table_optimizer=table_optimizer, jit_compile=jit_compile)
    inputs, labels, weights = ragged.train[0]
    with tf.GradientTape() as tape:
        logits = model(inputs, labels=labels)
        loss = sum(model.losses) + sum(
            tf.reduce_mean(weights * tf.nn.sigmoid_cross_entropy_with_logits(labels[n], logits[n])) for n in labels
        )

    expected = []
    for weight, gradient in zip(model.trainable_weights, tape.gradient(loss, model.trainable_weights), strict=True):
        old, dense = weight.numpy(), tf.convert_to_tensor(gradient).numpy()
        if isinstance(gradient, tf.IndexedSlices):
            summed = dense * weights.size
            step = summed / np.sqrt((summed**2).mean(axis=1, keepdims=True) + 0.01) + 0.5 * old
            expected.append(old - 0.1 * step * np.isin(np.arange(len(old)), gradient.indices)[:, None])
        else:
            expected.append(old - 0.2 * dense)
    model.train_on_batch(inputs, labels, weights)
    for weight, values in zip(model.trainable_weights, expected, strict=True):
        np.testing.assert_allclose(weight, values, atol=2e-5, err_msg=weight.path)


def test_xla_is_kept_for_a_period_that_repays_it_unless_the_user_has_chosen(tmp_path):
    data = zoo.prepare(plain_log(30_000), SCHEMA, history=100)
    free, told = (small(Pooling, data.spec, summaries=False) for _ in range(2))
    told.compile(jit_compile=False)
    free.fit(data.valid, epochs=2, verbose=0)
    free.fit(data.train, steps_per_epoch=1, verbose=0)
    assert not free.jit_compile
    free.save(tmp_path / "model.keras")
    free = keras.models.load_model(tmp_path / "model.keras")
    for model in (free, told):
        model.fit(data.train, verbose=0)
    assert (free.jit_compile, told.jit_compile) == (True, False)


class Hashing(Pooling):
    """A user's model with an operation that XLA lacks."""

    def __init__(self, spec, **options):
        super().__init__(spec, **options)
        self.hashing = keras.layers.Hashing(4)

    def interest(self, fields):
        return tf.cast(self.hashing(fields.histories[0].age[:, :1]), tf.float32)


def test_a_model_that_xla_cannot_run_scores_a_large_period():
    data = zoo.prepare(plain_log(30_000), SCHEMA, history=100)
    with pytest.warns(UserWarning, match="jit_compile"):
        scores = zoo.predict(small(Hashing, data.spec, summaries=False), data.train)
    assert scores["click"].between(0, 1).all()


def test_scores_and_figures_are_the_same_under_xla(ragged):
    model = randomise(small(BST, ragged.spec), scale=0.1)
    scores, figures = zoo.predict(model, ragged.train), model.evaluate(ragged.test, verbose=0)
    model.compile(jit_compile=True)
    pd.testing.assert_frame_equal(zoo.predict(model, ragged.train), scores, atol=1e-6)
    assert model.evaluate(ragged.test, verbose=0) == pytest.approx(figures, abs=1e-4)


def test_mixed_precision_learns_as_full_precision_does(data):
    losses = []
    for dtype in ("float32", "mixed_bfloat16", "mixed_float16"):
        keras.utils.set_random_seed(0)
        model = small(zoo.models.BSTDIN, data.spec, experts=2, id_dropout=0, dtype=dtype)
        losses.append(model.fit(data.train, epochs=3, verbose=0).history["loss"])
        assert losses[-1] == pytest.approx(losses[0], rel=0.01)
        assert {scores.dtype for scores in model(data.test[0][0]).values()} == {tf.float32}
    assert losses[0][-1] < 0.95 * losses[0][0]


def test_training_reaches_the_unknown_rows(data):
    model = small(Pooling, data.spec)
    model.compile(table_optimizer=keras.optimizers.SGD(0.01))
    before = model.tables.get_weights()
    model.fit(data.train, epochs=2, verbose=0)
    for old, new in zip(before, model.tables.get_weights(), strict=True):
        assert (old[1] != new[1]).any()


def test_frozen_tables_stay_as_they_are(data):
    model = small(Pooling, data.spec)
    model.tables.trainable = False
    model.compile()
    before = model.tables.get_weights()
    model.fit(data.train, verbose=0)
    np.testing.assert_equal(model.tables.get_weights(), before)


def test_a_seed_makes_a_run_repeatable_and_models_share_no_weights(data):
    def scores(seed):
        keras.utils.set_random_seed(seed)
        model = BST(data.spec, dim=8, hidden=(8,), dropout=0.2)
        model.fit(data.train, epochs=2, verbose=0)
        return zoo.predict(model, data.test)

    first = scores(1)
    pd.testing.assert_frame_equal(scores(1), first, check_exact=True)
    assert not scores(2).equals(first)


def test_callbacks_see_the_weights_that_were_validated(data, tmp_path, capsys):
    model = small(Pooling, data.spec)
    callbacks = [
        keras.callbacks.EarlyStopping("val_click_auc", patience=1, restore_best_weights=True),
        keras.callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras"),
        keras.callbacks.LearningRateScheduler(lambda epoch: 0.01 / (1 + epoch)),
        keras.callbacks.CSVLogger(tmp_path / "curve.csv"),
        keras.callbacks.TerminateOnNaN(),
    ]
    history = model.fit(data.train, validation_data=data.valid, epochs=30, callbacks=callbacks).history
    assert len(history["loss"]) == len(pd.read_csv(tmp_path / "curve.csv")) < 30
    assert history["learning_rate"][:2] == pytest.approx([0.01, 0.005])
    assert "val_click_auc" in capsys.readouterr().out
    assert model.evaluate(data.valid, return_dict=True)["click_auc"] == max(history["val_click_auc"])
    checkpoint = keras.models.load_model(tmp_path / "2.keras")
    assert checkpoint.evaluate(data.valid)[0] == pytest.approx(history["val_loss"][1])


def test_fit_takes_kerass_arguments(data):
    model = small(Pooling, data.spec)
    options = {"epochs": 4, "initial_epoch": 1, "steps_per_epoch": 20, "validation_freq": 2, "shuffle": False}
    history = model.fit(data.train, validation_data=data.valid, verbose=0, **options)
    assert (history.epoch, len(history.history["val_loss"]), int(model.optimizer.iterations)) == ([1, 2, 3], 2, 60)


def test_a_reloaded_model_trains_on_as_the_original_does(data, tmp_path):
    model = small(Pooling, data.spec, dropout=0, id_dropout=0)
    model.compile("rmsprop", loss_weights={"like": 3}, table_optimizer=RowwiseAdagrad(0.2))
    model.fit(data.train, verbose=0)
    model.save(tmp_path / "model.keras")
    reloaded = keras.models.load_model(tmp_path / "model.keras")
    for each in (model, reloaded):
        each.fit(data.train, shuffle=False, verbose=0)
    pd.testing.assert_frame_equal(zoo.predict(reloaded, data.test), zoo.predict(model, data.test), atol=1e-6)


def test_a_fresh_process_loads_a_model_with_its_vocabularies(simulated, data, tmp_path):
    model = randomise(small(zoo.models.CCFormer, data.spec, channel_width=4))
    model.save(tmp_path / "model.keras")
    simulated.log.to_parquet(tmp_path / "log.parquet")
    program = """if True:
        import keras, zoo.models
        model = keras.models.load_model("model.keras")
        data = zoo.prepare(zoo.read_log("log.parquet"), model.spec.schema, spec=model.spec)
        zoo.predict(model, data.test).to_parquet("scores.parquet")
    """
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", program], cwd=tmp_path, check=True)
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "scores.parquet"), zoo.predict(model, data.test), atol=1e-6
    )


def test_a_later_format_is_refused(data, tmp_path):
    small(DIN, data.spec).save(tmp_path / "model.keras")
    with zipfile.ZipFile(tmp_path / "model.keras") as old, zipfile.ZipFile(tmp_path / "later.keras", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(rb"\"format\": 1", rb"\"format\": 99"))
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        keras.models.load_model(tmp_path / "later.keras")


def test_summary_works_before_training(data, capsys):
    model = BST(data.spec)
    model.summary()
    assert f"Trainable params: {model.count_params():,}" in capsys.readouterr().out


def test_history_uses_only_the_latest_events(simulated, data):
    limited = randomise(small(BST, data.spec, history=3))
    short = zoo.prepare(*simulated, history=3)
    whole = small(BST, short.spec)
    whole.set_weights(limited.get_weights())
    pd.testing.assert_frame_equal(zoo.predict(limited, data.test), zoo.predict(whole, short.test), atol=1e-6)


@pytest.mark.parametrize("method", ["fit", "evaluate", "predict"])
def test_data_of_another_spec_is_refused(simulated, data, method):
    call = getattr(small(DIN, data.spec), method)
    other = zoo.prepare(simulated.log.assign(item_id=lambda log: log["item_id"] + 1), simulated.schema, history=8)
    with pytest.raises(ValueError, match=r"vocabulary.* for column 'item_id'.*spec=model.spec"):
        call(other.test)
    with pytest.raises(ValueError, match=r"data.train from zoo.prepare, not DataFrame"):
        call(simulated.log)
    with pytest.raises(ValueError, match="takes no `batch_size`"):
        call(data.test, batch_size=64)


@pytest.mark.parametrize("arguments", [{"dim": 0}, {"hidden": 64}, {"dropout": 1.5}, {"heads": 5}, {"history": -1}])
def test_errors_name_the_argument_and_its_value(data, arguments):
    ((name, value),) = arguments.items()
    with pytest.raises(ValueError, match=f"{name}={value}"):
        BST(data.spec, **arguments)


def test_a_listwise_loss_gets_whole_requests():
    sizes = np.arange(200) % 28 + 2
    log = plain_log(sizes.sum()).assign(user=0, time=START + np.arange(200).repeat(sizes))
    data, widths = zoo.prepare(log, SCHEMA, history=1), []

    def listwise(labels, logits):
        widths.append(logits.shape[1])
        return keras.losses.categorical_crossentropy(labels, logits, from_logits=True)

    model = small(DIN, data.spec)
    model.compile(loss=listwise)
    model.fit(data.train, verbose=0)
    assert max(widths) == 29 > data.train[0][2].shape[1]


def test_dice_ignores_padded_candidates(ragged):
    inputs = ragged.train[0][0]
    model = randomise(small(DIN, ragged.spec, activation="dice", id_dropout=0))
    wider = {
        **inputs,
        "candidates": {name: np.pad(ids, [(0, 0), (0, 4)]) for name, ids in inputs["candidates"].items()},
    }
    np.testing.assert_allclose(
        model(wider, training=True)["like"][:, :-4], model(inputs, training=True)["like"], atol=1e-4
    )


def test_an_interrupted_fit_leaves_nothing_behind(data):
    def interrupt(batch, logs):
        if batch == 8:
            raise KeyboardInterrupt

    model = small(DIN, data.spec)
    before = model.head.get_weights()
    with pytest.raises(KeyboardInterrupt):
        model.fit(data.train, callbacks=[keras.callbacks.LambdaCallback(on_train_batch_begin=interrupt)], verbose=0)
    model.head.set_weights(before)
    model.optimizer.learning_rate = 0.0
    model.fit(data.train, steps_per_epoch=2, verbose=0)
    for weight, expected in zip(model.head.get_weights(), before, strict=True):
        np.testing.assert_allclose(weight, expected, atol=1e-7)


class Fixed(zoo.models.DIN):
    """A user's model that sets arguments of its base."""

    def __init__(self, spec):
        super().__init__(spec, dim=8, history=2)


@pytest.mark.parametrize("make", [Fixed, lambda spec: BST(spec, dim=8, dtype="mixed_bfloat16")])
def test_a_model_reloads_uncompiled_whatever_it_was_made_and_compiled_with(data, make, tmp_path):
    model = randomise(make(data.spec))
    model.compile("sgd", table_optimizer="adagrad")
    model.save(tmp_path / "model.keras")
    reloaded = keras.models.load_model(tmp_path / "model.keras", compile=False)
    assert reloaded.head.compute_dtype == model.compute_dtype
    pd.testing.assert_frame_equal(zoo.predict(reloaded, data.test), zoo.predict(model, data.test))
    with pytest.warns(UserWarning, match="Skipping variable loading for optimizer"):
        make(data.spec).load_weights(tmp_path / "model.keras")
