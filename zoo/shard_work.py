"""What is done to each shard of a large log, in this process or on Spark's executors."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from zoo.encoding import as_in, encode_features, make_timelines, times_of
from zoo.evidence import DEBUTS, Evidence, FeatureSample, Key, Sample, value_counts
from zoo.feature_reader import FeatureReader, Tables
from zoo.features import Category, Column, Wire
from zoo.impressions import Impressions, count_repeats, read_ids, read_impressions
from zoo.periods import PERIODS, Split
from zoo.sampling import sample_rows
from zoo.schema import Schema
from zoo.shard_files import shard_bytes
from zoo.spec import Spec
from zoo.times import Clock

SAMPLE_SIZE = 2_000_000  # numbers of a feature or a label, over all shards


@dataclass(frozen=True)
class ShardWork:
    """A shard is a DataFrame of whole users, whose index is its rows' positions in the log.

    Attributes:
        split: A column's name, or when the later periods begin.
        total_rows: Those of the whole log.
        spec: How to encode, once that is known.
        debuts: Likewise, each item's first moment by its id. An item's place here is its number in all shards.
    """

    schema: Schema
    clock: Clock
    split: Split
    tables: Tables
    keep_negatives: float
    total_rows: int
    spec: Spec | None = None
    debuts: pd.Series | None = None

    def knowing(self, spec: Spec, evidence: Evidence) -> ShardWork:
        """Ready to encode."""
        for (side, name), least in evidence.minima.items():
            # A drawn negative copies a row of its own shard, which may be much older or newer than its request.
            if side == "least" and (least != ~evidence.minima["greatest", name].reindex(least.index)).any():
                raise ValueError(
                    f"Column {name!r} changes over time for an item, so a drawn negative could get a value from the "
                    "future. Give it in an item table with the log's time column instead."
                )
        return dataclasses.replace(self, spec=spec, debuts=evidence.minima[DEBUTS].sort_index())

    def survey(self, log: pd.DataFrame) -> Evidence:
        ids, rows, reader = self.read(log)
        real, training = ~rows.drawn, rows.period == 0
        debuts = pd.Series(rows.moment[real]).groupby(rows.item[real]).min().set_axis(ids["items"].values)
        minima = {DEBUTS: debuts}
        counts: dict[Key, pd.Series] = {}
        features, nothing = [], np.zeros(0, np.float32)
        for group, named in self.schema.features.items():
            for name, feature in named.items():
                if not self.spec and reader.is_blank(group, feature):
                    features.append(FeatureSample(group, name, None, nothing, int((training & real).sum())))
                    continue
                raw, wire = reader.read(group, feature, times_of(group, rows))
                if group == "items" and self.schema.negatives and len(log) < self.total_rows and feature.column in log:
                    minima |= _extremes(name, feature.read(log[feature.column], wire), wire, ids["items"])
                raw = raw.take(training & real)
                if isinstance(feature, Category):
                    counts[group, name] = value_counts(raw)
                values = self._some_floats(raw, wire) if wire.dtype == "float32" else nothing
                features.append(FeatureSample(group, name, wire, values))

        labels, weights = rows.labels[training], rows.weight[training]
        some, sizes = self._some(len(labels)), np.bincount(rows.period[rows.scored], minlength=len(PERIODS))
        gaps, signed = np.isnan(labels).any(axis=0), (labels[weights > 0] < 0).any(axis=0)
        return Evidence(counts, minima, [Sample(sizes, labels[some], weights[some], gaps, signed, tuple(features))])

    def encode(self, log: pd.DataFrame) -> tuple[bytes, int]:
        """The shard's file, and how many of its rows repeat another."""
        assert self.spec
        ids, rows, reader = self.read(log)
        repeats = count_repeats(log, rows.take(np.arange(len(log))))
        timelines = make_timelines(self.spec, rows, encode_features(reader, rows, self.schema, as_in(self.spec))[1])
        rows, positions = timelines.rows, log.index.to_numpy()
        item = self._numbers(ids["items"])[rows.item]
        rows = rows.replace(row=positions[rows.row], item_row=positions[rows.item_row], item=item)
        return shard_bytes(rows, timelines.columns), repeats

    def read(self, log: pd.DataFrame) -> tuple[dict[str, Column], Impressions, FeatureReader]:
        ids = read_ids(log, self.schema)
        rows = self.sampled(read_impressions(log, ids, self.schema, self.clock, self.split))
        debuts = None if self.debuts is None else self.debuts.to_numpy()[self._numbers(ids["items"])[rows.item]]
        return ids, rows, FeatureReader(log, ids, rows, self.schema, self.clock, self.tables, self.spec, debuts)

    def sampled(self, rows: Impressions) -> Impressions:
        return sample_rows(rows, self.schema, self.keep_negatives)

    def _numbers(self, items: Column) -> np.ndarray:
        assert self.debuts is not None
        return self.debuts.index.get_indexer(items.values).astype(np.int32)

    def _some_floats(self, column: Column, wire: Wire) -> np.ndarray:
        present = np.flatnonzero(~np.isnan(column.values).reshape(len(column.values), -1)[:, 0][column.places])
        return column[present[self._some(len(present), math.prod(wire.shape))]]

    def _some(self, rows: int, numbers_each: int = 1) -> np.ndarray:
        """This shard's part of a random sample of the log. A small log is taken whole."""
        size = min(math.ceil(rows * SAMPLE_SIZE / numbers_each / self.total_rows), rows)
        return np.sort(np.random.default_rng(0).choice(rows, size, replace=False))


def _extremes(name: str, values: Column, wire: Wire, items: Column) -> dict[Key, pd.Series]:
    """Each item's least digest, and the complement of its greatest. They agree if it has one value."""
    present = ~values.map(wire.is_missing)[:]
    digests = pd.Series(values.digests()[present]).groupby(items.places[present]).agg(["min", "max"])
    digests.index = items.values[digests.index]
    return {("least", name): digests["min"], ("greatest", name): ~digests["max"]}
