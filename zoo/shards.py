"""Divides a log by user through the disk, so that memory holds one part at a time."""

import collections
import itertools
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zoo.columns import find_header, has_header
from zoo.decimals import one_of_each_form
from zoo.features import Numeric
from zoo.features.numeric import read_quantities
from zoo.reading import PIECE_ROWS, join_pieces, narrow_text, to_pandas
from zoo.schema import Schema

ROWS_IN_MEMORY = 1_000_000
_BUCKETS = 2**14
_MOST_FORMS = 10_000  # a column with more holds no numbers
_ROW = "\0row"  # no log's own column has this name


class Shards:
    """Parts of a log that hold whole users, as DataFrames whose index is the rows' positions in the log.

    A cell means the same whichever part it falls in.

    Args:
        pieces: The log, from `read_pieces`.
        schema: Says which columns to keep, apart from the weight's.
        tables: Any user table and any item table, whose features the log may lack.
        scratch: A folder with room for those columns.
        rows: About how many rows a part has. It has more if one user does.
        extra: Further columns to keep.
        texts: Columns to leave as text, even if all their cells look like numbers.

    Attributes:
        total_rows: Those of the whole log.
    """

    def __init__(
        self,
        pieces: Iterable[pa.Table],
        schema: Schema,
        tables: tuple[pd.DataFrame | None, pd.DataFrame | None],
        scratch: Path,
        rows: int,
        extra: Collection[str] = (),
        texts: Collection[str] = (),
    ) -> None:
        self._user, self.total_rows = schema.user_id.column, 0
        self._needed = _columns(schema, tables) | dict.fromkeys(extra, True)
        self._forms = {name: pd.Series(dtype="str") for name in _quantities(schema)}
        self._types: dict[str, set[pa.DataType]] = collections.defaultdict(set)  # that each piece alone would give
        self._types.update({name: {pa.string()} for name in texts})
        self._files: list[tuple[Path, np.ndarray]] = []
        for number, piece in enumerate(_joined(map(self._select, filter(len, pieces)), min(rows, PIECE_ROWS))):
            self._note_spellings(piece)
            self._store(piece, scratch / f"{number}.arrow")
        if not self.total_rows:
            raise ValueError("The log has no rows. Check the file or the filter that it came from.")
        # Parts of equal size, so that they share their batch shapes.
        starts = sum((starts for _, starts in self._files), np.zeros(_BUCKETS + 1, np.int64))
        goals = np.linspace(0, self.total_rows, -(-self.total_rows // rows) + 1)
        self._bounds = np.unique(np.searchsorted(starts, starts[np.searchsorted(starts, goals)]))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __iter__(self) -> Iterator[pd.DataFrame]:
        return self.only(self._needed)

    def only(self, names: Collection[str]) -> Iterator[pd.DataFrame]:
        """The parts, with these columns alone."""
        for first, last in itertools.pairwise(self._bounds):
            parts = (_read_rows(file, starts[first], starts[last], {*names, _ROW}) for file, starts in self._files)
            yield self._to_pandas(join_pieces(parts).sort_by(_ROW))

    def _select(self, piece: pa.Table) -> pa.Table:
        """The schema's columns under its names, and the rows' positions."""
        headers = piece.column_names
        names = [name for name, required in self._needed.items() if required or has_header(headers, name)]
        places = [find_header(headers, name, "the log", "The schema needs it.") for name in names]
        positions = pa.array(np.arange(self.total_rows, self.total_rows + len(piece)))
        self.total_rows += len(piece)
        piece = piece.select(places).rename_columns(names).replace_schema_metadata()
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
        buckets = _buckets(piece[self._user].combine_chunks())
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


def _columns(schema: Schema, tables: tuple[pd.DataFrame | None, pd.DataFrame | None]) -> dict[str, bool]:
    """Whether the log must have each."""
    beside = [group for group, table in zip(("profile", "items"), tables, strict=True) if table is not None]
    needed: dict[str | None, bool] = {
        feature.column: group not in beside or feature in (schema.user_id, schema.item_id)
        for group, features in schema.features.items()
        for feature in features.values()
    }
    needed |= dict.fromkeys([schema.time, schema.request, *(label.column for label in schema.targets.values())], True)
    return {name: required for name, required in needed.items() if name}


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
