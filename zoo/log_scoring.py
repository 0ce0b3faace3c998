"""Scores a whole log from its files, in bounded memory."""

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
from zoo.files import inert, staged
from zoo.models import Ranker
from zoo.preparation import encode_rows
from zoo.reading import PIECE_ROWS, read_pieces
from zoo.shards import ROWS_IN_MEMORY, Shards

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
        log: A path, as for `zoo.read_log`, and `columns` its names if it has no header.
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
    texts = [
        feature.column
        for group, features in spec.schema.features.items()
        for name, feature in features.items()
        if spec.encodings[group][name].wire.dtype == "string"
    ]
    with tempfile.TemporaryDirectory() as scratch, staged(file.parent) as folder:
        shards = Shards(
            read_pieces(log, columns, PIECE_ROWS),
            spec.schema,
            (users, items),
            Path(scratch),
            rows_in_memory,
            texts=texts,
        )
        scores = np.memmap(Path(scratch, "scores"), np.float32, "w+", shape=(shards.total_rows, len(spec.targets)))
        for shard in track(shards, "Scoring", console=Console(stderr=True, quiet=not verbose), transient=True):
            batches = encode_rows(shard, spec, users, items)
            scores[batches.index] = np.column_stack([*model.predict(batches, verbose=0).values()])
        with _WRITERS[suffix](folder / file.name, schema) as writer:
            for piece in _numbered(scores):
                writer.write_table(pa.table(piece, schema=schema))
    return shards.total_rows


def _numbered(scores: np.ndarray) -> Iterator[list[np.ndarray]]:
    for start in range(0, len(scores), PIECE_ROWS):
        piece = np.array(scores[start : start + PIECE_ROWS])
        yield [start + np.arange(len(piece)), *piece.T]
