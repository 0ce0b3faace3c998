"""A prepared log on disk: JSON that describes it, and an Arrow file for each shard of users."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from zoo.arguments import require_count
from zoo.configs import require_format
from zoo.data import Data
from zoo.files import flush, unfinished
from zoo.reading import PREPARED, is_prepared
from zoo.shard_files import ShardFiles
from zoo.spec import Spec

FORMAT = 1


def load(path: str | os.PathLike[str], *, batch_size: int | None = None) -> Data:
    """Opens a folder from `zoo prepare` as `zoo.prepare` would have returned it. Shards are read as they are needed.

    Args:
        path: The folder.
        batch_size: Left out, it is the one that the folder was prepared with.
    """
    if not is_prepared(path):
        raise ValueError(f"{str(path)!r} is not prepared data. Give the folder that `zoo prepare` wrote.")
    if batch_size is not None:
        require_count("batch_size", batch_size)
    return open_folder(Path(path).expanduser().absolute(), batch_size)


def open_folder(folder: Path, batch_size: int | None = None, owner: object = None) -> Data:
    facts = json.loads((folder / PREPARED).read_text())
    require_format("prepared data", facts["format"], FORMAT)
    spec = Spec.from_json((folder / "spec.json").read_text())
    shards, index = ShardFiles(folder, spec, facts["shards"], owner), pd.RangeIndex(facts["rows"])
    why_empty = {name: describe_empty(name) for name in facts.get("empty_periods", ())}
    return Data(spec, shards, index, batch_size or facts["batch_size"], why_empty, facts["repeats"], {})


def describe_empty(period: str) -> str:
    return f"The {period} period is empty. Choose a split that leaves rows in it."


@contextlib.contextmanager
def drafted(folder: Path, overwrite: bool) -> Iterator[Path]:
    """Gives a draft of `folder`, which takes its place if the block ends without an error. Its parent is scratch."""
    _require_free(folder, overwrite)
    with unfinished(folder.parent, only_for=folder.name) as scratch:
        (draft := scratch / "draft").mkdir()
        yield draft
        flush(draft)
        _require_free(folder, overwrite)
        replaced = scratch / "replaced"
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


def write_description(folder: Path, spec: Spec, **facts: Any) -> None:
    (folder / "spec.json").write_text(spec.to_json())
    (folder / PREPARED).write_text(json.dumps({"format": FORMAT, **facts}, indent=2))
