"""Each user's events, stored once, and the histories that are windows onto them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo.features import Column
from zoo.impressions import Impressions
from zoo.schema import MAX_CANDIDATES
from zoo.selection import age_range, content, has_any, pack, required_labels
from zoo.spec import Spec

_CHUNK = 2**16  # requests at a time, so that the working arrays stay in the cache
type Digit = tuple[np.ndarray, int]


@dataclass(frozen=True)
class Window:
    """Where each request's history lies among the events that the history admits."""

    events: np.ndarray
    start: np.ndarray
    length: np.ndarray


class _Axis:
    """Lays the users' timelines end to end, each from new to old, so that a user and a time are one int64."""

    def __init__(self, users: np.ndarray, times: np.ndarray) -> None:
        self._newest, oldest = np.full(users.max() + 1, times.min()), np.full(users.max() + 1, times.max())
        np.maximum.at(self._newest, users, times)
        np.minimum.at(oldest, users, times)
        self._room = self._newest - oldest + 1
        if self._room.sum(dtype=np.float64) > 2**62:
            raise ValueError("The users' events span over 100 million years in all. Check the times and their unit.")
        self._start = np.cumsum(self._room) - self._room

    def place(self, users: np.ndarray, times: np.ndarray) -> np.ndarray:
        """A time before a user's first event is where the next user begins."""
        places = self._newest[users]
        places -= times
        places.clip(0, self._room[users], out=places)
        places += self._start[users]
        return places


class Timelines:
    """A set of whole users: their impressions, newest first, and their requests as offsets into them.

    Args:
        spec: How they were encoded.
        rows: The impressions, in any order.
        columns: Their encoded features, grouped as `Spec.input_signature` groups them, and their `feedback`.

    Attributes:
        rows: Sorted by user, then from new to old, then by content.
        columns: In the same order.
        candidates: Places in `rows`, request after request.
        first: For each request, where its candidates begin in `candidates`.
        count: For each request, how many it has.
        lead: For each request, the place in `rows` of its first candidate.
        windows: Each history's `Window`.
    """

    def __init__(self, spec: Spec, rows: Impressions, columns: dict[str, dict[str, Column]]) -> None:
        self.spec = spec
        axis = _Axis(rows.user, rows.time)
        place = axis.place(rows.user, rows.time)
        feedback = list(columns["feedback"].values())
        order = _argsort(place, lambda at: content(spec, columns["items"], feedback, columns["events"], _at(at)))
        self.rows = rows = rows.take(order)
        distinct = {id(each): each for named in columns.values() for each in named.values()}  # groups share some
        ordered = {key: each.take(order) for key, each in distinct.items()}
        self.columns = {
            group: {name: ordered[id(each)] for name, each in named.items()} for group, named in columns.items()
        }
        place = place[order]
        del order

        self._group_requests(place if rows.moment is rows.time else axis.place(rows.user, rows.moment))
        self.windows: dict[str, Window] = {}
        for name, history in spec.histories.items():
            admitted = ~rows.drawn
            if labels := required_labels(spec.schema, history):
                admitted &= has_any(rows.labels.T, labels)
            events = np.flatnonzero(admitted).astype(np.int32)
            places, bounds = place[events], np.empty((2, len(self.lead)), np.int32)
            for begin in range(0, len(self.lead), _CHUNK):
                lead = self.lead[begin : begin + _CHUNK]
                for bound, age in zip(bounds, age_range(spec.schema, history), strict=True):
                    newest = axis.place(rows.user[lead], rows.moment[lead] - (age + 1))
                    bound[begin : begin + _CHUNK] = np.searchsorted(places, newest)
            start, stop = bounds
            self.windows[name] = Window(events, start, np.minimum(stop - start, history.length))

    def _group_requests(self, occasion: np.ndarray) -> None:
        """`occasion` tells apart each user's moments."""
        rows, scored = self.rows, np.flatnonzero(self.rows.scored).astype(np.int32)

        def digits(at: np.ndarray) -> Iterable[Digit]:
            for values in (rows.request, rows.period):
                yield values[scored[at]].astype(np.int64), int(values.max()) + 1
            for name, encoding in self.spec.encodings["profile"].items():
                yield _at(scored[at])(encoding.sort_key, self.columns["profile"][name]), encoding.key_bound

        order = _argsort(occasion[scored], digits)
        self.candidates = scored[order]
        begins = np.diff(occasion[self.candidates], prepend=-1) != 0
        tied = np.flatnonzero(~begins)
        for key, previous in zip(pack(digits(order[tied])), pack(digits(order[tied - 1])), strict=True):
            begins[tied] |= key != previous
        self.first = np.flatnonzero(begins).astype(np.int32)
        self.count = np.diff(self.first, append=np.int32(len(self.candidates)))
        self.lead = self.candidates[self.first]
        if self.count.max(initial=0) > MAX_CANDIDATES:
            raise ValueError(
                f"The request of row {rows.row[self.lead[self.count.argmax()]]} has {self.count.max():,} candidates, "
                f"and the limit is {MAX_CANDIDATES:,}. Check its user, its time and any request id."
            )

    def scoring(self, rows: np.ndarray) -> Timelines:
        """The same events, with other rows as the examples."""
        return Timelines(self.spec, self.rows.replace(scored=rows), self.columns)

    def request_of_rows(self) -> np.ndarray:
        """For each of `rows`, its request, or -1 if it only serves as history."""
        requests = np.full(len(self.rows.row), -1, np.int32)
        requests[self.candidates] = np.repeat(np.arange(len(self.count), dtype=np.int32), self.count)
        return requests

    def longest_history(self, requests: np.ndarray) -> np.ndarray:
        """How many events each request's longest history holds."""
        return np.maximum.reduce([window.length[requests] for window in self.windows.values()])

    def arrays(self) -> list[np.ndarray]:
        """All that the timelines were made from."""
        columns = (column for named in self.columns.values() for column in named.values())
        return [*vars(self.rows).values(), *(each for column in columns for each in (column.values, column.places))]

    def history(self, name: str, requests: np.ndarray, real: np.ndarray, width: int) -> dict[str, Any]:
        """One history of `requests`, as models take it. It is empty where `real` is false."""
        window, rows = self.windows[name], self.rows
        length = (window.length[requests] * real).astype(np.int64)
        steps = np.arange(width)
        mask = steps < length[:, None]
        places = window.start[requests, None] + steps
        places = window.events.take(places, mode="clip") if len(window.events) else places * 0
        return {
            "items": self.gather("items", places, mask),
            "events": self.gather("events", places, mask),
            "feedback": np.stack(list(self.gather("feedback", places, mask).values()), axis=-1),
            "age": (rows.moment[self.lead[requests], None] - rows.time.take(places)) * mask,
            "length": length,
        }

    def gather(self, group: str, places: np.ndarray, mask: np.ndarray) -> dict[str, np.ndarray]:
        """A group's encoded values at `places`, and zeros where `mask` is false."""
        values = {name: column[places] for name, column in self.columns[group].items()}
        return {name: each * (mask if each.ndim == mask.ndim else mask[..., None]) for name, each in values.items()}


def _at(rows: np.ndarray) -> Callable[[Callable[[Any], Any], Column], np.ndarray]:
    return lambda function, column: column.map(function)[rows]


def _argsort(leading: np.ndarray, digits: Callable[[np.ndarray], Iterable[Digit]]) -> np.ndarray:
    """A stable order by `leading` and then by `digits`, which are computed for the tied rows alone."""
    order = np.arange(len(leading), dtype=np.int32)
    if (leading[1:] < leading[:-1]).any():
        order = np.argsort(leading).astype(np.int32)  # faster than a stable sort; ties are settled below
    equal = np.diff(leading[order]) == 0
    tied = np.flatnonzero(np.r_[equal, False] | np.r_[False, equal])
    rows = order[tied]
    order[tied] = rows[np.lexsort([rows, *pack(digits(rows))[::-1], leading[rows]])]
    return order
