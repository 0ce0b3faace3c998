import numpy as np
import pandas as pd
import pytest

import zoo


def test_a_seed_decides_the_log():
    first, again, other = (zoo.datasets.simulate(users=20, seed=seed).log for seed in (1, 1, 2))
    pd.testing.assert_frame_equal(first, again)
    assert not first.equals(other)


@pytest.mark.parametrize("label", ["click", "like"])
def test_the_stated_probabilities_are_the_true_ones(label):
    log = zoo.datasets.simulate().log
    deciles = log.groupby(pd.qcut(log[f"{label}_probability"], 10))
    np.testing.assert_allclose(deciles[label].mean(), deciles[f"{label}_probability"].mean(), atol=0.012)


def test_a_click_raises_its_category_and_the_next_until_time_passes():
    log = zoo.datasets.simulate(users=4000, candidates=1).log
    log["category"] = log["category"].str[1:].astype(int)
    previous = log.groupby("user_id")[["category", "click", "timestamp"]].shift()
    step, gap = (log["category"] - previous["category"]) % 12, log["timestamp"] - previous["timestamp"]
    soon, later = (
        log["click"][(previous["click"] == 1) & when].groupby(step).mean() for when in (gap < 600, gap > 8 * 3600)
    )
    assert soon[0] > later[0] + 0.15
    assert soon[1] > later[1] + 0.3
    assert soon[11] < later[11] + 0.15


def long_memory(**options):
    """Each user's past, and their request with how often its category was viewed and followed a search."""
    log = zoo.datasets.simulate_long_memory(users=1500, events=200, quiet=100, **options).log
    past, request = log[log["click"].isna()], log.dropna(subset="click").set_index(["user_id", "category"])
    past = past.assign(after_search=past.groupby("user_id")["category"].shift() == 8)
    old = past.groupby("user_id").head(100).groupby(["user_id", "category"])
    recent = past.groupby("user_id").tail(100).groupby(["user_id", "category"])
    return request.assign(views=old.size(), searched=old["after_search"].sum(), recent=recent.size()).fillna(0)


def test_only_the_order_of_old_events_tells_the_wish():
    request = long_memory()
    wanted = request["click_probability"] > 0.5
    assert (request["searched"] > 0).equals(wanted)
    assert request["views"].nunique() == 1
    assert abs(request["recent"].corr(wanted)) < 0.03
    np.testing.assert_allclose(*request.groupby(wanted)[["click", "click_probability"]].mean().T.to_numpy(), atol=0.02)


def test_without_order_the_counts_of_old_events_tell_it():
    request = long_memory(ordered=False)
    assert request["views"].corr(request["click_probability"]) > 0.9
    assert abs(request["recent"].corr(request["click_probability"])) < 0.03
