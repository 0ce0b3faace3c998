"""Scores a whole log from its files, in bounded memory."""

import dataclasses
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from rich.console import Console
from rich.progress import track

from zoo.arguments import require_count
from zoo.batches import DEFAULT_BATCH_SIZE, Batches
from zoo.encoding import as_in, encode_features, make_timelines
from zoo.feature_reader import FeatureReader, Tables
from zoo.file_shards import FileShards
from zoo.files import ROWS_IN_MEMORY, inert, staged
from zoo.impressions import read_ids, read_impressions
from zoo.models import Ranker
from zoo.prepared_folder import load
from zoo.reading import PIECE_ROWS, is_prepared
from zoo.spec import Spec
from zoo.timelines import Timelines

_WRITERS = {".parquet": pq.ParquetWriter, ".csv": pyarrow.csv.CSVWriter}


def score_log(
    model: Ranker,
    log: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    columns: Sequence[str] | None = None,
    users: pd.DataFrame | None = None,
    items: pd.DataFrame | None = None,
    rows_in_memory: int = ROWS_IN_MEMORY,
    verbose: bool = False,
) -> int:
    """Scores each row with its user's earlier rows as the history, as `zoo.predict` would, and returns their number.

    The log passes through the temporary folder, divided by user.

    Args:
        model: A trained ranker.
        log: A path, as for `zoo.read_log`, and `columns` its names if it has no header. Or the folder from
            `zoo prepare` that has the model's spec.
        out: A .parquet or .csv file. It gets `row`, the 0-based position in the log, and a column for each label.
        users, items: Tables, as for `zoo.prepare`.
        rows_in_memory: About how many rows to hold at a time.
        verbose: Show the progress.
    """
    spec, file = model.spec, Path(out).expanduser()
    require_count("rows_in_memory", rows_in_memory)
    if (suffix := file.suffix.lower()) not in _WRITERS:
        raise ValueError(f"The scores go to a .parquet or .csv file, not {str(out)!r}.")
    if "row" in spec.targets:
        raise ValueError("Label 'row' has the name of a column of the scores. Train with another name for it.")
    if file.resolve() == Path(log).expanduser().resolve():
        raise ValueError(f"The scores would replace the log {str(log)!r}. Choose another file for them.")
    names = ["row", *(map(inert, spec.targets) if suffix == ".csv" else spec.targets)]
    schema = pa.schema(zip(names, [pa.int64(), *[pa.float32()] * len(spec.targets)], strict=True))
    with tempfile.TemporaryDirectory() as scratch, staged(file.parent) as folder:
        if is_prepared(log):
            data = load(log)
            if difference := spec.difference(data.spec):
                raise ValueError(
                    f"{str(log)!r} was not prepared for this model: it has {difference}. Give the log itself."
                )
            rows, count = len(data.index), len(data.shards)
            parts = (_examples(shard.scoring(~shard.rows.drawn), data.index) for shard in data.shards)
        else:
            shards = FileShards(log, columns, spec.schema, (users, items), Path(scratch), rows_in_memory, spec=spec)
            rows, count = shards.total_rows, len(shards)
            parts = (_examples(_encode(shard, spec, (users, items)), shard.index) for shard in shards)
        scores = np.memmap(Path(scratch, "scores"), np.float32, "w+", shape=(rows, len(spec.targets)))
        for batches in track(parts, "Scoring", count, console=Console(stderr=True, quiet=not verbose), transient=True):
            scores[batches.index] = np.column_stack([*model.predict(batches, verbose=0).values()])
        with _WRITERS[suffix](folder / file.name, schema) as writer:
            for piece in _numbered(scores):
                writer.write_table(pa.table(piece, schema=schema))
    return rows


def _encode(log: pd.DataFrame, spec: Spec, tables: Tables) -> Timelines:
    """Nothing is learned, drawn, weighted or left out."""
    schema = dataclasses.replace(spec.schema, weight=None)
    ids = read_ids(log, schema)
    rows = read_impressions(log, ids, schema, spec.clock, (0, 0, 1))
    reader = FeatureReader(log, ids, rows, schema, spec.clock, tables, spec)
    return make_timelines(spec, rows, encode_features(reader, rows, schema, as_in(spec))[1])


def _examples(timelines: Timelines, index: pd.Index) -> Batches:
    return Batches(timelines.spec, [timelines], lambda shard: shard.rows.scored, DEFAULT_BATCH_SIZE, index)


def _numbered(scores: np.ndarray) -> Iterator[list[np.ndarray]]:
    for start in range(0, len(scores), PIECE_ROWS):
        piece = np.array(scores[start : start + PIECE_ROWS])
        yield [start + np.arange(len(piece)), *piece.T]
