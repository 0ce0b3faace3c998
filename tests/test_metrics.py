import numpy as np
import pytest
from helpers import seeds
from hypothesis import given
from sklearn.metrics import roc_auc_score

from zoo.metrics import measure


@given(seeds)
def test_measures_match_their_definitions_despite_ties(seed):
    rng = np.random.default_rng(seed)
    labels, users, scores = rng.integers(2, size=90), rng.integers(20, size=90), rng.integers(1, 10, 90) / 10
    mixed = [users == user for user in set(users) if len(set(labels[users == user])) == 2]
    assert measure(labels, scores, users) == pytest.approx(
        {
            "auc": roc_auc_score(labels, scores),
            "gauc": np.average([roc_auc_score(labels[u], scores[u]) for u in mixed], weights=[u.sum() for u in mixed]),
            "log_loss": -np.log(np.where(labels, scores, 1 - scores)).mean(),
        }
    )


def test_auc_tells_close_scores_apart():
    assert measure(np.array([0, 1]), np.array([1e-6, 2e-6], np.float32), np.zeros(2))["auc"] == 1


def test_a_label_that_never_occurs_has_no_auc():
    figures = measure(np.zeros(3, np.int8), np.full(3, 0.5), np.arange(3))
    assert figures == pytest.approx({"auc": np.nan, "gauc": np.nan, "log_loss": np.log(2)}, nan_ok=True)
