"""What the training rows of shard after shard show of a feature or a label, in bounded memory."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from zoo.features import Column
from zoo.labels import Target, learn_targets
from zoo.schema import Schema
from zoo.times import Clock

SAMPLE_ROWS = 2_000_000


class Totals:
    """A "sum" or a "min" for each key, over Series of them. Memory grows with the number of distinct keys."""

    def __init__(self, how: str) -> None:
        self._how = how
        self._parts: list[pd.Series] = []

    def add(self, part: pd.Series) -> None:
        self._parts.append(part)
        if sum(map(len, self._parts)) > 2 * len(self._parts[0]):  # so that merging takes linear time in all
            self._parts = [self.merged()]

    def merged(self) -> pd.Series:
        joined = pd.concat([part for part in self._parts if len(part)] or self._parts)
        return joined.groupby(level=0, sort=False).agg(self._how)


class Counts:
    """How often each value occurs, exactly."""

    def __init__(self) -> None:
        self._totals = Totals("sum")

    def add(self, column: Column) -> None:
        counts = column.counts()
        self._totals.add(pd.Series(counts[counts > 0], column.values[counts > 0]))

    def column(self) -> Column:
        counts = self._totals.merged()
        return _Counted(counts.index.to_numpy(), np.zeros(0, np.int32), counts.to_numpy())


@dataclass(frozen=True)
class _Counted(Column):
    """Stands for a column too long to hold, to a feature that learns from the counts alone."""

    totals: np.ndarray

    def counts(self) -> np.ndarray:
        return self.totals


class Sample:
    """The first shards' floats, up to `SAMPLE_ROWS` that are not missing. Users fall into shards at random."""

    def __init__(self) -> None:
        self._columns: list[Column] = []
        self._rows = 0

    def add(self, column: Column) -> None:
        if self._rows < SAMPLE_ROWS:
            present = ~np.isnan(column.values).reshape(len(column.values), -1)[:, 0]
            self._columns.append(column.take(present[column.places]).compact())
            self._rows += len(self._columns[-1].places)

    def column(self) -> Column:
        starts = np.cumsum([0, *(len(each.values) for each in self._columns[:-1])])
        places = [each.places + start for each, start in zip(self._columns, starts, strict=True)]
        return Column(np.concatenate([each.values for each in self._columns]), np.concatenate(places))


class Outcomes:
    """The first shards' labels and weights. Whether a label is ever missing or negative is known of all shards."""

    def __init__(self) -> None:
        self._parts: list[tuple[np.ndarray, np.ndarray]] = []
        self._oddities: list[np.ndarray] = []

    def add(self, labels: np.ndarray, weights: np.ndarray) -> None:
        self._oddities.append(np.array([np.isnan(labels).any(axis=0), (labels[weights > 0] < 0).any(axis=0)]))
        if sum(len(each) for _, each in self._parts) < SAMPLE_ROWS:
            self._parts.append((labels, weights))

    def targets(self, schema: Schema, clock: Clock) -> dict[str, Target]:
        labels, weights = map(np.concatenate, zip(*self._parts, strict=True))
        sampled, oddities = learn_targets(schema.targets, labels, weights, clock), np.stack(self._oddities).any(axis=0)
        return {
            name: replace(target, gaps=gaps, signed=signed or target.signed)
            for (name, target), (gaps, signed) in zip(sampled.items(), np.transpose(oddities).tolist(), strict=True)
        }
