"""Tables of users or items beside the log. Preparation and the export run the same join."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from zoo.columns import find_column, has_column, refuse
from zoo.features import Column, Feature, Vocabulary, Wire
from zoo.features.base import FIRST_ID
from zoo.features.ids import is_id
from zoo.times import Clock


class SideTable:
    """Finds the row that describes an id at a time.

    If the table has the log's time column, that is the id's latest row from strictly before the time: one stamped
    with the event's own time may already reflect its outcome.

    Args:
        table: A row for each id, or for each id and time.
        source: What to call it in errors.
        key: The id, and `wire` how it travels.
        time: The name of the log's time column, and `clock` how it is read.
    """

    def __init__(self, table: pd.DataFrame, source: str, key: Feature, wire: Wire, time: str, clock: Clock) -> None:
        if not isinstance(table, pd.DataFrame) or table.empty:
            raise ValueError(f"{source} must be a DataFrame with rows. Read a file with zoo.read_log.")
        if not has_column(table, key.column) and table.index.name:
            table = table.reset_index()
        # Rows whose id is missing, or cannot be one of the log's, would otherwise all share one.
        cells = find_column(table, key.column, source)
        if not (usable := is_id(key.read(cells, wire)[:])).any():
            refuse(cells, ~usable, f"so {source} has none of the log's ids", "Spell the ids as the log does.")
        table = table[usable]
        self.source, self._table, self._cells = source, table, find_column(table, key.column, source)
        ids = key.read(self._cells, wire)
        self._ids = Vocabulary(wire, ids.values)
        self.timed = has_column(table, time)
        stamps = clock.read(find_column(table, time, source)) if self.timed else np.zeros(len(table), np.int64)
        self._times, rank = np.unique(stamps, return_inverse=True)
        keys = ids.places.astype(np.int64) * len(self._times) + rank
        self._keys, self._first, self._same = np.unique(keys, return_index=True, return_inverse=True)

    @property
    def resources(self) -> list[Any]:
        return self._ids.resources

    def require_times_near(self, first: int, last: int, clock: Clock) -> None:
        """Refuses times that cannot be on the log's clock. Each event would get the newest row, or none."""
        if self.timed and (self._times[0] >= last or 0 < self._times[-1] < first / 100):
            raise ValueError(
                f"The times of {self.source}, from {clock.show(self._times[0])} to {clock.show(self._times[-1])}, do "
                f"not suit a log from {clock.show(first)} to {clock.show(last)}. Write both in the same unit, or "
                "drop the table's time column if its rows have always held."
            )

    def has_any(self, ids: np.ndarray) -> bool:
        return bool(tf.reduce_any(self._ids.encode(tf.constant(ids)) >= FIRST_ID))

    def offers(self, features: Iterable[Feature]) -> list[Feature]:
        """Those of `features` that the table has, of which there must be one."""
        if offered := [each for each in features if each.column and has_column(self._table, each.column)]:
            return offered
        raise ValueError(f"{self.source} has none of the schema's features. Name its columns there, or leave it out.")

    def cells(self, feature: Feature) -> pd.Series:
        return find_column(self._table, feature.column, self.source)

    def look_up(self, name: str, ids: np.ndarray, times: np.ndarray) -> pd.Series:
        """Any column's cell for each id, as it stands in the table."""
        cells = find_column(self._table, name, self.source).iloc[self._first].reset_index(drop=True)
        return cells.reindex(self.find(tf.constant(ids), tf.constant(times)).numpy())

    def read(self, feature: Feature, wire: Wire) -> Column:
        """A feature's value for each result of `find`."""
        column = feature.read(self.cells(feature), wire)
        repeats = np.flatnonzero(self._first[self._same] != np.arange(len(self._same)))
        again, first = column[repeats], column[self._first[self._same[repeats]]]
        differs = (again != first) & ~(pd.isna(again) & pd.isna(first))
        conflicts = np.isin(np.arange(len(self._same)), repeats[differs.any(axis=1) if wire.shape else differs])
        problem = f"which {self.source} repeats with another {feature.column!r}"
        refuse(self._cells, conflicts, problem, "Keep one row for each id, or give the rows the log's time column.")
        places = np.append(column.places[self._first], len(column.values))
        return Column(np.concatenate([column.values, wire.missing(1)]), places)

    def find(self, ids: tf.Tensor, times: tf.Tensor) -> tf.Tensor:
        """For each id, a place in what `read` returns. The last is for ids without a row."""
        number = self._ids.encode(ids) - FIRST_ID
        place, found = number, number >= 0
        if self.timed:
            earlier = _count_below(self._times, tf.broadcast_to(times, tf.shape(ids)))
            place = _count_below(self._keys, number * len(self._times) + earlier) - 1
            found = place >= _count_below(self._keys, number * len(self._times))
        return tf.where(found, place, np.int64(len(self._keys)))


def _count_below(ordered: np.ndarray, values: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tf.searchsorted(ordered, tf.reshape(values, [-1]), out_type=tf.int64), tf.shape(values))
