"""The intervals, on simulated test periods whose true differences are known."""

import numpy as np
import pytest
from scipy.special import expit

from zoo.comparison.intervals import UserBootstrap
from zoo.metrics import Outcomes

TRIALS = 200


def simulate(rng, users, blurs):
    """Users, outcomes and a model's scores for each blur. A model errs alike on all of a user's rows."""
    user = np.arange(users).repeat(np.ceil(rng.lognormal(2.5, 0.8, users)).astype(int))
    logits = rng.normal(0, 1, users)[user] + rng.normal(0, 1, len(user))
    outcomes = Outcomes(rng.random(len(user)) < expit(logits))
    return user, outcomes, [expit(logits + blur * rng.normal(0, 1, users)[user]) for blur in blurs]


def sides(metric, outcomes, scores):
    return outcomes.auc(scores) if metric == "auc" else [outcomes.log_loss(scores)]


def covered(intervals, truth):
    return np.mean([interval.low <= truth <= interval.high for interval in intervals])


@pytest.mark.parametrize("metric", ["auc", "log_loss"])
def test_intervals_cover_the_true_difference_though_a_users_rows_are_alike(metric):
    rng, blurs = np.random.default_rng(0), (0.5, 0.9)
    _, everyone, scores = simulate(rng, 60_000, blurs)
    truth = np.subtract(*(float(sides(metric, everyone, each)[0]) for each in scores))

    by_user, by_row = [], []
    for _ in range(TRIALS):
        user, outcomes, scores = simulate(rng, 150, blurs)
        for intervals, units in ((by_user, user), (by_row, np.arange(len(user)) % 150)):
            bootstrap = UserBootstrap(units)
            intervals.append(
                bootstrap.interval(*([bootstrap.estimate(*sides(metric, outcomes, each))] for each in scores))
            )
    assert 0.91 <= covered(by_user, truth) <= 0.99
    assert covered(by_row, truth) < 0.88


def test_a_model_against_itself_is_seldom_called_a_winner_however_lucky_its_seeds():
    rng = np.random.default_rng(1)
    three_seeds, one_seed = [], []
    for _ in range(TRIALS):
        user, outcomes, scores = simulate(rng, 300, rng.uniform(0.2, 1.2, 6))
        bootstrap = UserBootstrap(user)
        runs = [bootstrap.estimate(outcomes.log_loss(each)) for each in scores]
        three_seeds.append(bootstrap.interval(runs[:3], runs[3:]))
        one_seed.append(bootstrap.interval(runs[:1], runs[3:4]))
    assert covered(three_seeds, 0) >= 0.92
    assert covered(one_seed, 0) < 0.7  # which is why one seed gives no firm verdict


def test_many_users_are_resampled_in_blocks_with_the_same_spread():
    user, outcomes, (first, second) = simulate(np.random.default_rng(2), 30_000, (0.5, 0.9))
    bootstrap = UserBootstrap(user)
    losses = outcomes.log_loss(first), outcomes.log_loss(second)
    interval = bootstrap.interval(*([bootstrap.estimate(each)] for each in losses))
    gaps = losses[0].values - losses[1].values
    clustered_error = np.linalg.norm(np.bincount(user, gaps - gaps.mean())) / len(user)
    assert interval.difference == pytest.approx(gaps.mean())
    assert interval.high - interval.difference == pytest.approx(1.96 * clustered_error, rel=0.08)


def test_one_user_gives_no_interval():
    bootstrap, outcomes = UserBootstrap(np.zeros(4, int)), Outcomes(np.array([0, 1, 0, 1]))
    interval = bootstrap.interval(*([bootstrap.estimate(outcomes.log_loss(np.full(4, p)))] for p in (0.5, 0.9)))
    assert interval.difference == pytest.approx(np.log(2) + np.log(0.09) / 2)
    assert np.isnan([interval.low, interval.high]).all()
