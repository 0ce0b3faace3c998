"""Writes results so that none is left half written."""

import contextlib
import glob
import itertools
import os
import re
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

ROWS_IN_MEMORY = 1_000_000  # of a log that passes through the disk
_UNFINISHED = ".unfinished-"
_ABANDONED_SECONDS = 86_400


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


class Scratch:
    """A temporary folder that lasts as long as this object."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="rankzoo-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


@contextlib.contextmanager
def unfinished(folder: Path, only_for: str | None = None) -> Iterator[Path]:
    """Gives a hidden scratch folder in `folder`, from which results move into place at once.

    Those that killed runs left a day ago are removed. If it is `only_for` the result of one name, which no two runs
    can share, all earlier ones for that name are.
    """
    folder.mkdir(parents=True, exist_ok=True)
    prefix = f".{only_for}{_UNFINISHED}" if only_for else _UNFINISHED
    for left in folder.glob(f"{glob.escape(prefix)}*"):
        with contextlib.suppress(OSError):  # another run may be removing it
            if only_for or left.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                shutil.rmtree(left)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=folder) as scratch:
        yield Path(scratch)


@contextlib.contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Gives a scratch folder, whose files move into `folder` if the block ends without an error."""
    with unfinished(folder) as scratch:
        yield scratch
        flush(scratch)
        for file in sorted(scratch.iterdir()):
            file.replace(folder / file.name)


def flush(folder: Path) -> None:
    """Puts a folder's files on the disk, so that a power cut cannot empty them after they get their names."""
    for file in filter(Path.is_file, folder.rglob("*")):
        with file.open("rb+") as written:
            os.fsync(written.fileno())
