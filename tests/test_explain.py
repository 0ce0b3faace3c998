"""Explanations, against scoring the request again without the cause."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from helpers import RANDOM_SPLIT, RICH_SCHEMA, START, randomise, small
from matplotlib.figure import Figure
from serving_helpers import LOG, REQUEST

import zoo
from zoo import models


@pytest.fixture(scope="module")
def explanation(served_model):
    return zoo.explain(served_model, **REQUEST)


def effects(explanation, **where):
    table = explanation.table
    chosen = table[(table[list(where)] == pd.Series(where)).all(axis=1)]
    return chosen.pivot(index="candidate", columns="label", values="effect").reindex_like(explanation.scores).fillna(0)


def test_an_events_effect_is_what_removing_it_does(served_model, explanation):
    history, scores = REQUEST["history"], zoo.score(served_model, **REQUEST)
    pd.testing.assert_frame_equal(explanation.scores, scores, atol=1e-5)
    assert 5 <= explanation.table["event"].nunique() <= 8 < len(history)  # the others are too old or too new
    for event in history.index:
        without = zoo.score(served_model, **REQUEST | {"history": history.drop(event)})
        np.testing.assert_allclose(effects(explanation, event=event), scores - without, atol=1e-5)


def test_a_categorys_effect_is_what_an_unknown_value_does(served_model, explanation):
    changes = {
        "tab": {"user": REQUEST["user"] | {"tab": 99}},
        "brand": {"candidates": REQUEST["candidates"].assign(brand="never seen")},
    }
    for name, change in changes.items():
        expected = explanation.scores - zoo.score(served_model, **REQUEST | change)
        assert expected.abs().max(axis=None) > 1e-3
        np.testing.assert_allclose(effects(explanation, name=name), expected, atol=1e-5)


def test_a_numbers_effect_is_against_its_median():
    log = LOG.assign(price=np.arange(len(LOG)))
    schema = dataclasses.replace(RICH_SCHEMA, candidate_features=[zoo.Numeric("price")])
    data = zoo.prepare(log, schema, history=2, split=RANDOM_SPLIT)
    median = np.quantile(log["price"][data.train.rows], 0.5, method="nearest")
    candidates = REQUEST["candidates"].assign(price=[median, 0, 1000])
    explanation = zoo.explain(randomise(small(models.Pooling, data.spec)), **REQUEST | {"candidates": candidates})
    np.testing.assert_array_equal(effects(explanation, name="price")["click"].abs() > 1e-6, [False, True, True])
    assert explanation.attention is None


@pytest.mark.parametrize(
    ("model_class", "arguments", "least", "most"),
    [
        (models.DIN, {}, 1, 1),
        (models.BST, {}, 0.01, 1),  # a candidate also attends to itself
        (models.BST, {"blocks": 2, "history": 3}, 0.01, 1),
        (models.CCFormer, {}, 1, 1),
        (models.HSTU, {}, -np.inf, np.inf),
    ],
)
def test_attention_follows_its_candidate_and_its_event(served_model, model_class, arguments, least, most):
    model = randomise(small(model_class, served_model.spec, **arguments))
    mirrored = REQUEST | {name: REQUEST[name][::-1] for name in ("candidates", "history")}
    weights, other = (
        zoo.explain(model, **request)
        .attention.groupby(["history", "candidate"])["weight"]
        .agg(["sum", "first", "size"])
        for request in (REQUEST, mirrored)
    )
    pd.testing.assert_frame_equal(weights, other, atol=1e-5)
    assert weights["sum"].between(least - 1e-5, most + 1e-5).all()
    assert set(weights["size"]["all"]) == {arguments.get("history", 5)}
    assert weights["first"]["all"].nunique() == 3


def test_a_request_without_history_has_only_features_to_explain(served_model):
    explanation = zoo.explain(served_model, **REQUEST | {"history": None})
    assert set(explanation.table["name"]) == {"user", "tab", "item", "brand"}
    assert explanation.attention.empty


def test_the_plot_shows_the_largest_effects_as_plain_text(served_model):
    history = [{"item": 3, "brand": "$x^$", "time": START + 5700, "click": 1, "like": 0}]
    explanation = zoo.explain(served_model, **REQUEST | {"history": history})
    axes = explanation.plot("y", "like", ax=Figure().subplots())
    axes.figure.draw_without_rendering()
    expected = explanation.table.query("candidate == 'y' and label == 'like'")
    assert [bar.get_width() for bar in axes.patches][::-1] == pytest.approx(list(expected["effect"]))
    assert expected["effect"].abs().is_monotonic_decreasing
    assert "item 3, brand $x^$, click, 5 min before" in [text.get_text() for text in axes.get_yticklabels()]
    with pytest.raises(ValueError, match="candidate='w'"):
        explanation.plot("w")


def test_too_many_candidates_are_refused(served_model):
    with pytest.raises(ValueError, match="at most 1,000"):
        zoo.explain(served_model, **REQUEST | {"candidates": pd.DataFrame({"item": range(1001), "brand": "a"})})
