"""The outcome of a series of checks."""

import contextlib
from collections.abc import Iterator


class Findings:
    """What `check` found. It is true if no check failed, and prints as a line for each.

    Attributes:
        subject: What was checked.
        faults: The cause of each failure, by the check's title.
    """

    def __init__(self, subject: str) -> None:
        self.subject = subject
        self.faults: dict[str, str] = {}
        self._lines: list[str] = []

    @contextlib.contextmanager
    def about(self, title: str) -> Iterator[list[str]]:
        """The check fails if the block raises. It may add notes to the list that it is given."""
        notes: list[str] = []
        try:
            yield notes
        except Exception as error:  # a damaged file can raise anything
            self.faults[title] = str(getattr(error, "message", error))
            self._add("FAILED", title, self.faults[title])
        else:
            self._add("ok", title, *notes)

    def skip(self, title: str, reason: str) -> None:
        self._add("skipped", title, reason)

    def _add(self, outcome: str, title: str, *notes: str) -> None:
        self._lines.append(" ".join([f"{outcome:<8}{title}.", *notes]))

    def __bool__(self) -> bool:
        return not self.faults

    def __repr__(self) -> str:
        return "\n".join([self.subject, *self._lines])
