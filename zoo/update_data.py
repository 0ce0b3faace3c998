"""Prepares a log for a model that has already been trained on its earlier part."""

import dataclasses
from collections.abc import Iterable

import numpy as np
import pandas as pd

from zoo.batches import Batches, in_period
from zoo.encoding import times_of
from zoo.evidence import Evidence, Key, Totals, counted, merged, value_counts
from zoo.feature_reader import Tables
from zoo.features import Category, Encoding, Vocabulary
from zoo.files import Scratch
from zoo.impressions import Impressions, read_times
from zoo.periods import Starts
from zoo.selection import milliseconds
from zoo.shard_files import ShardFiles, write_shards
from zoo.shard_work import ShardWork
from zoo.spec import Spec

_NEW, _EARLIER, _NEWEST = 0, 1, 2  # in place of training, validation and test


class UpdateData:
    """The rows after `since`, of which the `newest` share is held out. Earlier rows serve as history alone.

    Args:
        shards: The log's, which are read several times.
        index: The log's.
    """

    def __init__(
        self,
        shards: Iterable[pd.DataFrame],
        index: pd.Index,
        spec: Spec,
        since: int,
        newest: float,
        tables: Tables,
        batch_size: int,
        keep_negatives: float,
    ) -> None:
        self._shards, self._index, self._spec, self._batch_size = shards, index, spec, batch_size
        later, ends = Totals("sum"), []
        for log in shards:
            time, moment, _ = read_times(log, spec.schema, spec.clock)
            later.add(pd.Series(moment[moment > since]).value_counts())
            ends += [time.min(), time.max()]
        self._first, self._last, moments = min(ends), max(ends), later.merged().sort_index()
        if len(moments) < 2:
            raise ValueError(
                f"The model was trained up to {spec.clock.show(since)}, and the log ends at "
                f"{spec.clock.show(self._last)}. An update needs later rows, from at least two moments."
            )
        if self._first > since:
            raise ValueError(
                f"The model was trained up to {spec.clock.show(since)}, but the log starts at "
                f"{spec.clock.show(self._first)}. Add the rows between, and the earlier ones that histories need."
            )
        place = moments.cumsum().searchsorted(np.ceil((moments.sum() - 1) * (1 - newest)), side="right")
        starts = Starts(since + 1, moments.index[max(place, 1)])
        self._work = _UpdateWork(spec.schema, spec.clock, starts, tables, keep_negatives, len(index), spec)
        self._evidence = Evidence.joined(map(self._work.survey, shards))

    def newest_for(self, spec: Spec) -> Batches:
        """The held-out rows, as another model of the same schema encodes them."""
        return self._periods(spec)[1]

    def grown(self, forget_after: float | None) -> tuple[Batches, Batches]:
        """The rows to train on and those held out. New ids get rows, and ids unseen for so many seconds lose theirs."""
        spec = self._spec
        recent = {} if forget_after is None else self._counts_from(self._last - milliseconds(forget_after))

        def updated(key: Key, old: Encoding) -> Encoding:
            feature = spec.schema.features[key[0]][key[1]]
            if not (isinstance(old, Vocabulary) and isinstance(feature, Category)):
                return old
            unlimited = dataclasses.replace(feature, max_size=None)
            seen = dataclasses.replace(unlimited, min_count=1).frequent(counted(recent[key])) if recent else None
            return old.updated(unlimited.frequent(counted(self._evidence.counts[key])), seen, feature.max_size)

        encodings = {
            group: {name: updated((group, name), old) for name, old in named.items()}
            for group, named in spec.encodings.items()
        }
        return self._periods(dataclasses.replace(spec, encodings=encodings))

    def _counts_from(self, start: int) -> dict[Key, pd.Series]:
        """Of each category's values, in the rows from `start` on and those to train on."""
        spec = self._spec
        if self._first > start:
            raise ValueError(
                f"To tell which ids were unseen since {spec.clock.show(start)}, the log must go back that far, but "
                f"it starts at {spec.clock.show(self._first)}. Give more of it, or leave `forget_after` out."
            )
        counts = {key: Totals("sum") for key in self._evidence.counts}
        for _, rows, reader in map(self._work.read, self._shards):
            recent = ((rows.time >= start) | (rows.period == _NEW)) & ~rows.drawn
            for (group, name), totals in counts.items():
                raw, _ = reader.read(group, spec.schema.features[group][name], times_of(group, rows))
                totals.add(value_counts(raw.take(recent)))
        return merged(counts)

    def _periods(self, spec: Spec) -> tuple[Batches, Batches]:
        work, scratch = self._work.knowing(spec, self._evidence), Scratch()
        count, _ = write_shards(scratch.path, map(work.encode, self._shards))
        files = ShardFiles(scratch.path, spec, count, scratch)
        new, newest = (Batches(spec, files, in_period(each), self._batch_size, self._index) for each in (_NEW, _NEWEST))
        return new, newest


class _UpdateWork(ShardWork):
    def sampled(self, rows: Impressions) -> Impressions:
        rows = super().sampled(rows.replace(period=np.array([_EARLIER, _NEW, _NEWEST], np.int8)[rows.period]))
        return rows.replace(scored=rows.scored & (rows.period != _EARLIER))
