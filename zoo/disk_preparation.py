"""From a log too large for memory to a prepared folder, a shard of users at a time."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from zoo.arguments import require_count, require_share
from zoo.batches import DEFAULT_BATCH_SIZE
from zoo.data import Data
from zoo.file_shards import FileShards
from zoo.files import ROWS_IN_MEMORY
from zoo.impressions import warn_of_repeats
from zoo.periods import PERIODS, Split, period_starts
from zoo.prepared_folder import describe_empty, drafted, load, write_description
from zoo.schema import HistoryArgument, Schema
from zoo.selection import checked_histories
from zoo.shard_files import write_shards
from zoo.shard_work import ShardWork
from zoo.shards import Shards, is_spark
from zoo.spec import Spec
from zoo.times import Clock


def prepare_on_disk(
    log: str | os.PathLike[str] | Any,
    schema: Schema,
    out: str | os.PathLike[str],
    *,
    columns: Sequence[str] | None = None,
    history: HistoryArgument | None = None,
    split: Split = (0.8, 0.1, 0.1),
    batch_size: int = DEFAULT_BATCH_SIZE,
    users: pd.DataFrame | None = None,
    items: pd.DataFrame | None = None,
    keep_negatives: float = 1.0,
    spec: Spec | None = None,
    rows_in_memory: int = ROWS_IN_MEMORY,
    overwrite: bool = False,
) -> Data:
    """`zoo.prepare` in bounded memory. It writes the folder `out`, and returns `zoo.load(out)`.

    Args:
        log: A Spark DataFrame; or a path, as for `zoo.read_log`, and `columns` its names if it has no header.
        schema, history, split, batch_size, users, items, keep_negatives, spec: As for `zoo.prepare`.
        out: It appears only once it is complete.
        rows_in_memory: About how many rows a shard has.
        overwrite: Replace prepared data in `out`.
    """
    folder, tables = Path(out).expanduser().resolve(), (users, items)
    histories = checked_histories(history, schema, spec)
    require_count("batch_size", batch_size)
    require_count("rows_in_memory", rows_in_memory)
    require_share("keep_negatives", keep_negatives)
    if not (is_spark(log) or isinstance(log, str | os.PathLike)):
        raise ValueError(
            f"`log` must be a path or a Spark DataFrame, not a {type(log).__name__}. zoo.prepare takes a log in memory."
        )

    extra = [each for each in (schema.weight, split) if isinstance(each, str)]
    with drafted(folder, overwrite) as draft, contextlib.ExitStack() as stack:
        shards: Shards
        if is_spark(log):
            from zoo.spark import SparkShards

            shards = stack.enter_context(SparkShards(log, schema, tables, rows_in_memory, extra))
        else:
            shards = FileShards(log, columns, schema, tables, draft.parent, rows_in_memory, extra, spec)
        clock = spec.clock if spec else Clock.learn(shards.some_times(), schema.time_unit, schema.time_zone)
        starts = split
        if not isinstance(split, str):
            starts = period_starts(split, clock, shards.total_rows, lambda ranks: shards.moments_at(ranks, clock))
        work = ShardWork(schema, clock, starts, tables, keep_negatives, shards.total_rows, spec)
        evidence = shards.survey(work)
        sizes = np.sum([sample.sizes for sample in evidence.samples], axis=0)
        empty = [name for name, size in zip(PERIODS, sizes, strict=True) if not size]
        if empty and not spec:
            raise ValueError(f"{describe_empty(empty[0])} Received: {split=}")
        spec = spec or evidence.spec(schema, histories, clock)
        count, repeats = write_shards(draft, shards.encode(work.knowing(spec, evidence)))
        facts = {"rows": shards.total_rows, "shards": count, "batch_size": batch_size, "repeats": repeats}
        write_description(draft, spec, **facts, empty_periods=empty)
    warn_of_repeats(repeats)
    return load(folder)
