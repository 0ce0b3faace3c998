"""The versions that the embedded server holds, kept in step with their folder."""

import logging
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from zoo.serving.loaded_version import LoadedVersion
from zoo.serving.version_folders import list_versions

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
        self._tried: dict[int, object] = {}

    def refresh(self) -> None:
        wanted: dict[int, LoadedVersion] = {}
        for number, folder in sorted(list_versions(self._base).items(), reverse=True):
            if (not wanted or number in self._kept) and (version := self._load(number, folder)):
                wanted[number] = version
        if wanted and wanted != self.loaded:  # with nothing to move to, what is loaded keeps serving
            self._tried = {
                number: files for number, files in self._tried.items() if number in wanted or number not in self.loaded
            }
            ended = dict.fromkeys(self.loaded, Status("END"))
            self.loaded = wanted
            self.statuses = self.statuses | ended | dict.fromkeys(wanted, Status("AVAILABLE"))
            _logger.info("Serving version %s", ", ".join(map(str, wanted)))

    def _load(self, number: int, folder: Path) -> LoadedVersion | None:
        # A version gets another try once its files change: it was still being copied, or its number was used again.
        files = {(file, file.stat().st_size, file.stat().st_mtime_ns) for file in folder.rglob("*")}
        if self._tried.get(number) != files:
            self._tried[number] = files
            self._report(number, Status("LOADING"))
            try:
                return LoadedVersion(folder)
            except Exception as error:  # however a version is broken, the one before it must keep serving
                fault = f"Version {number} failed to load: {str(getattr(error, 'message', error))[:2000]}"
                self._report(number, Status("END", fault))
                _logger.warning(fault)
        return self.loaded.get(number)

    def _report(self, number: int, status: Status) -> None:
        if number not in self.loaded:
            self.statuses = self.statuses | {number: status}
