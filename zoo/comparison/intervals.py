"""How far a difference between two models could be chance: in the choice of users, and in training."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from zoo.metrics import NAN, Mean

CONFIDENCE = 0.95
_RESAMPLES = 1000
# Users are independent, so random blocks of them are too. Drawing blocks costs the same for any number of users.
_MOST_BLOCKS = 2000
_FEWEST_USERS = 5  # below which an interval would be far too narrow


class Estimate(NamedTuple):
    """One run's figure, what it would be in each resample, and how many equal users would tell as much of it."""

    value: float
    resampled: np.ndarray
    users: float

    @classmethod
    def total(cls, parts: Sequence[Estimate]) -> Estimate:
        values, resampled, users = zip(*parts, strict=True)
        return cls(sum(values), np.sum(resampled, axis=0), min(users))


class Interval(NamedTuple):
    difference: float
    low: float
    high: float


class UserBootstrap:
    """Resamples whole users, since a user's rows are alike. All runs get the same resamples, so they are paired.

    Args:
        users: Each row's user.
    """

    def __init__(self, users: np.ndarray) -> None:
        rng = np.random.default_rng(0)
        numbers, distinct = pd.factorize(users, sort=True)
        self._blocks = min(len(distinct), _MOST_BLOCKS)
        self._block_of = rng.permutation(len(distinct))[numbers] % self._blocks
        self._draws = rng.multinomial(self._blocks, np.full(self._blocks, 1 / self._blocks), _RESAMPLES).astype(float)

    def estimate(self, *sides: Mean) -> Estimate:
        """A measure over pairs of rows, as AUC is, has a mean for each side, and their changes add up."""
        value = float(sides[0])
        resampled, users = np.full(_RESAMPLES, value), []
        for values, weights in sides:
            totals, sizes = (np.bincount(self._block_of, each) for each in (values * weights, weights))
            counts = self._draws @ sizes
            resampled += np.divide(self._draws @ totals, counts, out=np.full(_RESAMPLES, NAN), where=counts > 0) - value
            # A few heavy users, or the few who have a rare label, tell less about the spread than all users would.
            users.append(float(sizes.sum() ** 2 / (sizes @ sizes)) if sizes.any() else 0.0)
        return Estimate(value, resampled, min(users))

    def interval(self, first: Sequence[Estimate], second: Sequence[Estimate]) -> Interval:
        """For the difference between two models' means over their seeds.

        Resampling a handful of seeds would understate their spread. Their variance is added to the users' instead,
        and the interval is Welch's.
        """
        difference = float(np.mean([run.value for run in first]) - np.mean([run.value for run in second]))
        resampled = np.mean([run.resampled for run in first], 0) - np.mean([run.resampled for run in second], 0)
        if (users := first[0].users) < _FEWEST_USERS:
            return Interval(difference, NAN, NAN)
        parts = [(np.nanvar(resampled) * users / (users - 1), users - 1)]
        parts += [(stats.sem([run.value for run in runs]) ** 2, len(runs) - 1) for runs in (first, second) if runs[1:]]
        variances, freedoms = np.transpose(parts)
        margin = 0.0
        if total := variances.sum():
            freedom = 1 / np.sum((variances / total) ** 2 / freedoms)
            margin = float(stats.t.ppf((1 + CONFIDENCE) / 2, freedom) * np.sqrt(total))
        return Interval(difference, difference - margin, difference + margin)
