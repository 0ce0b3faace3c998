"""Exact measures of quality. A row whose label is NaN is left out."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.stats import kendalltau
from sklearn.metrics import log_loss

NAN = float("nan")


def measure(
    labels: np.ndarray, scores: np.ndarray, users: np.ndarray, weights: np.ndarray | None = None
) -> dict[str, float]:
    """AUC, GAUC and log loss of probabilities. An AUC is NaN where the labels are all equal."""
    labels, scores, weights, users = _counted(labels, scores, weights, users)
    return {
        "auc": auc(labels, scores, weights),
        "gauc": _mean_auc(labels, scores, weights, pd.factorize(users)[0]),
        "log_loss": float(log_loss(labels, scores, sample_weight=weights, labels=[0, 1])) if len(labels) else NAN,
    }


def measure_quantity(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> dict[str, float]:
    """The errors in the label's own unit, and `pair_accuracy`: AUC's counterpart, which counts all rows alike."""
    labels, scores, weights = _counted(labels, scores, weights)
    if not len(labels):
        return dict.fromkeys(("rmse", "mae", "pair_accuracy"), NAN)
    errors = np.abs(labels.astype(np.float64) - scores)
    return {
        "rmse": float(np.sqrt(np.average(errors**2, weights=weights))),
        "mae": float(np.average(errors, weights=weights)),
        "pair_accuracy": _pair_accuracy(labels, scores),
    }


def auc(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The chance that a positive outscores a negative, with ties counting half."""
    labels, scores, weights = _counted(labels, scores, weights)
    return _mean_auc(labels, scores, weights, np.zeros(len(labels), np.intp))


def _counted(
    labels: np.ndarray, scores: np.ndarray, weights: np.ndarray | None, *others: np.ndarray
) -> list[np.ndarray]:
    weights = np.ones(len(labels)) if weights is None else np.asarray(weights, np.float64)
    counted = ~np.isnan(np.asarray(labels, np.float64)) & (weights > 0)
    return [np.asarray(values)[counted] for values in (labels, scores, weights, *others)]


def _mean_auc(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray, group: np.ndarray) -> float:
    """Each group's AUC, weighted by its rows, over the groups that have both labels."""
    if not len(labels) or np.isnan(scores).any():
        return NAN
    order = np.lexsort((scores, group))
    group, scores = group[order], scores[order]
    levels = np.flatnonzero(np.r_[True, (np.diff(group) != 0) | (scores[1:] != scores[:-1])])
    positive, negative = (np.add.reduceat((weights * side)[order], levels) for side in (labels, 1 - labels))
    group = group[levels]
    below = pd.Series(negative).groupby(group).cumsum().to_numpy() - negative / 2
    won, positives, negatives = (np.bincount(group, values) for values in (positive * below, positive, negative))
    both = positives * negatives > 0
    if not both.any():
        return NAN
    return float(np.average(won[both] / (positives * negatives)[both], weights=(positives + negatives)[both]))


def _pair_accuracy(labels: np.ndarray, scores: np.ndarray) -> float:
    """The share of pairs with different labels that the scores put in order, with ties counting half."""

    def untied_pairs(values: np.ndarray) -> float:
        counts = np.unique(values, return_counts=True)[1].astype(np.float64)
        return float(len(values) ** 2 - counts @ counts) / 2

    by_label, by_score = untied_pairs(labels), untied_pairs(scores)
    if not by_label or not by_score:
        return 0.5 if by_label else NAN
    return float(1 + kendalltau(labels, scores, method="asymptotic").statistic * np.sqrt(by_score / by_label)) / 2
