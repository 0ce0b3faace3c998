"""What the shards of a log show of its features and labels, and the spec that follows from it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from zoo.configs import Storable
from zoo.features import Category, Column, Encoding, Feature, Vector, Wire
from zoo.labels import Target, learn_targets
from zoo.schema import History, Schema
from zoo.spec import Spec
from zoo.times import Clock

type Key = tuple[str, str]  # a feature's group and name
DEBUTS = "debuts", ""


@dataclass(frozen=True)
class FeatureSample(Storable):
    """Of one feature in one shard.

    Attributes:
        wire: `None` if the shard has no value to tell it by. `blanks` is then its number of training rows.
        values: Some of the training rows' floats, none of them missing.
    """

    group: str
    name: str
    wire: Wire | None
    values: np.ndarray
    blanks: int = 0


@dataclass(frozen=True)
class Sample(Storable):
    """What one shard shows, apart from counts.

    Attributes:
        sizes: Its examples in each period.
        labels, weights: Of some of its training rows.
        gaps, signed: For each label, whether any training row lacks it, and whether any is below zero.
    """

    sizes: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    gaps: np.ndarray
    signed: np.ndarray
    features: tuple[FeatureSample, ...]


class Evidence(NamedTuple):
    """Of one shard or of several.

    Attributes:
        counts: For each category, the training rows of each value.
        minima: The least of something for each item, by its id. Under `DEBUTS`, that is its moment.
    """

    counts: dict[Key, pd.Series]
    minima: dict[Key, pd.Series]
    samples: list[Sample]

    @classmethod
    def joined(cls, parts: Iterable[Evidence]) -> Evidence:
        counts: dict[Key, Totals] = {}
        minima: dict[Key, Totals] = {}
        samples = []
        for part in parts:
            for totals, found, how in ((counts, part.counts, "sum"), (minima, part.minima, "min")):
                for key, amounts in found.items():
                    totals.setdefault(key, Totals(how)).add(amounts)
            samples += part.samples
        return cls(merged(counts), merged(minima), samples)

    def spec(self, schema: Schema, histories: dict[str, History], clock: Clock) -> Spec:
        encodings = {
            group: {name: self._encoding(group, feature, clock) for name, feature in features.items()}
            for group, features in schema.features.items()
        }
        return Spec(schema, histories, clock, encodings, self._targets(schema, clock))

    def _encoding(self, group: str, feature: Feature, clock: Clock) -> Encoding:
        key = group, feature.name
        seen = [each for sample in self.samples for each in sample.features if (each.group, each.name) == key]
        if len(wires := {each.wire for each in seen if each.wire}) > 1:
            raise ValueError(f"Column {feature.column!r} is not of one type throughout. Save it as one.")
        if not wires and isinstance(feature, Vector):
            raise ValueError(f"Column {feature.column!r} is empty. Leave it out of the schema.")
        wire = wires.pop() if wires else feature.wire(pd.Series(dtype="str"))
        if isinstance(feature, Category):
            blanks = pd.Series(sum(each.blanks for each in seen), wire.missing(1))
            counts = pd.concat([each for each in (self.counts.get(key), blanks) if each is not None and each.any()])
            return feature.learn(counted(counts), wire, clock)
        values = np.concatenate([each.values.reshape(-1, *wire.shape) for each in seen])
        return feature.learn(Column.of(values), wire, clock)

    def _targets(self, schema: Schema, clock: Clock) -> dict[str, Target]:
        labels = np.concatenate([each.labels.reshape(-1, len(schema.targets)) for each in self.samples])
        sampled = learn_targets(schema.targets, labels, np.concatenate([each.weights for each in self.samples]), clock)
        return {
            name: replace(
                target,
                gaps=any(each.gaps[place] for each in self.samples),
                signed=target.signed or any(each.signed[place] for each in self.samples),
            )
            for place, (name, target) in enumerate(sampled.items())
        }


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


def merged(totals: dict[Key, Totals]) -> dict[Key, pd.Series]:
    return {key: each.merged() for key, each in totals.items()}


def value_counts(column: Column) -> pd.Series:
    counts = column.counts()
    return pd.Series(counts[counts > 0], column.values[counts > 0])


def counted(counts: pd.Series) -> Column:
    """Stands for a column too long to hold, to a feature that learns from its `value_counts` alone."""
    return _Counted(counts.index.to_numpy(), np.zeros(0, np.int32), counts.to_numpy())


@dataclass(frozen=True)
class _Counted(Column):
    totals: np.ndarray

    def counts(self) -> np.ndarray:
        return self.totals
