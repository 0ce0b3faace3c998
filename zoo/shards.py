"""Divides a log by user through the disk, so that memory holds one part at a time."""

import itertools
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from zoo.columns import find_header
from zoo.features import Feature, Wire
from zoo.reading import join_pieces, to_pandas

_BUCKETS = 4096
_ROW = "\0row"  # no log's own column has this name


class Shards:
    """Parts of a log that hold whole users. Each has the rows' positions in the log as its index.

    Args:
        pieces: The log, from `read_pieces`.
        user: The user's id, and `wire` how it is read, so that all its spellings meet in one part.
        scratch: A folder with room for the log.
        rows: About how many rows a part has. It has more if one user does.

    Attributes:
        total_rows: Those of the whole log.
    """

    def __init__(self, pieces: Iterable[pa.Table], user: Feature, wire: Wire, scratch: Path, rows: int) -> None:
        self.total_rows = 0
        self._files: list[tuple[Path, np.ndarray]] = []
        for number, piece in enumerate(filter(len, pieces)):
            positions = np.arange(self.total_rows, self.total_rows + len(piece))
            self.total_rows += len(piece)
            column = find_header(piece.column_names, user.column, "the log", "The model was trained with it.")
            cells = (
                to_pandas(piece.select([column]), [user.column] * (wire.dtype == "string"))
                .iloc[:, 0]
                .set_axis(positions)
            )
            ids = user.read(cells, wire)
            buckets = (pd.util.hash_array(ids.values) % _BUCKETS).astype(np.int16)[ids.places]
            order, file = np.argsort(buckets, kind="stable"), scratch / f"{number}.arrow"
            piece = piece.append_column(_ROW, pa.array(positions)).take(order)
            with pa.ipc.new_file(file, piece.schema) as writer:
                writer.write_table(piece)
            self._files.append((file, np.searchsorted(buckets[order], np.arange(_BUCKETS + 1))))
        # Parts of equal size, so that they share their batch shapes.
        starts = sum((starts for _, starts in self._files), np.zeros(_BUCKETS + 1, np.int64))
        goals = np.linspace(0, self.total_rows, -(-self.total_rows // rows) + 1)
        self._bounds = np.unique(np.searchsorted(starts, goals))

    def read(self, keep_text: Collection[str]) -> Iterator[pd.DataFrame]:
        """The columns in `keep_text` are never taken for numbers, as they might be in one part and not in another."""
        for first, last in itertools.pairwise(self._bounds):
            parts = (_read_rows(file, starts[first], starts[last]) for file, starts in self._files)
            yield to_pandas(join_pieces(parts).sort_by(_ROW), keep_text).set_index(_ROW).rename_axis(None)


def _read_rows(file: Path, start: int, stop: int) -> pa.Table:
    """A copy, so that the file's pages leave this process's memory."""
    with pa.memory_map(str(file)) as mapped:
        return pa.ipc.open_file(mapped).read_all().slice(start, stop - start).take(np.arange(stop - start))
