"""Exact measures of ranking quality."""

from __future__ import annotations

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss


def measure(labels: np.ndarray, scores: np.ndarray, users: np.ndarray) -> dict[str, float]:
    """AUC, GAUC and log loss of probabilities. An AUC is NaN where the labels are all equal."""
    return {
        "auc": auc(labels, scores),
        "gauc": gauc(labels, scores, users),
        "log_loss": float(log_loss(labels, scores, labels=[0, 1])),
    }


def auc(labels: np.ndarray, scores: np.ndarray) -> float:
    """The chance that a positive outscores a negative, with ties counting half."""
    return gauc(labels, scores, np.zeros(len(labels), np.int8))


def gauc(labels: np.ndarray, scores: np.ndarray, users: np.ndarray) -> float:
    """Each user's AUC, weighted by their impressions, over the users who have both labels."""
    group = pd.factorize(users)[0]
    ranks = pd.Series(scores).groupby(group).rank().to_numpy()
    shown, positives = np.bincount(group), np.bincount(group, labels)
    pairs = positives * (shown - positives)
    won = np.bincount(group, ranks * labels) - positives * (positives + 1) / 2
    both = pairs > 0
    return float(np.average(won[both] / pairs[both], weights=shown[both])) if both.any() else float("nan")
