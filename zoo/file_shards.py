"""Divides a log by user through the disk, so that memory holds one part at a time."""

import collections
import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zoo.columns import NO_ROWS
from zoo.decimals import one_of_each_form
from zoo.evidence import Evidence
from zoo.feature_reader import Tables
from zoo.features import Numeric
from zoo.features.numeric import read_quantities
from zoo.impressions import read_times
from zoo.reading import PIECE_ROWS, join_pieces, narrow_text, read_pieces, to_pandas
from zoo.schema import Schema
from zoo.shard_work import ShardWork
from zoo.shards import needed_columns
from zoo.spec import Spec
from zoo.times import Clock

_BUCKETS = 2**14
_MOST_FORMS = 10_000  # a column with more holds no numbers
_ROW = "\0row"  # no log's own column has this name


class FileShards:
    """Parts of a log that hold whole users, as DataFrames whose index is the rows' positions in the log.

    A cell means the same whichever part it falls in.

    Args:
        log: A path, as for `read_log`, and `columns` its names if it has no header.
        schema: Says which columns to keep, apart from the weight's.
        tables: Any user table and any item table, whose features the log may lack.
        scratch: A folder with room for those columns.
        rows: About how many rows a part has. It has more if one user does.
        extra: Further columns to keep.
        spec: What it holds as text stays text, even if all the cells look like numbers.

    Attributes:
        total_rows: Those of the whole log.
    """

    def __init__(
        self,
        log: str | os.PathLike[str],
        columns: Sequence[str] | None,
        schema: Schema,
        tables: Tables,
        scratch: Path,
        rows: int,
        extra: Collection[str] = (),
        spec: Spec | None = None,
    ) -> None:
        self._schema, self._tables, self._extra, self._scratch = schema, tables, extra, scratch
        self.total_rows, pieces = 0, read_pieces(log, columns, PIECE_ROWS)
        self._forms = {name: pd.Series(dtype="str") for name in _quantities(schema)}
        self._types: dict[str, set[pa.DataType]] = collections.defaultdict(set)  # that each piece alone would give
        self._types.update({name: {pa.string()} for name in (_texts(spec) if spec else ())})
        self._files: list[tuple[Path, np.ndarray]] = []
        for number, piece in enumerate(_joined(map(self._select, filter(len, pieces)), min(rows, PIECE_ROWS))):
            self._note_spellings(piece)
            self._store(piece, scratch / f"{number}.arrow")
        if not self.total_rows:
            raise ValueError(NO_ROWS)
        # Parts of equal size, so that they share their batch shapes.
        starts = sum((starts for _, starts in self._files), np.zeros(_BUCKETS + 1, np.int64))
        goals = np.linspace(0, self.total_rows, -(-self.total_rows // rows) + 1)
        self._bounds = np.unique(np.searchsorted(starts, starts[np.searchsorted(starts, goals)]))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __iter__(self) -> Iterator[pd.DataFrame]:
        return self._only(list(self._types))

    def some_times(self) -> pd.Series:
        return next(self._only([self._schema.time]))[self._schema.time]

    def moments_at(self, ranks: np.ndarray, clock: Clock) -> np.ndarray:
        schema, start = self._schema, 0
        moments = np.memmap(self._scratch / "moments", np.int64, "w+", shape=self.total_rows)
        for log in self._only([schema.time, *([schema.user_id.column, schema.request] if schema.request else [])]):
            moments[start : start + len(log)] = read_times(log, schema, clock)[1]
            start += len(log)
        moments.partition(ranks)
        return np.array(moments[ranks])

    def survey(self, work: ShardWork) -> Evidence:
        return Evidence.joined(map(work.survey, self))

    def encode(self, work: ShardWork) -> Iterator[tuple[bytes, int]]:
        return map(work.encode, self)

    def _only(self, names: Collection[str]) -> Iterator[pd.DataFrame]:
        """The parts, with these columns alone."""
        for first, last in itertools.pairwise(self._bounds):
            parts = (_read_rows(file, starts[first], starts[last], {*names, _ROW}) for file, starts in self._files)
            yield self._to_pandas(join_pieces(parts).sort_by(_ROW))

    def _select(self, piece: pa.Table) -> pa.Table:
        """The schema's columns under its names, and the rows' positions."""
        places = needed_columns(piece.column_names, self._schema, self._tables, self._extra)
        positions = pa.array(np.arange(self.total_rows, self.total_rows + len(piece)))
        self.total_rows += len(piece)
        piece = piece.select(list(places.values())).rename_columns(list(places)).replace_schema_metadata()
        # Each part would otherwise read every piece's whole dictionary.
        plain = [
            each.with_type(each.type.value_type) if pa.types.is_dictionary(each.type) else each for each in piece.schema
        ]
        return piece.cast(pa.schema(plain)).append_column(_ROW, positions)

    def _note_spellings(self, piece: pa.Table) -> None:
        for name, column in zip(piece.column_names, narrow_text(piece, self._forms).columns, strict=True):
            self._types[name].add(column.type)
            if name in self._forms and column.type in (pa.string(), pa.large_string()):
                cells = column.to_pandas().set_axis(piece[_ROW].to_numpy())
                self._forms[name] = one_of_each_form(pd.concat([self._forms[name], cells])).iloc[:_MOST_FORMS]

    def _store(self, piece: pa.Table, file: Path) -> None:
        buckets = _buckets(piece[self._schema.user_id.column].combine_chunks())
        order = np.argsort(buckets, kind="stable")
        with pa.ipc.new_file(file, piece.schema) as writer:
            writer.write_table(piece.take(order).combine_chunks())
        self._files.append((file, np.searchsorted(buckets[order], np.arange(_BUCKETS + 1)).astype(np.int32)))

    def _to_pandas(self, table: pa.Table) -> pd.DataFrame:
        for place, name in enumerate(table.column_names):
            if self._types[name] == {pa.int64()}:  # which spares checking each cell again
                table = table.set_column(place, name, table[name].cast(pa.int64()))
        texts = [name for name, types in self._types.items() if pa.string() in types]
        shard = to_pandas(narrow_text(table, texts)).set_index(_ROW).rename_axis(None)
        for name, forms in self._forms.items():
            if name in shard and len(forms):  # whether "1.250" is over a thousand may show only in another part
                shard[name] = read_quantities(pd.concat([shard[name], forms]).rename(name))[: len(shard)]
        return shard


def _joined(pieces: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    """Many small files become few pieces, since each part reads from every piece."""
    waiting, size = [], 0
    for piece in pieces:
        waiting.append(piece)
        if (size := size + len(piece)) >= rows:
            yield join_pieces(waiting)
            waiting, size = [], 0
    if waiting:
        yield join_pieces(waiting)


def _buckets(users: pa.Array) -> np.ndarray:
    """Spellings that may be read as one id, such as 7 and 7.0, get one bucket."""
    encoded = pc.dictionary_encode(users, null_encoding="encode")
    names = encoded.dictionary
    if pa.types.is_floating(names.type):
        names = names.cast(pa.int64(), safe=False)
    if "binary" not in str(names.type):
        names = pc.replace_substring_regex(pc.utf8_lower(names.cast(pa.large_string())), r"[.,]0$", "")
    hashes = pd.util.hash_array(names.cast(pa.large_binary()).fill_null(b"").to_numpy(False), categorize=False)
    return (hashes % _BUCKETS).astype(np.int16)[encoded.indices.to_numpy()]


def _texts(spec: Spec) -> list[str]:
    return [
        feature.column
        for group, features in spec.schema.features.items()
        for name, feature in features.items()
        if spec.encodings[group][name].wire.dtype == "string"
    ]


def _quantities(schema: Schema) -> set[str]:
    """The columns that are read as numbers and as nothing else."""
    readers = [*schema.targets.values(), *(each for group in schema.features.values() for each in group.values())]
    numeric = [isinstance(each, Numeric) or getattr(each, "at_least", None) is not None for each in readers]
    others = {each.column for each, chosen in zip(readers, numeric, strict=True) if not chosen}
    return {each.column for each in readers if each.column and each.column not in others}


def _read_rows(file: Path, start: int, stop: int, names: Collection[str]) -> pa.Table:
    """A copy, so that the file's pages leave this process's memory."""
    with pa.memory_map(str(file)) as mapped:
        table = pa.ipc.open_file(mapped).read_all()
        table = table.select([name for name in table.column_names if name in names])
        return table.slice(start, stop - start).take(np.arange(stop - start))
