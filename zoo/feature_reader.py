"""Reads each impression's features from the log and the tables beside it."""

import numpy as np
import pandas as pd
import tensorflow as tf

from zoo.columns import find_column, has_column
from zoo.features import Calendar, Column, Feature, Wire
from zoo.impressions import Impressions
from zoo.schema import Schema
from zoo.side_tables import SideTable
from zoo.spec import Spec
from zoo.times import Clock

type Tables = tuple[pd.DataFrame | None, pd.DataFrame | None]  # of users and of items


class FeatureReader:
    """A value in the log wins. Where the log has none, the user or item table is asked.

    Args:
        debuts: For each impression, its item's first moment in the whole log, if `log` is only a part of that.
    """

    def __init__(
        self,
        log: pd.DataFrame,
        ids: dict[str, Column],
        rows: Impressions,
        schema: Schema,
        clock: Clock,
        tables: Tables,
        spec: Spec | None,
        debuts: np.ndarray | None = None,
    ) -> None:
        self._log, self._rows, self._spec, self._debuts = log, rows, spec, debuts
        self._ids = {("profile", schema.user_id.name): ids["profile"], ("items", schema.item_id.name): ids["items"]}
        self._tables: dict[str, tuple[SideTable, Column]] = {}
        self._offered: set[tuple[str, str]] = set()
        self._joins: dict[tuple[str, bool], np.ndarray] = {}
        for group, source, table in zip(("profile", "items"), ("`users`", "`items`"), tables, strict=True):
            if table is None:
                continue
            key, *features = schema.features[group].values()
            keys, wire = self.read(group, key, rows.moment)
            side = SideTable(table, source, key, wire, schema.time, clock)
            side.require_times_near(rows.time.min(), rows.time.max(), clock)
            self._tables[group] = side, keys
            self._offered |= {(group, feature.name) for feature in side.offers(features)}
            if not spec and not side.has_any(keys.values):
                raise ValueError(
                    f"Column {key.column!r} of {source} lacks the log's ids, such as {keys.values[:3].tolist()}. "
                    "Check that it is the right table, and that both spell ids alike."
                )

    def changes_with_time(self, group: str) -> bool:
        return group in self._tables and self._tables[group][0].timed

    def is_blank(self, group: str, feature: Feature) -> bool:
        """Whether there is no value to tell its type by."""
        if isinstance(feature, Calendar) or (group, feature.name) in self._offered:
            return False
        return bool(find_column(self._log, feature.column).isna().all())

    def read(self, group: str, feature: Feature, times: np.ndarray) -> tuple[Column, Wire]:
        """The feature's value for each impression, as of `times` (the rows' `time` or `moment`), and how it travels."""
        if isinstance(feature, Calendar):
            return Column.of(times), Wire("int64")
        side = self._tables[group][0] if (group, feature.name) in self._offered else None
        cells = None if side and not has_column(self._log, feature.column) else find_column(self._log, feature.column)
        if self._spec:
            wire = self._spec.encodings[group][feature.name].wire
        else:
            wire = feature.wire(side.cells(feature) if side and (cells is None or cells.isna().all()) else cells)

        own = self._ids.get((group, feature.name))
        if cells is None:
            own = Column(wire.missing(1), np.zeros(len(self._log), np.int32))
        elif own is None or (own.values.dtype == object) != (wire.dtype == "string"):
            own = feature.read(cells, wire)
        if len(times) > len(self._log):  # negatives were drawn
            own = own.take(self._rows.item_row if group == "items" else self._rows.row)
        if side is None:
            return own, wire
        joined = side.read(feature, wire).take(self._find(group, times))
        places = np.where(own.map(wire.is_missing)[:], len(own.values) + joined.places, own.places)
        return Column(np.concatenate([own.values, joined.values]), places.astype(np.int32)), wire

    def _find(self, group: str, times: np.ndarray) -> np.ndarray:
        """Each impression's row of a table. All its features share the join, as of the event or of the request."""
        key = group, times is self._rows.moment
        if key not in self._joins:
            if group == "items" and len(times) > len(self._log):
                # An item drawn before its first row is described as it was then. A gap would give the draw away.
                times = np.maximum(
                    times, self._rows.moment[self._rows.item_row] if self._debuts is None else self._debuts
                )
            side, ids = self._tables[group]
            self._joins[key] = side.find(tf.gather(ids.values, ids.places), tf.constant(times)).numpy()
        return self._joins[key]
