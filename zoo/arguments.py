"""Checks of the arguments that describe a log."""

import datetime
import math
import numbers
import warnings
import zoneinfo
from typing import Any

import pandas as pd

type Duration = float | str | datetime.timedelta


def require_count(name: str, value: Any, most: int | None = None) -> None:
    """Refuses an argument that is not a whole number from 1 to `most`."""
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not whole or value < 1 or (most is not None and value > most):
        allowed = "of at least 1" if most is None else f"from 1 to {most:,}"
        raise ValueError(f"`{name}` must be a whole number {allowed}. Received: {name}={value!r}")


def require_share(name: str, value: Any) -> None:
    if not isinstance(value, numbers.Real) or not 0 < float(value) <= 1:
        raise ValueError(f"`{name}` must be above 0 and at most 1. Received: {name}={value!r}")


def require_column(name: Any) -> None:
    if not isinstance(name, str):
        raise ValueError(f"Column {name!r} is not named by a string. Write its name in quotes.")


def require_zone(zone: str | None) -> None:
    if zone is not None and zone not in zoneinfo.available_timezones():
        raise ValueError(f"Time zone {zone!r} is not known. Use a name such as 'UTC' or 'Asia/Shanghai'.")


def to_seconds(name: str, duration: Any) -> float:
    """A number of seconds, a timedelta, or text such as "10min" or "7d"."""
    try:
        seconds = float(duration)
    except TypeError, ValueError:
        with warnings.catch_warnings(action="ignore"):  # pandas would rather have "7D"
            seconds = pd.to_timedelta(duration, errors="coerce").total_seconds()
    if not (math.isfinite(seconds) and 0 <= seconds < 1e11):
        raise ValueError(f"`{name}` must be seconds, or a span such as '10min' or '7d'. Received: {name}={duration!r}")
    return seconds
