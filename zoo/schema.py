"""What the user states about a log: the role of each column, and the histories to build."""

from __future__ import annotations

import collections
import numbers
import zoneinfo
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

TIME_UNITS = ("s", "ms", "us", "ns")
MAX_HISTORY = 65_536


def require_count(name: str, value: object, most: int | None = None) -> None:
    """Refuses an argument that is not a whole number from 1 to `most`."""
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not whole or value < 1 or (most is not None and value > most):  # type: ignore[operator]
        allowed = "of at least 1" if most is None else f"from 1 to {most:,}"
        raise ValueError(f"`{name}` must be a whole number {allowed}. Received: {name}={value!r}")


@dataclass(frozen=True, kw_only=True)
class Schema:
    """The role of each column in a log that has one row per impression.

    Every feature is a category, whatever its dtype. Columns that are not named are ignored.

    Args:
        user: The user's id.
        item: The id of the item shown.
        time: When it was shown: Unix time, a datetime, or text.
        labels: The feedback to predict, each 0 or 1.
        user_features: What is known of the user at the request.
        item_features: What is known of an item, as a candidate and in a history.
        context_features: What is known of the request, such as the page.
        request: A request id, if the log has one. Otherwise the rows that share their user, time,
            user features and context are one request.
        time_unit: "s", "ms", "us" or "ns". Needed only if times are numbers and not plausible Unix times.
        time_zone: The zone of times that carry none, such as "Asia/Shanghai".

    Example:
        >>> Schema(user="user_id", item="item_id", time="timestamp", labels=["click"], item_features=["brand"]).items
        ('item_id', 'brand')
    """

    user: str
    item: str
    time: str
    labels: Sequence[str]
    user_features: Sequence[str] = ()
    item_features: Sequence[str] = ()
    context_features: Sequence[str] = ()
    request: str | None = None
    time_unit: str | None = None
    time_zone: str | None = None

    def __post_init__(self) -> None:
        for role in ("labels", "user_features", "item_features", "context_features"):
            names = getattr(self, role)
            object.__setattr__(self, role, (names,) if isinstance(names, str) else tuple(names))
        if not self.labels:
            raise ValueError("The schema has no label. Name the column to predict, as in labels=['click'].")
        for name, count in collections.Counter(self.columns).items():
            if not isinstance(name, str):
                raise ValueError(f"Column {name!r} is not named by a string. Write its name in quotes.")
            if count > 1:
                raise ValueError(f"Column {name!r} has {count} roles in the schema. Name it once.")
        if self.time_unit not in (None, *TIME_UNITS):
            raise ValueError(f"`time_unit` must be one of {TIME_UNITS}. Received: time_unit={self.time_unit!r}")
        if self.time_zone is not None and self.time_zone not in zoneinfo.available_timezones():
            raise ValueError(f"time_zone={self.time_zone!r} is not known. Use a name such as 'UTC' or 'Asia/Shanghai'.")

    @property
    def profile(self) -> tuple[str, ...]:
        """The features that have one value in a request: the user's id, their features and the context."""
        return (self.user, *self.user_features, *self.context_features)

    @property
    def items(self) -> tuple[str, ...]:
        """The features of a candidate or a past event: the item's id, then its features."""
        return (self.item, *self.item_features)

    @property
    def columns(self) -> tuple[str, ...]:
        """Every column that the log must have."""
        return (*self.profile, *self.items, self.time, *self.labels, *([self.request] if self.request else []))


@dataclass(frozen=True)
class History:
    """A user's latest events before a request, each with its feedback.

    Args:
        length: The most events to keep.
        where: Keep only the events that got this label, such as "click".
    """

    length: int
    where: str | None = None

    def __post_init__(self) -> None:
        require_count("length", self.length, MAX_HISTORY)
        object.__setattr__(self, "length", int(self.length))


HistoryArgument = int | History | Mapping[str, int | History]


def named_histories(history: HistoryArgument, schema: Schema) -> dict[str, History]:
    """Brings every way of writing `history=` to one form."""
    given = history if isinstance(history, Mapping) else {"history": history}
    if not given:
        raise ValueError("`history` is empty. Give at least one, as in history={'recent': 50}.")
    histories = {str(name): each if isinstance(each, History) else History(each) for name, each in given.items()}
    for each in histories.values():
        if each.where not in (None, *schema.labels):
            raise ValueError(f"History(where={each.where!r}) names no label. Use one of {list(schema.labels)}.")
    return histories
