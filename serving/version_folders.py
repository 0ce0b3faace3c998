"""A model's folder of numbered versions, in which a number only ever names a whole one."""

import itertools
from pathlib import Path

from zoo.files import flush


def list_versions(base: Path) -> dict[int, Path]:
    """The children that TensorFlow Serving takes for versions."""
    return {int(child.name): child for child in base.glob("*") if child.name.isdecimal()}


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
