import numpy as np
import pytest
from helpers import seeds
from hypothesis import given
from sklearn.metrics import log_loss, ndcg_score, roc_auc_score

from zoo.metrics import Outcomes, auc


def tied_rows(seed):
    """Labels, scores with many ties, groups and weights."""
    rng = np.random.default_rng(seed)
    return rng.integers(2, size=90), rng.integers(1, 10, 90) / 10, rng.integers(20, size=90), rng.uniform(0.5, 2, 90)


def mixed(labels, groups):
    return [groups == group for group in set(groups) if len(set(labels[groups == group])) > 1]


@given(seeds)
def test_measures_match_their_definitions_despite_ties(seed):
    labels, scores, users, weights = tied_rows(seed)
    outcomes, each = Outcomes(labels, weights), mixed(labels, users)
    own = [roc_auc_score(labels[rows], scores[rows], sample_weight=weights[rows]) for rows in each]
    for side in outcomes.auc(scores):
        assert float(side) == pytest.approx(roc_auc_score(labels, scores, sample_weight=weights))
    assert float(outcomes.gauc(scores, users)) == pytest.approx(np.average(own, weights=[weights @ u for u in each]))
    assert float(outcomes.log_loss(scores)) == pytest.approx(log_loss(labels, scores, sample_weight=weights))
    assert outcomes.calibration(scores) == pytest.approx((weights @ scores) / (weights @ labels))


@given(seeds)
def test_ndcg_is_the_mean_over_requests_whose_labels_differ(seed):
    labels, scores, requests, _ = tied_rows(seed)
    gains = labels * (1 + np.arange(90) % 3)
    expected = np.mean([ndcg_score([gains[rows]], [scores[rows]]) for rows in mixed(gains, requests)])
    assert float(Outcomes(gains).ndcg(scores, requests)) == pytest.approx(expected)


@given(seeds)
def test_a_row_without_a_label_counts_for_nothing(seed):
    labels, scores, groups, _ = tied_rows(seed)
    known = np.arange(90) % 4 > 0

    def figures(outcomes, scores, groups):
        means = outcomes.auc(scores)[0], outcomes.gauc(scores, groups), outcomes.ndcg(scores, groups)
        return [*map(float, means), float(outcomes.log_loss(scores)), outcomes.calibration(scores)]

    with_gaps = figures(Outcomes(np.where(known, labels, np.nan)), scores, groups)
    assert with_gaps == pytest.approx(figures(Outcomes(labels[known]), scores[known], groups[known]))


def test_auc_tells_close_scores_apart():
    assert auc(np.array([0, 1]), np.array([1e-6, 2e-6], np.float32)) == 1


def test_a_label_that_never_occurs_has_a_loss_and_no_ranking():
    outcomes, scores, groups = Outcomes(np.zeros(3, np.int8)), np.full(3, 0.5), np.array([0, 0, 1])
    assert float(outcomes.log_loss(scores)) == pytest.approx(np.log(2))
    means = outcomes.auc(scores)[0], outcomes.gauc(scores, groups), outcomes.ndcg(scores, groups)
    assert np.isnan([*map(float, means), outcomes.calibration(scores)]).all()
