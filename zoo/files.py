"""Writes results so that none is left half written."""

import contextlib
import itertools
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path


def file_names(names: Iterable[str]) -> dict[str, str]:
    """For each of a user's names, a safe one for a file. They differ even where letter case does not count."""
    files: dict[str, str] = {}
    for name in names:
        stem = re.sub(r"[^\w+-]+", "_", name)[:50] or "_"
        choices = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        files[name] = next(each for each in choices if each.casefold() not in map(str.casefold, files.values()))
    return files


def inert(text: str) -> str:
    """Marks as text what a spreadsheet would run as a formula."""
    return re.sub(r"^(\s*[=+\-@]|[\t\r])", r"'\1", text)


@contextlib.contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Gives a scratch folder, whose files move into `folder` if the block ends without an error."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=folder) as scratch:
        yield Path(scratch)
        flush(Path(scratch))
        for file in sorted(Path(scratch).iterdir()):
            file.replace(folder / file.name)


def flush(folder: Path) -> None:
    """Puts a folder's files on the disk, so that a power cut cannot empty them after they get their names."""
    for file in filter(Path.is_file, folder.rglob("*")):
        with file.open("rb+") as written:
            os.fsync(written.fileno())
