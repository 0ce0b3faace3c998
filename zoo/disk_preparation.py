"""From a log too large for memory to a prepared folder, a shard of users at a time."""

import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from zoo.arguments import require_count, require_share
from zoo.encoding import as_in, encode_features, make_timelines, read_features
from zoo.evidence import Counts, Outcomes, Sample, Totals
from zoo.feature_reader import FeatureReader
from zoo.features import Category, Column, Wire
from zoo.impressions import Impressions, count_repeats, read_ids, read_impressions, read_times
from zoo.periods import PERIODS, Split, period_starts
from zoo.preparation import DEFAULT_BATCH_SIZE, DEFAULT_HISTORY, Data, checked_histories
from zoo.prepared_folder import drafted, load, write_description, write_shard
from zoo.reading import PIECE_ROWS, read_pieces
from zoo.sampling import sample_rows
from zoo.schema import History, HistoryArgument, Schema
from zoo.shards import ROWS_IN_MEMORY, Shards
from zoo.spec import Spec
from zoo.times import Clock


def prepare_on_disk(
    log: str | os.PathLike[str],
    schema: Schema,
    out: str | os.PathLike[str],
    *,
    columns: Sequence[str] | None = None,
    history: HistoryArgument = DEFAULT_HISTORY,
    split: Split = (0.8, 0.1, 0.1),
    batch_size: int = DEFAULT_BATCH_SIZE,
    users: pd.DataFrame | None = None,
    items: pd.DataFrame | None = None,
    keep_negatives: float = 1.0,
    rows_in_memory: int = ROWS_IN_MEMORY,
    overwrite: bool = False,
) -> Data:
    """`zoo.prepare` for a log's files, in bounded memory. It writes the folder `out`, and returns `zoo.load(out)`.

    Args:
        log: A path, as for `zoo.read_log`, and `columns` its names if it has no header.
        schema, history, split, batch_size, users, items, keep_negatives: As for `zoo.prepare`.
        out: It appears only once it is complete.
        rows_in_memory: About how many rows a shard has.
        overwrite: Replace prepared data in `out`.
    """
    folder, histories = Path(out).expanduser().resolve(), checked_histories(history, schema)
    require_count("batch_size", batch_size)
    require_count("rows_in_memory", rows_in_memory)
    require_share("keep_negatives", keep_negatives)
    if not isinstance(log, str | os.PathLike):
        raise ValueError(f"`log` must be a path, not a {type(log).__name__}. zoo.prepare takes a log in memory.")

    with drafted(folder, overwrite) as draft:
        scratch = draft.parent
        extra = [each for each in (schema.weight, split) if isinstance(each, str)]
        shards = Shards(read_pieces(log, columns, PIECE_ROWS), schema, (users, items), scratch, rows_in_memory, extra)
        passes = _Passes(shards, schema, split, (users, items), keep_negatives, scratch)
        spec, debuts = passes.learn(histories)
        repeats = passes.write(spec, debuts, draft)
        write_description(
            draft, spec, rows=shards.total_rows, shards=len(shards), batch_size=batch_size, repeats=repeats
        )
    return load(folder)


class _Passes:
    """Reads the shards once for the periods, once to learn the spec, and once to encode them."""

    def __init__(
        self,
        shards: Shards,
        schema: Schema,
        split: Split,
        tables: tuple[pd.DataFrame | None, pd.DataFrame | None],
        keep_negatives: float,
        scratch: Path,
    ) -> None:
        self._shards, self._schema, self._tables, self._keep_negatives = shards, schema, tables, keep_negatives
        self._clock = Clock.learn(next(shards.only([schema.time]))[schema.time], schema.time_unit, schema.time_zone)
        self._asked = split
        moments = functools.partial(self._moments, scratch / "moments")
        self._split = split if isinstance(split, str) else period_starts(split, self._clock, moments)

    def learn(self, histories: dict[str, History]) -> tuple[Spec, pd.Series]:
        """The spec, and each item's first moment by its id. An item's place there is its number in all shards."""
        schema, wires = self._schema, dict[tuple[str, str], Wire]()
        evidence: dict[tuple[str, str], Counts | Sample] = {}
        debuts, outcomes, sizes = Totals("min"), Outcomes(), np.zeros(len(PERIODS), np.int64)
        for log, item_ids, rows, reader in self._read(None):
            real = ~rows.drawn
            debuts.add(pd.Series(rows.moment[real]).groupby(rows.item[real]).min().set_axis(item_ids.values))
            sizes += np.bincount(rows.period[rows.scored], minlength=len(PERIODS))
            training = rows.period == 0
            outcomes.add(rows.labels[training], rows.weight[training])
            for group, feature, raw, wire in read_features(reader, rows, schema):
                if wires.setdefault(key := (group, feature.name), wire) != wire:
                    raise ValueError(f"Column {feature.column!r} is not of one type throughout. Save it as one.")
                if group == "items" and not real.all() and len(self._shards) > 1 and feature.column in log:
                    _require_steady(feature.read(log[feature.column], wire), wire, item_ids, feature.column)
                if isinstance(feature, Category) or wire.dtype == "float32":
                    found = evidence.setdefault(key, Counts() if isinstance(feature, Category) else Sample())
                    found.add(raw.take(training & real))
        if not sizes.all():
            raise ValueError(
                f"The {PERIODS[sizes.argmin()]} period is empty with split={self._asked!r}. Choose a split that leaves "
                "rows in each period."
            )
        unused = Column.of(np.zeros(0))  # by a hashed or a calendar feature
        encodings = {
            group: {
                name: feature.learn(
                    evidence[group, name].column() if (group, name) in evidence else unused,
                    wires[group, name],
                    self._clock,
                )
                for name, feature in features.items()
            }
            for group, features in schema.features.items()
        }
        return Spec(schema, histories, self._clock, encodings, outcomes.targets(schema, self._clock)), debuts.merged()

    def write(self, spec: Spec, debuts: pd.Series, folder: Path) -> int:
        """Returns how many rows repeat another."""
        repeats = 0
        for number, (log, item_ids, rows, reader) in enumerate(self._read(spec)):
            repeats += count_repeats(log, rows.take(np.arange(len(log))))
            numbers = debuts.index.get_indexer(item_ids.values).astype(np.int32)
            reader.debuts = debuts.to_numpy()[numbers[rows.item]]
            timelines = make_timelines(spec, rows, encode_features(reader, rows, spec.schema, as_in(spec))[1])
            rows, positions = timelines.rows, log.index.to_numpy()
            item = numbers[rows.item]
            write_shard(
                folder,
                number,
                rows.replace(row=positions[rows.row], item_row=positions[rows.item_row], item=item),
                timelines.columns,
            )
        return repeats

    def _read(self, spec: Spec | None) -> Iterator[tuple[pd.DataFrame, Column, Impressions, FeatureReader]]:
        for log in self._shards:
            ids = read_ids(log, self._schema)
            rows = read_impressions(log, ids, self._schema, self._clock, self._split)
            rows = sample_rows(rows, self._schema, self._keep_negatives)
            yield log, ids["items"], rows, FeatureReader(log, ids, rows, self._schema, self._clock, *self._tables, spec)

    def _moments(self, file: Path) -> np.ndarray:
        """On disk, since there is one for each row."""
        schema, start = self._schema, 0
        moments = np.memmap(file, np.int64, "w+", shape=self._shards.total_rows)
        for log in self._shards.only(
            [schema.time, *([schema.user_id.column, schema.request] if schema.request else [])]
        ):
            moments[start : start + len(log)] = read_times(log, schema, self._clock)[1]
            start += len(log)
        return moments


def _require_steady(values: Column, wire: Wire, items: Column, name: str) -> None:
    """A drawn negative copies a row of its own shard, which may be much older or newer than its request."""
    present = ~values.map(wire.is_missing)[:]
    firsts = values.values.reshape(len(values.values), -1)[values.places[present], 0]
    if pd.DataFrame({"item": items.places[present], "value": firsts}).drop_duplicates()["item"].duplicated().any():
        raise ValueError(
            f"Column {name!r} changes over time for an item, so a drawn negative could get a value from the future. "
            "Give it in an item table with the log's time column instead."
        )
