"""Each user's events, stored once, and the histories that are windows onto them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo.ordering import content, pack
from zoo.spec import Spec


@dataclass(frozen=True)
class Events:
    """An encoded log. Every array has one entry per row.

    Attributes:
        row: The position in the user's log.
        user: A number for each user, including those that the vocabulary lacks.
        time: When the event happened, in Unix milliseconds.
        moment: When its request was made. Without request ids this is `time`.
        request: Separates requests that share a user and a moment.
        period: 0, 1 or 2 for training, validation and test.
        ids: Each feature's encoded values.
        labels: `[rows, labels]`.
    """

    row: np.ndarray
    user: np.ndarray
    time: np.ndarray
    moment: np.ndarray
    request: np.ndarray
    period: np.ndarray
    ids: dict[str, np.ndarray]
    labels: np.ndarray

    def take(self, places: np.ndarray) -> Events:
        arrays = {name: values[places] for name, values in vars(self).items() if name != "ids"}
        return Events(**arrays, ids={name: values[places] for name, values in self.ids.items()})


@dataclass(frozen=True)
class Window:
    """Where each request's history lies among the events that the history admits."""

    events: np.ndarray
    start: np.ndarray
    length: np.ndarray


class Timelines:
    """A set of whole users: their events, newest first, and their requests as offsets into them.

    Attributes:
        events: Sorted by user, then from new to old, then by content.
        candidates: Places in `events`, request after request.
        first: For each request, where its candidates begin in `candidates`.
        count: For each request, how many it has.
        lead: For each request, the place in `events` of its first candidate.
        windows: Each history's `Window`.
    """

    def __init__(self, spec: Spec, events: Events) -> None:
        self.spec = spec
        # Ranks in place of times, so that a user and a time fit in one int64.
        times, rank = np.unique(events.time, return_inverse=True)
        place = events.user.astype(np.int64) * len(times) + (len(times) - 1 - rank)
        order = _argsort([_digit(place), *content(spec, events.ids, events.labels.T)])
        self.events = events = events.take(order)
        place = place[order]

        later = len(times) - np.searchsorted(times, events.moment)  # how many times are not strictly earlier
        newest_visible = events.user.astype(np.int64) * len(times) + later
        profile = [(events.ids[name], spec.vocabularies[name].rows) for name in spec.schema.profile[1:]]
        self._group_requests([_digit(newest_visible), _digit(events.request), _digit(events.period), *profile])

        begin = newest_visible[self.lead]
        end = (events.user[self.lead].astype(np.int64) + 1) * len(times)
        self.windows: dict[str, Window] = {}
        for name, history in spec.histories.items():
            admitted = np.arange(len(place))
            if history.where:
                admitted = np.flatnonzero(events.labels[:, spec.schema.labels.index(history.where)])
            start, stop = np.searchsorted(place[admitted], [begin, end])
            self.windows[name] = Window(admitted, start, np.minimum(stop - start, history.length))

    def _group_requests(self, digits: list[tuple[np.ndarray, int]]) -> None:
        self.candidates = _argsort(digits)
        changes = [np.diff(values[self.candidates]) != 0 for values, _ in digits]
        self.first = np.flatnonzero(np.r_[True, np.logical_or.reduce(changes)])
        self.count = np.diff(self.first, append=len(self.candidates))
        self.lead = self.candidates[self.first]

    def history(self, name: str, requests: np.ndarray, real: np.ndarray, width: int) -> dict[str, Any]:
        """One history of `requests`, as models take it. It is empty where `real` is false."""
        window, events = self.windows[name], self.events
        length = window.length[requests] * real
        steps = np.arange(width)
        mask = steps < length[:, None]
        places = window.start[requests, None] + steps
        places = window.events.take(places, mode="clip") if len(window.events) else places * 0
        return {
            "items": self.item_ids(places, mask),
            "feedback": np.multiply(events.labels.take(places, axis=0), mask[..., None], dtype=np.float32),
            "age": (events.moment[self.lead[requests], None] - events.time.take(places)) * mask,
            "length": length,
        }

    def item_ids(self, places: np.ndarray, mask: np.ndarray) -> dict[str, np.ndarray]:
        """The item features of the events at `places`, with the padding id where `mask` is false."""
        ids = self.events.ids
        return {name: np.multiply(ids[name].take(places), mask, dtype=np.int64) for name in self.spec.schema.items}


def _digit(values: np.ndarray) -> tuple[np.ndarray, int]:
    return values, int(values.max()) + 1


def _argsort(digits: Iterable[tuple[np.ndarray, int]]) -> np.ndarray:
    return np.lexsort(pack((values.astype(np.int64), bound) for values, bound in digits)[::-1])
