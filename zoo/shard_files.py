"""A shard of encoded timelines as an Arrow file."""

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from zoo.batches import SHARDS_AT_ONCE
from zoo.features import Column
from zoo.impressions import Impressions
from zoo.spec import Spec
from zoo.timelines import Timelines


def shard_bytes(rows: Impressions, columns: dict[str, dict[str, Column]]) -> bytes:
    arrays = {name: _to_arrow(values) for name, values in vars(rows).items()}
    if rows.moment is rows.time:
        del arrays["moment"]
    for group, named in columns.items():
        for name, column in named.items():
            if group == "items" or column is not columns["items"].get(name):  # a candidate's item is mostly an event's
                compact = column.compact()
                arrays[f"{group}/{name}"] = pa.DictionaryArray.from_arrays(compact.places, _to_arrow(compact.values))
    table, sink = pa.table(arrays), pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as file:
        file.write_table(table)
    return sink.getvalue().to_pybytes()


def write_shards(folder: Path, shards: Iterable[tuple[bytes, int]]) -> tuple[int, int]:
    """Takes each shard's bytes and its number of repeated rows. Returns how many shards and such rows there are."""
    repeats = []
    for number, (content, repeated) in enumerate(shards):
        _file(folder, number).write_bytes(content)
        repeats.append(repeated)
    return len(repeats), sum(repeats)


class ShardFiles(Sequence[Timelines]):
    """Reads each of a folder's shards when it is needed, and keeps the latest few.

    Args:
        owner: A temporary folder, which then lives as long as these shards do.
    """

    def __init__(self, folder: Path, spec: Spec, count: int, owner: object = None) -> None:
        self._owner = owner
        # The stamps tell if the folder has been prepared anew, whose shards would not suit the spec.
        self._files = [(file, _stamp(file)) for file in (_file(folder, number) for number in range(count))]
        self._read = functools.lru_cache(SHARDS_AT_ONCE)(functools.partial(_read_shard, spec))

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, number: Any) -> Any:
        return self._read(*self._files[number])


def _read_shard(spec: Spec, file: Path, stamp: int | None) -> Timelines:
    try:
        with pa.OSFile(str(file)) as source:
            stored = pa.ipc.open_file(source).get_batch(0)
    except (OSError, pa.ArrowException) as error:
        if _stamp(file) == stamp:
            raise ValueError(f"Cannot read {file}: {error}\nPrepare the log again.") from error
    if _stamp(file) != stamp:
        raise ValueError(f"{file.parent} has been removed or prepared again since it was opened. Load it again.")
    fields = {name: _to_numpy(stored[name]) for name in stored.schema.names if "/" not in name}
    columns: dict[str, dict[str, Column]] = {group: {} for group in (*spec.encodings, "feedback")}
    for group, _, name in (each.partition("/") for each in stored.schema.names if "/" in each):
        values = stored[f"{group}/{name}"]
        columns[group][name] = Column(_to_numpy(values.dictionary), values.indices.to_numpy())
    columns["candidates"] = columns["items"] | columns["candidates"]
    return Timelines(spec, Impressions(**{"moment": fields["time"]} | fields), columns)


def _stamp(file: Path) -> int | None:
    return file.stat().st_mtime_ns if file.exists() else None


def _file(folder: Path, number: int) -> Path:
    return folder / f"shard-{number:05}.arrow"


def _to_arrow(values: np.ndarray) -> pa.Array:
    flat = pa.array(np.ascontiguousarray(values).ravel())
    return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])


def _to_numpy(values: pa.Array) -> np.ndarray:
    if isinstance(values, pa.FixedSizeListArray):
        return values.flatten().to_numpy().reshape(len(values), -1)
    return values.to_numpy(zero_copy_only=False)
