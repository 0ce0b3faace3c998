"""What divides a large log by user, and has work done on each part."""

import sys
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import pandas as pd

from zoo.columns import find_header, has_header
from zoo.evidence import Evidence
from zoo.feature_reader import Tables
from zoo.schema import Schema
from zoo.shard_work import ShardWork
from zoo.times import Clock


class Shards(Protocol):
    """A log in parts that hold whole users: `FileShards` or `SparkShards`."""

    total_rows: int

    def some_times(self) -> pd.Series:
        """Cells of the time column from all over the log, to learn its clock from."""

    def moments_at(self, ranks: np.ndarray, clock: Clock) -> np.ndarray:
        """The times of the requests of the rows with these ranks in time."""

    def survey(self, work: ShardWork) -> Evidence:
        """That of all shards."""

    def encode(self, work: ShardWork) -> Iterator[tuple[bytes, int]]:
        """What `work.encode` gives for each."""


def is_spark(log: Any) -> bool:
    return "pyspark.sql" in sys.modules and isinstance(log, sys.modules["pyspark.sql"].DataFrame)


def needed_columns(headers: Sequence[str], schema: Schema, tables: Tables, extra: Collection[str]) -> dict[str, int]:
    """The places of the schema's columns and the `extra` ones, by their stated names. A table's may be absent."""
    beside = [group for group, table in zip(("profile", "items"), tables, strict=True) if table is not None]
    names = [
        feature.column
        for group, features in schema.features.items()
        for feature in features.values()
        if group not in beside or feature in (schema.user_id, schema.item_id) or has_header(headers, feature.column)
    ]
    others = schema.time, schema.request, *(label.column for label in schema.targets.values()), *extra
    return {name: find_header(headers, name, "the log", "The schema needs it.") for name in (*names, *others) if name}
