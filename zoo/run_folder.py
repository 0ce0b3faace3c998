"""The folder in which an unfinished run keeps its checkpoints."""

import json
import os
from pathlib import Path
from typing import Any

from zoo.configs import require_format
from zoo.files import staged, unfinished

FORMAT = 1
DESCRIPTION = "zoo-run.json"


class AlreadyFinished(Exception):
    """The run's results exist."""


class AnotherRun(ValueError):
    """The folder holds a different run."""


class RunFolder:
    """Belongs to one run, so that no other resumes or overwrites it.

    Args:
        path: The folder.
        overwrite: Discard another run's checkpoints.
        finished: The description of a run whose results this one would replace, and where they are.

    Attributes:
        description: The JSON that tells this run from others, once it is `claim`ed.
        facts: What a caller adds to it.
    """

    def __init__(
        self, path: str | os.PathLike[str], overwrite: bool = False, finished: tuple[str, Path] | None = None
    ) -> None:
        self.path, self._overwrite, self.finished = Path(path).expanduser(), overwrite, finished
        self.description = ""
        self.facts: dict[str, Any] = {}

    @classmethod
    def of(cls, given: str | os.PathLike[str] | RunFolder | None) -> RunFolder | None:
        return given if given is None or isinstance(given, RunFolder) else cls(given)

    def claim(self, **facts: Any) -> None:
        self.description = json.dumps({"format": FORMAT, **self.facts, **facts}, indent=2, default=repr)
        file = self.path / DESCRIPTION
        if file.exists():
            if not self._overwrite or file.read_text() == self.description:
                require_same(file.read_text(), self.description, self.path)
                return
            self.discard()
        elif self.finished:
            require_same(self.finished[0], self.description, self.finished[1])
            raise AlreadyFinished(f"{self.finished[1]} holds this run's results already. --overwrite runs it again.")
        elif any(self.path.glob("[!.]*")):
            raise ValueError(f"{self.path} holds other files than checkpoints. Move them, or choose another place.")
        with staged(self.path) as scratch:
            (scratch / DESCRIPTION).write_text(self.description)

    def discard(self) -> None:
        """All at once, so that a kill leaves no checkpoint without its description."""
        with unfinished(self.path.parent) as scratch:
            self.path.rename(scratch / "discarded")


def require_same(earlier: str, now: str, where: Path) -> None:
    """Refuses two descriptions that differ, and names the first difference."""
    old, new = json.loads(earlier), json.loads(now)
    require_format("run", old.get("format", FORMAT), FORMAT)
    for name in new | old:
        if old.get(name) != new.get(name):
            raise AnotherRun(
                f"{where} holds another run: its {name} is {old.get(name)}, not {new.get(name)}. "
                "Choose another place, delete it, or on the command line add --overwrite."
            )
