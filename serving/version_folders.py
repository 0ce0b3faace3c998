"""A model's folder of numbered versions, in which a number only ever names a whole one."""

import contextlib
import itertools
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from zoo.files import flush

_DRAFT = ".unfinished-"
_ABANDONED_SECONDS = 86_400


def list_versions(base: Path) -> dict[int, Path]:
    """The children that TensorFlow Serving takes for versions."""
    return {int(child.name): child for child in base.glob("*") if child.name.isdecimal()}


@contextlib.contextmanager
def draft_folder(base: Path) -> Iterator[Path]:
    """A path that no server takes for a version. Drafts that a killed export left a day ago are removed."""
    base.mkdir(parents=True, exist_ok=True)
    for draft in base.glob(f"{_DRAFT}*"):
        with contextlib.suppress(OSError):  # another export may be removing it
            if draft.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                shutil.rmtree(draft)
    with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=base) as scratch:
        yield Path(scratch, "version")


def publish(draft: Path, base: Path) -> Path:
    """Gives the draft the next number, once it is on the disk."""
    flush(draft)
    for number in itertools.count(max(list_versions(base), default=0) + 1):
        try:
            return draft.rename(base / str(number))
        except OSError:
            if not (base / str(number)).exists():  # otherwise another export has just taken the number
                raise
    raise AssertionError("unreachable")
