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
