"""The versions that the embedded server holds, kept in step with their folder."""

import contextlib
import logging
import time
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from zoo.serving.loaded_version import LoadedVersion
from zoo.serving.version_folders import list_versions

type _Files = frozenset[tuple[Path, int, int]]

_RETRIES, _RETRY_SECONDS = 5, 60.0  # as the real server's
_logger = logging.getLogger(__name__)


class Status(NamedTuple):
    """`state` is TensorFlow Serving's name for it."""

    state: str
    fault: str = ""


class Shelf:
    """Holds the newest version that loads, and those that are `kept`.

    One thread refreshes it. Others may read `loaded` and `statuses`, which are only ever replaced whole.
    """

    def __init__(self, base: Path, kept: Collection[int]) -> None:
        self._base, self._kept = base, kept
        self.loaded: dict[int, LoadedVersion] = {}
        self.statuses: dict[int, Status] = {}
        self._loaded_files: dict[int, _Files] = {}
        self._failures: dict[tuple[int, _Files], list[float]] = {}

    def refresh(self) -> None:
        wanted: dict[int, LoadedVersion] = {}
        files: dict[int, _Files] = {}
        for number, folder in sorted(list_versions(self._base).items(), reverse=True):
            if not wanted or number in self._kept:
                files[number] = _list_files(folder)
                if version := self._load(number, folder, files[number]):
                    wanted[number] = version
                elif number in self.loaded and files[number]:  # its files were damaged after it had loaded
                    wanted[number], files[number] = self.loaded[number], self._loaded_files[number]
        if wanted and wanted != self.loaded:  # with nothing to move to, what is loaded keeps serving
            ended = dict.fromkeys(self.loaded, Status("END"))
            self.loaded, self._loaded_files = wanted, {number: files[number] for number in wanted}
            self.statuses = self.statuses | ended | dict.fromkeys(wanted, Status("AVAILABLE"))
            _logger.info("Serving version %s", ", ".join(map(str, wanted)))

    def _load(self, number: int, folder: Path, files: _Files) -> LoadedVersion | None:
        """Changed files get a fresh start: the version was still being copied, or its number was used again."""
        if self._loaded_files.get(number) == files:
            return self.loaded[number]
        failures = self._failures.get((number, files), [])
        if failures and (len(failures) > _RETRIES or time.monotonic() < failures[-1] + _RETRY_SECONDS):
            return None
        self._report(number, Status("LOADING"))
        try:
            return LoadedVersion(folder)
        except Exception as error:  # however a version is broken, the one before it must keep serving
            self._failures[number, files] = [*failures, time.monotonic()]
            fault = f"Version {number} failed to load: {str(getattr(error, 'message', error))[:2000]}"
            self._report(number, Status("END", fault))
            _logger.warning(fault)
            return None

    def _report(self, number: int, status: Status) -> None:
        if number not in self.loaded:
            self.statuses = self.statuses | {number: status}


def _list_files(folder: Path) -> _Files:
    """Each with its size and time."""
    files = set()
    for file in folder.rglob("*"):
        with contextlib.suppress(OSError):  # it has just been removed
            stat = file.stat()
            files.add((file, stat.st_size, stat.st_mtime_ns))
    return frozenset(files)
