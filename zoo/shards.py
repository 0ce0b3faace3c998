"""Divides a log by user through the disk, so that memory holds one part at a time."""

import itertools
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from zoo.columns import find_header, has_header
from zoo.decimals import one_of_each_form
from zoo.features import Numeric
from zoo.features.numeric import read_quantities
from zoo.reading import join_pieces, to_pandas
from zoo.spec import Spec

_BUCKETS = 4096
_MOST_FORMS = 10_000  # a column with more holds no numbers
_ROW = "\0row"  # no log's own column has this name


class Shards:
    """Parts of a log that hold whole users, as DataFrames whose index is the rows' positions in the log.

    A cell means the same whichever part it falls in.

    Args:
        pieces: The log, from `read_pieces`.
        spec: Says which columns to keep, and how they are read.
        beside: The groups of features that a table may supply instead.
        scratch: A folder with room for those columns.
        rows: About how many rows a part has. It has more if one user does.

    Attributes:
        total_rows: Those of the whole log.
    """

    def __init__(
        self, pieces: Iterable[pa.Table], spec: Spec, beside: Collection[str], scratch: Path, rows: int
    ) -> None:
        self._spec, self.total_rows = spec, 0
        self._needed, self._texts, quantities = _columns(spec, beside)
        self._forms = {name: pd.Series(dtype="str") for name in quantities}
        self._files: list[tuple[Path, np.ndarray]] = []
        for number, piece in enumerate(filter(len, pieces)):
            self._store(self._select(piece), scratch / f"{number}.arrow")
        # Parts of equal size, so that they share their batch shapes.
        starts = sum((starts for _, starts in self._files), np.zeros(_BUCKETS + 1, np.int64))
        goals = np.linspace(0, self.total_rows, -(-self.total_rows // rows) + 1)
        self._bounds = np.unique(np.searchsorted(starts, goals))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __iter__(self) -> Iterator[pd.DataFrame]:
        for first, last in itertools.pairwise(self._bounds):
            parts = (_read_rows(file, starts[first], starts[last]) for file, starts in self._files)
            shard = self._to_pandas(join_pieces(parts).sort_by(_ROW))
            for name, forms in self._forms.items():
                if len(forms):  # whether "1.250" is over a thousand may show only in another part's cells
                    shard[name] = read_quantities(pd.concat([shard[name], forms]).rename(name))[: len(shard)]
            yield shard

    def _select(self, piece: pa.Table) -> pa.Table:
        """The model's columns under the schema's names, and the rows' positions."""
        headers = piece.column_names
        names = [name for name, required in self._needed.items() if required or has_header(headers, name)]
        places = [find_header(headers, name, "the log", "The model was trained with it.") for name in names]
        positions = pa.array(np.arange(self.total_rows, self.total_rows + len(piece)))
        self.total_rows += len(piece)
        return piece.select(places).rename_columns(names).replace_schema_metadata().append_column(_ROW, positions)

    def _store(self, piece: pa.Table, file: Path) -> None:
        user = self._spec.schema.user_id
        cells = self._to_pandas(
            piece.select([name for name in piece.column_names if name in {_ROW, user.column, *self._forms}])
        )
        for name, forms in self._forms.items():
            if name in cells and cells[name].dtype == "str":
                self._forms[name] = one_of_each_form(pd.concat([forms, cells[name]])).iloc[:_MOST_FORMS]
        # By the id as the model reads it, so that all its spellings meet.
        ids = user.read(cells[user.column], self._spec.encodings["profile"][user.name].wire)
        buckets = (pd.util.hash_array(ids.values) % _BUCKETS).astype(np.int16)[ids.places]
        order = np.argsort(buckets, kind="stable")
        with pa.ipc.new_file(file, piece.schema) as writer:
            writer.write_table(piece.take(order))
        self._files.append((file, np.searchsorted(buckets[order], np.arange(_BUCKETS + 1))))

    def _to_pandas(self, table: pa.Table) -> pd.DataFrame:
        return to_pandas(table, keep_text=[*self._texts, *self._forms]).set_index(_ROW).rename_axis(None)


def _columns(spec: Spec, beside: Collection[str]) -> tuple[dict[str, bool], set[str], set[str]]:
    """Whether each column is required; those that the model takes as text; and those that hold quantities."""
    schema, texts = spec.schema, set()
    needed: dict[str | None, bool] = {}
    for group, features in schema.features.items():
        for name, feature in features.items():
            needed[feature.column] = group not in beside or feature in (schema.user_id, schema.item_id)
            if spec.encodings[group][name].wire.dtype == "string":
                texts.add(feature.column)
    needed |= dict.fromkeys([schema.time, schema.request, *(label.column for label in schema.targets.values())], True)
    readers = [*schema.targets.values(), *(each for group in schema.features.values() for each in group.values())]
    quantities = {
        each.column for each in readers if isinstance(each, Numeric) or getattr(each, "at_least", None) is not None
    }
    return {name: required for name, required in needed.items() if name}, texts, set(filter(None, quantities)) - texts


def _read_rows(file: Path, start: int, stop: int) -> pa.Table:
    """A copy, so that the file's pages leave this process's memory."""
    with pa.memory_map(str(file)) as mapped:
        return pa.ipc.open_file(mapped).read_all().slice(start, stop - start).take(np.arange(stop - start))
