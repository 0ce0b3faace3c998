"""The hour and the weekday, which come from the log's time rather than from a column."""

import bisect
import datetime
import zoneinfo
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import tensorflow as tf

from zoo.arguments import require_zone
from zoo.features.base import FIRST_ID, Column, Encoding, Feature, Wire
from zoo.times import Clock

_DAY = 86_400
_YEAR_2100 = 4_102_444_800


@dataclass(frozen=True)
class Calendar(Feature):
    """A part of the local time. It is the request's in `context_features`, and each event's in `event_features`.

    Args:
        zone: Such as "Asia/Shanghai". Left out, it is the schema's `time_zone`, or else the log's own.
    """

    zone: str | None = None
    column: str = field(default="", kw_only=True, repr=False)
    seconds: ClassVar[int]
    count: ClassVar[int]

    def __post_init__(self) -> None:
        require_zone(self.zone)

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def learn(self, training: Column, wire: Wire, clock: Clock) -> Encoding:
        if self.zone and not clock.zone:
            raise ValueError(f"{self} cannot place times that have no zone. State Schema(time_zone=...).")
        return LocalTime(wire, self.seconds, self.count, *_offsets(self.zone or clock.zone or "UTC"))


class Hour(Calendar):
    """The hour of the day. See `Calendar`."""

    seconds, count = 3600, 24


class Weekday(Calendar):
    """The day of the week. See `Calendar`."""

    seconds, count = _DAY, 7


def _offsets(name: str) -> tuple[np.ndarray, np.ndarray]:
    """When a zone's offset from UTC changes, and the offsets before, between and after, in seconds."""
    fixed = name.startswith(("UTC+", "UTC-"))  # as `Clock` names the zone of times such as 12:00+08:00
    zone = datetime.datetime.strptime(name[3:], "%z").tzinfo if fixed else zoneinfo.ZoneInfo(name)

    def offset(moment: int) -> int:
        return int(datetime.datetime.fromtimestamp(moment, zone).utcoffset().total_seconds())  # type: ignore[union-attr]

    changes, offsets = [], [offset(0)]
    for day in range(0, _YEAR_2100, _DAY):
        if offset(day + _DAY) != offsets[-1]:
            changes.append(day + bisect.bisect(range(day, day + _DAY), False, key=lambda t: offset(t) != offsets[-1]))
            offsets.append(offset(changes[-1]))
    return np.array([*changes, np.iinfo(np.int64).max]), np.array(offsets)


@dataclass(frozen=True, eq=False, repr=False)
class LocalTime(Encoding):
    """Holds the zone's rules, since a server has no time zone database."""

    seconds: int
    count: int
    changes: np.ndarray
    offsets: np.ndarray

    @property
    def rows(self) -> int:
        return FIRST_ID + self.count

    def encode(self, raw: tf.Tensor) -> tf.Tensor:
        moments = raw // 1000
        era = tf.searchsorted(self.changes, tf.reshape(moments, [-1]), side="right", out_type=tf.int64)
        local = moments + tf.reshape(tf.gather(self.offsets, era), tf.shape(moments))
        return FIRST_ID + local // self.seconds % self.count
