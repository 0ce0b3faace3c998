"""Has Spark divide a log by user, and add up what its shards show."""

import contextlib
import json
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import StorageLevel
from pyspark.errors import PythonException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql

from zoo.columns import NO_ROWS
from zoo.configs import from_config, to_config
from zoo.evidence import Evidence
from zoo.feature_reader import Tables
from zoo.impressions import read_times
from zoo.reading import to_pandas
from zoo.schema import Schema
from zoo.shard_work import ShardWork
from zoo.shards import needed_columns
from zoo.times import Clock

_ROW_BITS = 33  # of `monotonically_increasing_id`, below those of the partition
_BLOCK_BITS = 20  # so that there are few blocks of moments, and few moments in a block
_SAMPLE = json.dumps(["sample"])
_FACTS = pa.schema({"topic": pa.string(), "number": pa.int64(), "text": pa.string(), "amount": pa.int64()})


class SparkShards:
    """`Shards` on a cluster. Within its `with` block, the executors' disks hold the columns that the schema needs."""

    def __init__(self, log: DataFrame, schema: Schema, tables: Tables, rows: int, extra: Collection[str]) -> None:
        if log.isStreaming:
            raise ValueError("`log` is a stream. Read the rows that have arrived with spark.read instead.")
        self._schema, self._rows = schema, rows
        # Numbered, since Spark would parse a name as SQL.
        self._names = {f"c{place}": name for name, place in needed_columns(log.columns, schema, tables, extra).items()}
        numbered = log.toDF(*(f"c{place}" for place in range(len(log.columns))))
        self._log = numbered.select(*self._names, sql.monotonically_increasing_id().alias("id"))

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.enter_context(_kept(self._log))
            partitions, sizes = _counts(self._log, sql.shiftright("id", _ROW_BITS))
            if not len(sizes):
                raise ValueError(NO_ROWS)
            self.total_rows = int(sizes.sum())
            self._starts = np.zeros(partitions.max() + 1, np.int64)
            self._starts[partitions] = sizes.cumsum() - sizes
            self._release = stack.pop_all().close
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._release()
        if isinstance(error, PythonException) and (
            causes := re.findall(r"^ValueError: (.+(?:\n\S.*)*)", str(error), re.M)
        ):
            raise ValueError(causes[-1]) from None

    def some_times(self) -> pd.Series:
        times = self._log.select(self._column(self._schema.time))
        times = times.sample(min(max(self._rows, 1000) / self.total_rows, 1.0), seed=0)
        return to_pandas(times.toArrow()).iloc[:, 0].rename(self._schema.time)

    def moments_at(self, ranks: np.ndarray, clock: Clock) -> np.ndarray:
        """Exactly, from the counts of each block of moments, and then of each moment in one block."""
        schema, found = self._schema, []
        moments = self._map(lambda log: pa.table({"moment": read_times(log, schema, clock)[1]}), "moment long")
        with _kept(moments):
            block = sql.shiftright("moment", _BLOCK_BITS)
            blocks = _counts(moments, block)
            for rank in ranks:
                holder, within = _at_rank(*blocks, rank)
                found.append(_at_rank(*_counts(moments.where(block == holder), sql.col("moment")), within)[0])
        return np.array(found)

    def survey(self, work: ShardWork) -> Evidence:
        """A topic is a field of `Evidence` and one of its keys. An id is a `number` or a `text`."""

        def facts_of(log: pd.DataFrame) -> pa.Table:
            counts, minima, (sample,) = work.survey(log)
            sampled = {"topic": _SAMPLE, "number": log.index[0], "text": json.dumps(to_config(sample)), "amount": 0}
            tables = [
                _to_facts(json.dumps([field, *key]), amounts)
                for field, found in (("counts", counts), ("minima", minima))
                for key, amounts in found.items()
            ]
            return pa.concat_tables([*tables, pa.Table.from_pylist([sampled], _FACTS)])

        facts = self._map(facts_of, "topic string, number long, text string, amount long")
        counted = sql.when(sql.col("topic").startswith('["counts"'), sql.col("amount"))  # the others' sum may overflow
        amount = sql.coalesce(sql.sum(counted), sql.min("amount"))
        totals = facts.groupBy("topic", "number", "text").agg(amount.alias("amount")).toArrow()
        evidence = Evidence({}, {}, [])
        for topic in totals["topic"].unique().to_pylist():
            about, (field, *key) = totals.filter(pc.field("topic") == topic), json.loads(topic)
            if topic == _SAMPLE:
                evidence.samples.extend(
                    from_config(json.loads(text)) for text in about.sort_by("number")["text"].to_pylist()
                )
            else:
                getattr(evidence, field)[tuple(key)] = _from_facts(about)
        return evidence

    def encode(self, work: ShardWork) -> Iterator[tuple[bytes, int]]:
        """The files pass through the driver, so the executors need not share its disk."""

        def encoded(log: pd.DataFrame) -> pa.Table:
            file, repeats = work.encode(log)
            return pa.table({"file": [file], "repeats": [repeats]})

        with _kept(self._map(encoded, "file binary, repeats long")) as files:
            files.count()  # all at once; the iterator would have them made one by one
            yield from map(tuple, files.toLocalIterator())

    def _map(self, function: Callable[[pd.DataFrame], pa.Table], schema: str) -> DataFrame:
        names, starts, count = self._names, self._starts, -(-self.total_rows // self._rows)

        def apply(table: pa.Table) -> pa.Table:
            table = table.sort_by("id")
            partition, row = np.divmod(table["id"].to_numpy(), 2**_ROW_BITS)
            return function(
                to_pandas(table.select(list(names)).rename_columns(names)).set_axis(starts[partition] + row)
            )

        shard = sql.pmod(sql.xxhash64(self._column(self._schema.user_id.column)), sql.lit(count))
        # Left to itself, Spark would merge the partitions by their bytes, and leave cores idle.
        return (
            self._log.withColumn("shard", shard)
            .repartition(count, "shard")
            .groupBy("shard")
            .applyInArrow(apply, schema)
        )

    def _column(self, name: str) -> str:
        return next(column for column, given in self._names.items() if given == name)


@contextlib.contextmanager
def _kept(frame: DataFrame) -> Iterator[DataFrame]:
    try:
        yield frame.persist(StorageLevel.DISK_ONLY)
    finally:
        frame.unpersist()


def _counts(frame: DataFrame, key: Column) -> tuple[np.ndarray, np.ndarray]:
    """The key's values, ascending, and how many rows have each."""
    counts = frame.groupBy(key.alias("key")).count().toArrow().sort_by("key")
    return counts["key"].to_numpy(), counts["count"].to_numpy()


def _at_rank(keys: np.ndarray, counts: np.ndarray, rank: int) -> tuple[int, int]:
    """The key of the row with this rank, and the row's rank among those with that key."""
    place = np.searchsorted(counts.cumsum(), rank, side="right")
    return int(keys[place]), rank - counts[:place].sum()


def _to_facts(topic: str, amounts: pd.Series) -> pa.Table:
    keys = {"number" if amounts.index.dtype == np.int64 else "text": amounts.index.to_numpy()}
    unused = dict.fromkeys(("number", "text"), pa.nulls(len(amounts)))
    return pa.table({"topic": pa.repeat(topic, len(amounts)), **unused | keys, "amount": amounts.to_numpy()}).cast(
        _FACTS
    )


def _from_facts(facts: pa.Table) -> pd.Series:
    return pd.Series(facts["amount"].to_numpy(), facts["text" if facts["number"].null_count else "number"].to_numpy())
