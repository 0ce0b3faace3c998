"""What the training rows of shard after shard show of a feature or a label, in bounded memory."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from zoo.features import Column

SAMPLE_ROWS = 2_000_000


class Counts:
    """How often each value occurs, exactly. Memory grows with the number of distinct values."""

    def __init__(self) -> None:
        self._parts: list[pd.Series] = []

    def add(self, column: Column) -> None:
        counts = column.counts()
        self._parts.append(pd.Series(counts[counts > 0], column.values[counts > 0]))
        if sum(map(len, self._parts)) > 2 * len(self._parts[0]):  # so that merging takes linear time in all
            self._parts = [self._merged()]

    def column(self) -> Column:
        counts = self._merged()
        return _Counted(counts.index.to_numpy(), np.zeros(0, np.int32), counts.to_numpy())

    def _merged(self) -> pd.Series:
        return pd.concat([part for part in self._parts if len(part)] or self._parts).groupby(level=0, sort=False).sum()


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
