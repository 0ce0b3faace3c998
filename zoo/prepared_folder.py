"""A prepared log on disk: JSON that describes it, and an Arrow file for each shard of users."""

import contextlib
import functools
import glob
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from zoo.arguments import require_count
from zoo.batches import SHARDS_AT_ONCE, Batches, in_period
from zoo.configs import require_format
from zoo.features import Column
from zoo.files import flush
from zoo.impressions import Impressions
from zoo.periods import PERIODS
from zoo.preparation import Data
from zoo.reading import PREPARED
from zoo.spec import Spec
from zoo.timelines import Timelines

FORMAT = 1


def load(path: str | os.PathLike[str], *, batch_size: int | None = None) -> Data:
    """Opens a folder from `zoo prepare` as `zoo.prepare` would have returned it. Shards are read as they are needed.

    Args:
        path: The folder.
        batch_size: Left out, it is the one that the folder was prepared with.
    """
    folder = Path(path).expanduser().absolute()
    if not (folder / PREPARED).is_file():
        raise ValueError(f"{str(path)!r} is not prepared data. Give the folder that `zoo prepare` wrote.")
    if batch_size is not None:
        require_count("batch_size", batch_size)
    facts = json.loads((folder / PREPARED).read_text())
    require_format("prepared data", facts["format"], FORMAT)
    spec = Spec.from_json((folder / "spec.json").read_text())
    shards, index = _Shards(folder, spec, facts["shards"]), pd.RangeIndex(facts["rows"])
    periods = {
        name: Batches(spec, shards, in_period(number), batch_size or facts["batch_size"], index)
        for number, name in enumerate(PERIODS)
    }
    return Data(spec, periods, {}, facts["repeats"], {})


@contextlib.contextmanager
def drafted(folder: Path, overwrite: bool) -> Iterator[Path]:
    """Gives a draft of `folder`, which takes its place if the block ends without an error. Its parent is scratch."""
    _require_free(folder, overwrite)
    folder.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{folder.name}.unfinished-"
    for left in folder.parent.glob(f"{glob.escape(prefix)}*"):  # by a killed run
        shutil.rmtree(left)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=folder.parent) as scratch:
        (draft := Path(scratch, "draft")).mkdir()
        yield draft
        flush(draft)
        _require_free(folder, overwrite)
        replaced = Path(scratch, "replaced")
        try:
            if folder.exists():
                folder.rename(replaced)
            draft.rename(folder)
        finally:
            if replaced.exists() and not folder.exists():
                replaced.rename(folder)


def _require_free(folder: Path, overwrite: bool) -> None:
    """Nothing but prepared data is ever replaced."""
    if folder.is_file() or folder.is_mount():
        raise ValueError(f"{folder} is a file or a mount point. Name a new folder.")
    names = [file.name for file in folder.glob("*")]
    if others := [name for name in names if not re.fullmatch(rf"{PREPARED}|spec\.json|shard-\d+\.arrow", name)]:
        raise ValueError(f"{folder} is not empty: it holds {others[0]!r}. Choose another folder.")
    if names and not (overwrite and PREPARED in names):
        raise ValueError(f"{folder} holds earlier data. Choose another folder, or add --overwrite.")


def write_description(folder: Path, spec: Spec, **facts: int) -> None:
    (folder / "spec.json").write_text(spec.to_json())
    (folder / PREPARED).write_text(json.dumps({"format": FORMAT, **facts}, indent=2))


def write_shard(folder: Path, number: int, rows: Impressions, columns: dict[str, dict[str, Column]]) -> None:
    arrays = {name: _to_arrow(values) for name, values in vars(rows).items()}
    if rows.moment is rows.time:
        del arrays["moment"]
    for group, named in columns.items():
        for name, column in named.items():
            if group == "items" or column is not columns["items"].get(name):  # a candidate's item is mostly an event's
                compact = column.compact()
                arrays[f"{group}/{name}"] = pa.DictionaryArray.from_arrays(compact.places, _to_arrow(compact.values))
    table = pa.table(arrays)
    with pa.ipc.new_file(
        _file(folder, number), table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")
    ) as file:
        file.write_table(table)


class _Shards(Sequence[Timelines]):
    def __init__(self, folder: Path, spec: Spec, count: int) -> None:
        self._count = count
        # The stamp tells if the folder has been prepared anew, whose shards would not suit the spec.
        self._read = functools.lru_cache(SHARDS_AT_ONCE)(functools.partial(_read_shard, folder, spec, _stamp(folder)))

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: Any) -> Any:
        return self._read(range(self._count)[number])


def _read_shard(folder: Path, spec: Spec, stamp: int, number: int) -> Timelines:
    try:
        with pa.OSFile(str(_file(folder, number))) as file:
            stored = pa.ipc.open_file(file).get_batch(0)
    except (OSError, pa.ArrowException) as error:
        raise ValueError(f"Cannot read {_file(folder, number)}: {error}\nPrepare the log again.") from error
    if _stamp(folder) != stamp:
        raise ValueError(f"{folder} has been prepared again since it was opened. Load it again.")
    fields = {name: _to_numpy(stored[name]) for name in stored.schema.names if "/" not in name}
    columns: dict[str, dict[str, Column]] = {group: {} for group in (*spec.encodings, "feedback")}
    for group, _, name in (each.partition("/") for each in stored.schema.names if "/" in each):
        values = stored[f"{group}/{name}"]
        columns[group][name] = Column(_to_numpy(values.dictionary), values.indices.to_numpy())
    columns["candidates"] = columns["items"] | columns["candidates"]
    return Timelines(spec, Impressions(**{"moment": fields["time"]} | fields), columns)


def _stamp(folder: Path) -> int:
    return (folder / PREPARED).stat().st_mtime_ns


def _file(folder: Path, number: int) -> Path:
    return folder / f"shard-{number:05}.arrow"


def _to_arrow(values: np.ndarray) -> pa.Array:
    flat = pa.array(np.ascontiguousarray(values).ravel())
    return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])


def _to_numpy(values: pa.Array) -> np.ndarray:
    if isinstance(values, pa.FixedSizeListArray):
        return values.flatten().to_numpy().reshape(len(values), -1)
    return values.to_numpy(zero_copy_only=False)
