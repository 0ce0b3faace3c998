"""The intervals, on simulated test periods whose true differences are known."""

import numpy as np
import pytest
from scipy.special import expit

from zoo.comparison.intervals import UserBootstrap
from zoo.metrics import Outcomes


def simulate(rng, users, blurs):
    """Users, outcomes and a model's scores for each blur. A model errs alike on all of a user's rows."""
    user = np.arange(users).repeat(np.ceil(rng.lognormal(2.5, 0.8, users)).astype(int))
    logits = rng.normal(0, 1, users)[user] + rng.normal(0, 1, len(user))
    outcomes = Outcomes(rng.random(len(user)) < expit(logits))
    return user, outcomes, [expit(logits + blur * rng.normal(0, 1, users)[user]) for blur in blurs]


def covered(intervals, truth):
    return np.mean([interval.low <= truth <= interval.high for interval in intervals])


def measures(outcomes, scores):
    return outcomes.auc(scores), [outcomes.log_loss(scores)]


def coverages(trials, units_of):
    """How often the intervals of AUC and of log loss hold the difference among all users."""
    rng, blurs = np.random.default_rng(0), (0.5, 0.9)
    _, everyone, scores = simulate(rng, 40_000, blurs)
    truths = np.subtract(*([float(sides[0]) for sides in measures(everyone, each)] for each in scores))
    intervals = []
    for _ in range(trials):
        user, outcomes, scores = simulate(rng, 150, blurs)
        bootstrap = UserBootstrap(units_of(user))
        first, second = ([bootstrap.estimate(*sides) for sides in measures(outcomes, each)] for each in scores)
        intervals.append([bootstrap.interval([one], [other]) for one, other in zip(first, second, strict=True)])
    return [covered(each, truth) for each, truth in zip(zip(*intervals, strict=True), truths, strict=True)]


def test_intervals_cover_the_true_difference_though_a_users_rows_are_alike():
    assert coverages(800, lambda user: user) == pytest.approx([0.95, 0.95], abs=0.025)
    assert max(coverages(100, lambda user: np.arange(len(user)) % 150)) < 0.85  # had users been ignored


def test_a_model_against_itself_is_seldom_called_a_winner_however_lucky_its_seeds():
    rng = np.random.default_rng(1)
    three_seeds, one_seed = [], []
    for _ in range(200):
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


@pytest.mark.parametrize("positives", [1, 3, 6, 15])
def test_a_rare_label_gives_few_false_verdicts(positives):
    rng, user = np.random.default_rng(3), np.arange(100).repeat(10)
    bootstrap, false = UserBootstrap(user), []
    for _ in range(200):
        outcomes = Outcomes(rng.permutation(1000) < positives)
        runs = [(outcomes.auc(scores), [outcomes.gauc(scores, user)]) for scores in rng.random((2, 1000))]
        intervals = [
            bootstrap.interval(*([bootstrap.estimate(*sides)] for sides in pair)) for pair in zip(*runs, strict=True)
        ]
        false.append([each.low > 0 or each.high < 0 for each in intervals])
    assert np.mean(false, axis=0).max() <= 0.09


def test_too_few_users_give_no_interval():
    bootstrap, outcomes = UserBootstrap(np.arange(4)), Outcomes(np.array([0, 1, 0, 1]))
    interval = bootstrap.interval(*([bootstrap.estimate(outcomes.log_loss(np.full(4, p)))] for p in (0.5, 0.9)))
    assert interval.difference == pytest.approx(np.log(2) + np.log(0.09) / 2)
    assert np.isnan([interval.low, interval.high]).all()
