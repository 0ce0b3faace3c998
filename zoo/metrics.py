"""Exact measures of quality. A row whose label is NaN is left out."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import kendalltau

NAN = float("nan")
_SUREST = float(np.finfo(np.float32).eps)  # how near to 0 or 1 a probability can count as being


class Mean(NamedTuple):
    """A measure as a weighted mean over rows, in which form any subset of them can be summed or resampled."""

    values: np.ndarray
    weights: np.ndarray

    def __float__(self) -> float:
        total = self.weights.sum()
        return float(self.values @ self.weights / total) if total else NAN


class Outcomes:
    """What happened in each row, against which scores are measured.

    Args:
        labels: Zeros and ones, or quantities.
        weights: Left out, all rows count alike.
    """

    def __init__(self, labels: np.ndarray, weights: np.ndarray | None = None) -> None:
        labels = np.asarray(labels, np.float64)
        self.weights = np.where(
            np.isnan(labels), 0, np.float64(1) if weights is None else np.asarray(weights, np.float64)
        )
        self.labels = np.nan_to_num(labels)

    def auc(self, scores: np.ndarray, groups: np.ndarray | None = None) -> tuple[Mean, Mean]:
        """The chance that a positive outscores a negative of its group, with ties counting half.

        Returns:
            The same figure twice: as a mean over the positives, and over the negatives.
        """
        ranking = _Ranking(scores, groups)
        positive, negative = self.weights * self.labels, self.weights * (1 - self.labels)
        positives, negatives = ranking.group_total(positive), ranking.group_total(negative)
        beaten = _divide(ranking.total_below(negative), negatives)
        beaten_by = 1 - _divide(ranking.total_below(positive), positives)
        return Mean(beaten, positive * (negatives > 0)), Mean(beaten_by, negative * (positives > 0))

    def gauc(self, scores: np.ndarray, users: np.ndarray) -> Mean:
        """Each user's AUC, weighted by their rows, over the users who have both labels."""
        beaten, positive = self.auc(scores, users)[0]
        won, positives = (np.bincount(users, each)[users] for each in (beaten * positive, positive))
        return Mean(_divide(won, positives), self.weights * (positives > 0))

    def ndcg(self, scores: np.ndarray, requests: np.ndarray) -> Mean:
        """Each request's NDCG, with the labels as gains, over those whose labels differ. Ties share their places."""
        counted = self.weights > 0
        gains, requests = self.labels[counted], requests[counted]
        reached, ideal, chance = (
            np.bincount(requests, gains * _Ranking(-order, requests).discounts())[requests]
            for order in (np.asarray(scores)[counted], gains, np.zeros_like(gains))
        )
        values, weights = np.zeros((2, len(counted)))
        values[counted] = _divide(reached, ideal)
        weights[counted] = self.weights[counted] / np.bincount(requests)[requests] * (ideal > chance * (1 + 1e-12))
        return Mean(values, weights)

    def log_loss(self, scores: np.ndarray) -> Mean:
        scores = np.asarray(scores, np.float64)
        return Mean(-np.log(np.where(self.labels > 0, scores, 1 - scores).clip(_SUREST)), self.weights)

    def calibration(self, scores: np.ndarray) -> float:
        """The mean score over the mean label."""
        observed = self.labels @ self.weights
        return float(scores @ self.weights / observed) if observed else NAN

    def rmse(self, scores: np.ndarray) -> float:
        return float(Mean((self.labels - scores) ** 2, self.weights)) ** 0.5

    def mae(self, scores: np.ndarray) -> Mean:
        return Mean(np.abs(self.labels - scores), self.weights)

    def pair_accuracy(self, scores: np.ndarray) -> float:
        """The share of pairs with different labels that are put in order. Ties count half, and all rows alike."""

        def untied_pairs(values: np.ndarray) -> float:
            counts = np.unique(values, return_counts=True)[1].astype(np.float64)
            return float(len(values) ** 2 - counts @ counts) / 2

        labels, scores = self.labels[self.weights > 0], np.asarray(scores)[self.weights > 0]
        by_label, by_score = untied_pairs(labels), untied_pairs(scores)
        if not by_label or not by_score:
            return 0.5 if by_label else NAN
        return float(1 + kendalltau(labels, scores, method="asymptotic").statistic * np.sqrt(by_score / by_label)) / 2


def auc(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The chance that a positive outscores a negative. It is NaN if the labels are all equal."""
    return NAN if np.isnan(scores).any() else float(Outcomes(labels, weights).auc(scores)[0])


class _Ranking:
    """Rows in order of score within groups, which are numbered from 0. Tied rows form one level."""

    def __init__(self, scores: np.ndarray, groups: np.ndarray | None) -> None:
        distinct, keys = np.unique(scores, return_inverse=True)
        self._groups = np.zeros_like(keys) if groups is None else groups
        levels = np.arange(len(distinct))
        if groups is not None:
            levels, keys = np.unique(groups.astype(np.int64) * len(distinct) + keys, return_inverse=True)
        self._level_of, self._group_of_level = keys, levels // max(len(distinct), 1)

    def group_total(self, weights: np.ndarray) -> np.ndarray:
        return np.bincount(self._groups, weights)[self._groups]

    def total_below(self, weights: np.ndarray) -> np.ndarray:
        """For each row, the weight of its group's lower rows, and half that of its level."""
        totals = np.bincount(self._level_of, weights)
        return (self._running(totals) - totals / 2)[self._level_of]

    def discounts(self) -> np.ndarray:
        """For each row, the mean of `1 / log2(1 + place)` over its level's places."""
        sizes = np.bincount(self._level_of)
        last = self._running(sizes)
        summed = np.r_[0, np.cumsum(1 / np.log2(2 + np.arange(last.max(initial=0))))]
        return ((summed[last] - summed[last - sizes]) / sizes)[self._level_of]

    def _running(self, totals: np.ndarray) -> np.ndarray:
        return pd.Series(totals).groupby(self._group_of_level).cumsum().to_numpy()


def _divide(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    return np.divide(numerators, denominators, out=np.zeros(len(numerators)), where=denominators > 0)
