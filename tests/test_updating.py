"""A model trained on from yesterday's."""

import dataclasses
import json
import zipfile

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import COLUMNS, START, small
from hypothesis import given
from hypothesis import strategies as st

import zoo
from zoo.features import Vocabulary, Wire
from zoo.models import Pooling, WideDeep

DAY = 86_400
SCHEMA = zoo.Schema(
    **COLUMNS,
    item_features=[zoo.Tags("tags")],
    context_features=["tab", zoo.Cross("tab", "item"), zoo.Cross("user", "item", buckets=9)],
)


def day(number, items, users=range(6), tabs=2, rows=300):
    """Even items are clicked."""
    rng = np.random.default_rng(number)
    item = rng.choice(items, rows)
    columns = {
        "user": [f"u{each}" for each in rng.choice(users, rows)],
        "item": item,
        "tab": rng.integers(tabs, size=rows),
    }
    times = START + DAY * number + np.arange(rows) * 60
    return pd.DataFrame(
        columns | {"tags": [f"all|t{each // 4}" for each in item], "time": times, "click": 1 - item % 2}
    )


DAYS = [day(0, range(12)), day(1, range(4, 20), users=range(3, 9), tabs=3), day(2, range(16, 28))]
LOG = pd.concat(DAYS, ignore_index=True)
TWO_DAYS = LOG[:600]


def scores(model, log):
    return zoo.predict(model, zoo.prepare(log, SCHEMA, spec=model.spec, split=(0, 0, 1)).test)


def items_of(model):
    return model.spec.encodings["items"]["item"]


@pytest.fixture(scope="module")
def model():
    keras.utils.set_random_seed(0)
    spec = zoo.prepare(DAYS[0], SCHEMA, history=4).spec
    model = small(WideDeep, spec, buckets=512)
    model.fit(zoo.prepare(DAYS[0], SCHEMA, spec=spec, split=(1, 0, 0), batch_size=32).train, epochs=2, verbose=0)
    return model


@pytest.fixture(scope="module")
def update(model):
    return zoo.update(model, TWO_DAYS, epochs=3, batch_size=32, verbose=False)


def test_before_any_step_known_ids_score_exactly_and_keep_their_optimiser_state(model):
    grown = zoo.update(model, TWO_DAYS, epochs=0).model
    assert set(items_of(grown).values) == set(range(20))
    pd.testing.assert_frame_equal(scores(grown, DAYS[0]), scores(model, DAYS[0]), check_exact=True)
    for name in ("optimizer", "table_optimizer"):
        for old, new in zip(getattr(model, name).variables, getattr(grown, name).variables, strict=True):
            old, new = np.ravel(old), np.ravel(new)
            np.testing.assert_array_equal(new, np.pad(old, (0, len(new) - len(old))))


def test_it_trains_on_the_new_rows_alone_and_holds_out_the_newest(model, update):
    assert list(update.newest.index) == list(range(570, 600))
    assert update.newest.history_lengths.min() == 4
    assert int(update.model.optimizer.iterations) - int(model.optimizer.iterations) == 3 * -(-270 // 32)
    record = update.model.training_record
    assert (record.first, record.last) == (1000 * START, 1000 * LOG["time"][569])
    assert model.training_record.last == 1000 * LOG["time"][299]


def test_a_log_in_shards_is_prepared_as_one_in_memory(model, tmp_path):
    LOG.to_csv(tmp_path / "log.csv", index=False)
    held, stored = (
        zoo.update(model, log, epochs=0, forget_after="1.5d", rows_in_memory=200) for log in (LOG, tmp_path / "log.csv")
    )
    assert stored.model.spec == held.model.spec
    pd.testing.assert_frame_equal(stored.figures, held.figures, atol=1e-5)


def test_it_is_judged_by_scores_that_each_model_really_gives(model, update):
    assert update.accepted
    for name, each in (("live", model), ("updated", update.model)):
        clicks, given = TWO_DAYS["click"][570:], scores(each, TWO_DAYS)["click"][570:]
        expected = -np.log(np.where(clicks, given, 1 - given)).mean()
        assert update.figures.loc[(name, "click"), "loss"] == pytest.approx(expected, rel=1e-4)


def test_an_update_does_not_depend_on_the_processs_seed(model, update):
    keras.utils.set_random_seed(7)
    assert zoo.update(model, TWO_DAYS, epochs=3, batch_size=32, verbose=False).model.digest() == update.model.digest()


def test_a_live_model_of_other_statistics_is_judged_on_the_same_scale():
    schema, models = zoo.Schema(**COLUMNS | {"labels": [zoo.Numeric("spent")]}), []
    for factor in (1, 100):
        data = zoo.prepare(DAYS[0].assign(spent=factor * (1 + DAYS[0]["item"])), schema, history=1)
        models.append(small(Pooling, data.spec))
        models[-1].compile(run_eagerly=True)
        models[-1].fit(data.train, verbose=0)
    # The second model's scores are a hundred times too high, which its own unit would hide.
    figures = zoo.update(models[0], TWO_DAYS.assign(spent=1 + TWO_DAYS["item"]), live=models[1], epochs=0).figures
    assert figures["loss"]["live", "spent"] > 50 * figures["loss"]["updated", "spent"]


def test_forgotten_ids_give_their_rows_to_new_ones(update, tmp_path):
    update.model.save(tmp_path / "model.keras")
    yesterday = keras.models.load_model(tmp_path / "model.keras")
    later = zoo.update(yesterday, LOG, epochs=0, forget_after="1.5d").model
    assert items_of(later).rows == items_of(yesterday).rows + 4  # 8 arrive and 4 leave
    assert not set(items_of(later).values) & set(range(4))
    pd.testing.assert_frame_equal(scores(later, DAYS[1][:270]), scores(yesterday, DAYS[1][:270]), atol=1e-6)

    reused = 2 + np.flatnonzero(items_of(later).values >= 20)
    table, totals = later.tables.embeddings[2].numpy(), later.table_optimizer.variables[4].numpy()
    assert len(totals) == len(table) == items_of(later).rows
    assert (table[reused] == table[1]).all()
    assert not totals[reused].any()


values = st.lists(st.integers(0, 9), unique=True).map(lambda each: np.array(each, np.int64))


@given(values, st.lists(st.tuples(values, st.none() | values), max_size=4), st.none() | st.just(10))
def test_a_value_keeps_its_row_for_as_long_as_it_is_seen(first, days, most):
    vocabulary, everything, peak = Vocabulary(Wire("int64"), first), np.arange(10), len(first)
    held = set(first)
    for arrivals, seen in days:
        later = vocabulary.updated(arrivals, seen, most)
        kept = held if seen is None else held & set(seen)
        held, peak = kept | set(arrivals), max(peak, len(kept | set(arrivals)))
        before, after = (each.encode(keras.ops.array(everything)).numpy() for each in (vocabulary, later))
        assert set(everything[after > 1]) == held
        assert len(set(after[after > 1])) == len(held) <= later.rows - 2 == peak
        assert (before == after)[list(kept)].all()
        assert set(vocabulary.rows_kept_in(later)) == {0, 1, *before[(before == after) & (after > 1)]}
        vocabulary = later


def test_a_vocabularys_limits_still_hold():
    schema = dataclasses.replace(SCHEMA, item=zoo.Category("item", max_size=14), context_features=[], item_features=[])
    data = zoo.prepare(DAYS[0], schema, history=1)
    model = small(Pooling, data.spec)
    model.compile(run_eagerly=True)
    model.fit(data.train, verbose=0)
    assert len(items_of(zoo.update(model, TWO_DAYS, epochs=0).model).values) == 14


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (DAYS[0], {}, r"trained up to 2023-11-15 03:12:20\+00:00.*needs later rows"),
        (TWO_DAYS, {"forget_after": "90d"}, "must go back that far"),
        (TWO_DAYS.assign(click=lambda log: log["click"].where(log.index < 500)), {}, "None of the newest rows"),
        (DAYS[1], {}, "Add the rows between"),
        (TWO_DAYS, {"epochs": -1}, "epochs=-1"),
    ],
)
def test_bad_input_is_named(model, log, options, message):
    with pytest.raises(ValueError, match=message):
        zoo.update(model, log, **options)


def test_a_live_model_that_has_seen_the_newest_rows_is_no_fair_rival(model, update):
    with pytest.raises(ValueError, match="some of the events that it would be judged on"):
        zoo.update(model, LOG[:400], live=update.model)


def test_the_command_publishes_an_update_only_if_it_is_no_worse(model, run, tmp_path):
    model.save("monday.keras")
    TWO_DAYS.to_csv("log.csv", index=False)
    TWO_DAYS.assign(click=TWO_DAYS["click"].mask(TWO_DAYS.index.isin(range(300, 570)), 1)).to_csv(
        "broken.csv", index=False
    )
    options = "--from monday.keras --out tuesday.keras --publish served --epochs 3 --batch-size 32"

    refused = run(f"train broken.csv {options}")
    assert refused.returncode == 1
    assert "is worse than the live one" in refused.stdout
    assert {file.name for file in tmp_path.iterdir()} == {"monday.keras", "log.csv", "broken.csv"}

    assert "Published served/1" in run(f"train log.csv {options} --user user").stdout
    assert "already" in run(f"train log.csv {options}").stdout
    manifest = json.loads((tmp_path / "served" / "1" / "assets.extra" / "manifest.json").read_text())
    assert manifest["weights_digest"] == keras.models.load_model("tuesday.keras").digest()
    assert zipfile.is_zipfile("tuesday.keras")

    assert "an export of another model" in run(f"train log.csv {options.replace('tuesday', 'other')}").stderr
    assert "its --publish is" in run(f"train log.csv {options.replace('served', 'elsewhere')}").stderr
    assert "needed until" in run("train log.csv --from monday.keras --out monday.keras --overwrite").stderr
    assert "Leave them out" in run(f"train log.csv {options} --history 9").stderr
