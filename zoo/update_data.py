"""Prepares a log for a model that has already been trained on its earlier part."""

import dataclasses

import numpy as np
import pandas as pd

from zoo.arguments import require_count, require_share
from zoo.batches import Batches, in_period
from zoo.columns import require_log
from zoo.encoding import EncodingOf, as_in, encode_features, make_timelines
from zoo.feature_reader import FeatureReader
from zoo.features import Category, Column, Encoding, Feature, Vocabulary, Wire
from zoo.impressions import read_ids, read_impressions
from zoo.sampling import sample_rows
from zoo.selection import milliseconds
from zoo.spec import Spec

_NEW, _EARLIER, _NEWEST = 0, 1, 2  # in place of training, validation and test


class UpdateData:
    """The rows after `since`, of which the `newest` share is held out. Earlier rows serve as history alone."""

    def __init__(
        self,
        log: pd.DataFrame,
        spec: Spec,
        since: int,
        newest: float,
        tables: tuple[pd.DataFrame | None, pd.DataFrame | None],
        batch_size: int,
        keep_negatives: float,
    ) -> None:
        require_log(log)
        require_count("batch_size", batch_size)
        require_share("newest", newest)
        require_share("keep_negatives", keep_negatives)
        self._log, self._spec, self._tables, self._batch_size = log, spec, tables, batch_size
        self._ids = read_ids(log, spec.schema)
        rows = read_impressions(log, self._ids, spec.schema, spec.clock, (0, 0, 1))
        moments = rows.moment[rows.moment > since]
        if len(times := np.unique(moments)) < 2:
            raise ValueError(
                f"The model was trained up to {spec.clock.show(since)}, and the log ends at "
                f"{spec.clock.show(rows.moment.max())}. An update needs later rows, from at least two moments."
            )
        if rows.moment.min() > since:
            raise ValueError(
                f"The model was trained up to {spec.clock.show(since)}, but the log starts at "
                f"{spec.clock.show(rows.moment.min())}. Add the rows between, and the earlier ones that histories need."
            )
        held_out = max(np.quantile(moments, 1 - newest, method="higher"), times[1])
        period = np.select([rows.moment <= since, rows.moment < held_out], [_EARLIER, _NEW], _NEWEST).astype(np.int8)
        rows = sample_rows(rows.replace(period=period), spec.schema, keep_negatives)
        self._rows = rows.replace(scored=rows.scored & (rows.period != _EARLIER))

    def newest_for(self, spec: Spec) -> Batches:
        """The held-out rows, as another model of the same schema encodes them."""
        return self._periods(spec, as_in(spec))[1]

    def grown(self, forget_after: float | None) -> tuple[Batches, Batches]:
        """The rows to train on and those held out. New ids get rows, and ids unseen for so many seconds lose theirs."""
        spec, rows = self._spec, self._rows
        training, recent = (rows.period == _NEW) & ~rows.drawn, None
        if forget_after is not None:
            start = rows.time.max() - milliseconds(forget_after)
            if rows.time.min() > start:
                raise ValueError(
                    f"To tell which ids were unseen since {spec.clock.show(start)}, the log must go back that far, but "
                    f"it starts at {spec.clock.show(rows.time.min())}. Give more of it, or leave `forget_after` out."
                )
            recent = ((rows.time >= start) & ~rows.drawn) | training

        def encoding_of(group: str, feature: Feature, raw: Column, wire: Wire) -> Encoding:
            old = spec.encodings[group][feature.name]
            if not (isinstance(old, Vocabulary) and isinstance(feature, Category)):
                return old
            unlimited = dataclasses.replace(feature, max_size=None)
            seen = None if recent is None else dataclasses.replace(unlimited, min_count=1).frequent(raw.take(recent))
            return old.updated(unlimited.frequent(raw.take(training)), seen, feature.max_size)

        return self._periods(spec, encoding_of)

    def _periods(self, spec: Spec, encoding_of: EncodingOf) -> tuple[Batches, Batches]:
        reader = FeatureReader(self._log, self._ids, self._rows, spec.schema, spec.clock, *self._tables, spec)
        encodings, columns = encode_features(reader, self._rows, spec.schema, encoding_of)
        timelines = make_timelines(dataclasses.replace(spec, encodings=encodings), self._rows, columns)
        new, newest = (
            Batches(timelines.spec, [timelines], in_period(period), self._batch_size, self._log.index)
            for period in (_NEW, _NEWEST)
        )
        return new, newest
