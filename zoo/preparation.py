"""From a DataFrame to batches that models train on."""

from typing import Any

import pandas as pd

from zoo.arguments import require_count, require_share
from zoo.batches import DEFAULT_BATCH_SIZE
from zoo.columns import find_column, require_log
from zoo.data import Data
from zoo.disk_preparation import prepare_on_disk
from zoo.encoding import as_in, encode_features, learned, make_timelines
from zoo.feature_reader import FeatureReader
from zoo.files import Scratch
from zoo.impressions import count_repeats, read_ids, read_impressions, warn_of_repeats
from zoo.labels import learn_targets
from zoo.periods import PERIODS, Split, describe_empty
from zoo.prepared_folder import open_folder
from zoo.sampling import sample_rows
from zoo.schema import HistoryArgument, Schema
from zoo.selection import checked_histories
from zoo.shards import is_spark
from zoo.spec import Spec
from zoo.times import Clock


def prepare(
    log: pd.DataFrame | Any,
    schema: Schema,
    *,
    history: HistoryArgument | None = None,
    split: Split = (0.8, 0.1, 0.1),
    batch_size: int = DEFAULT_BATCH_SIZE,
    users: pd.DataFrame | None = None,
    items: pd.DataFrame | None = None,
    keep_negatives: float = 1.0,
    spec: Spec | None = None,
) -> Data:
    """Encodes a log, splits it, and gives each request its user's strictly earlier events.

    Vocabularies and statistics come from the training period alone. Validation and test requests see every
    earlier event, as they would in production.

    Args:
        log: One row per impression, in any order. A Spark DataFrame is prepared on its cluster, into a temporary
            folder; `zoo.prepare_on_disk` keeps the folder.
        schema: The role of each column.
        history: How many of the latest events a request sees, or a `History`, or a dict of several by name.
            Left out, it is `DEFAULT_HISTORY`, or that of `spec`.
        split: The shares of the training, validation and test periods; or the times at which the last two
            begin; or the name of a column that says "train", "valid" or "test".
        batch_size: The most examples (candidates, not requests) in a batch.
        users: A table with the user's id and the user features that the log lacks. If it also has the log's
            time column, each row of the log gets the latest values from before its own time.
        items: The same for items.
        keep_negatives: Train on this share of the rows without a positive label, weighted to keep the scores
            calibrated. Histories keep them all.
        spec: Encode the log as the model with this spec expects. Periods may then be empty.
    """
    if is_spark(log):
        scratch = Scratch()
        options: Any = {"history": history, "split": split, "batch_size": batch_size, "keep_negatives": keep_negatives}
        prepare_on_disk(log, schema, scratch.path / "data", users=users, items=items, spec=spec, **options)
        return open_folder(scratch.path / "data", owner=scratch)
    require_log(log)
    require_count("batch_size", batch_size)
    require_share("keep_negatives", keep_negatives)
    histories = checked_histories(history, schema, spec)

    clock = spec.clock if spec else Clock.learn(find_column(log, schema.time), schema.time_unit, schema.time_zone)
    ids = read_ids(log, schema)
    rows = read_impressions(log, ids, schema, clock, split)
    repeats = count_repeats(log, rows)
    rows = sample_rows(rows, schema, keep_negatives)
    why_empty = {
        name: describe_empty(name, split, schema.time, clock, rows.moment)
        for number, name in enumerate(PERIODS)
        if not (rows.scored & (rows.period == number)).any()
    }
    if why_empty and not spec:
        raise ValueError(next(iter(why_empty.values())))

    reader = FeatureReader(log, ids, rows, schema, clock, (users, items), spec)
    encodings, columns = encode_features(reader, rows, schema, as_in(spec) if spec else learned(rows, clock))
    if not spec:
        targets = learn_targets(schema.targets, rows.labels[rows.period == 0], rows.weight[rows.period == 0], clock)
        spec = Spec(schema, histories, clock, encodings, targets)
    timelines = make_timelines(spec, rows, columns)
    del ids, rows, columns, reader
    warn_of_repeats(repeats)
    return Data(
        spec, [timelines], log.index, batch_size, why_empty, repeats, {"log": log, "users": users, "items": items}
    )
