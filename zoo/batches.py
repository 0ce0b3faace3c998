"""One period of a prepared log, as batches of requests."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from zoo.buckets import choose_shapes
from zoo.timelines import Timelines

Batch = tuple[dict[str, Any], dict[str, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class _Bucket:
    """The rows that share a batch shape. A row is a request, or a part of one that has many candidates."""

    shape: tuple[int, int, int]  # rows, events, candidates
    request: np.ndarray
    skipped: np.ndarray  # the request's candidates that earlier rows hold


_Plan = tuple[_Bucket, np.ndarray]


class Batches:
    """The batches of one period, gathered from the timelines as they are needed.

    A batch is `(inputs, labels, weights)`: inputs as `Spec.input_signature` describes them; `[B, C]` for each
    label, NaN where it is missing; and `[B, C]` weights, which are 0 on padding and 1 on average elsewhere.
    Requests of a similar size are batched together.

    The properties have an entry for each example, in the log's order. A drawn negative follows the
    row that it was drawn for.

    Attributes:
        spec: How the log was encoded.
    """

    def __init__(
        self, timelines: Timelines, period: int, batch_size: int, log_index: pd.Index, whole: bool = False
    ) -> None:
        self.spec = timelines.spec
        self._timelines, self._period, self._batch_size, self._log_index = timelines, period, batch_size, log_index
        rows = timelines.rows
        self._mean_weight = np.float32(rows.weight[(rows.period == period) & rows.scored].mean(dtype=np.float64) or 1)

        requests = np.flatnonzero(rows.period[timelines.lead] == period)
        lengths = {name: window.length[requests] for name, window in timelines.windows.items()}
        self._longest = {name: max(int(length.max()), 1) for name, length in lengths.items()}
        counts = timelines.count[requests]
        shapes, shape_of = choose_shapes(np.maximum.reduce(list(lengths.values())), counts, batch_size, whole)
        self._buckets = []
        for number, (width, slots) in enumerate(shapes.tolist()):
            members = requests[shape_of == number]
            parts = -(-timelines.count[members] // slots)
            part = np.arange(parts.sum()) - np.repeat(np.cumsum(parts) - parts, parts)
            height = min(batch_size // slots, len(part))
            self._buckets.append(
                _Bucket(
                    (height, width, slots), *(each.astype(np.int32) for each in (members.repeat(parts), part * slots))
                )
            )
        self._plans = self._plan()

    @functools.cached_property
    def _places(self) -> np.ndarray:
        """The examples' places in the timelines' rows."""
        rows = self._timelines.rows
        places = np.flatnonzero((rows.period == self._period) & rows.scored)
        return places[np.argsort(rows.row[places] * np.int64(2) + rows.drawn[places], kind="stable")]

    @property
    def rows(self) -> np.ndarray:
        """The 0-based positions in the log."""
        return self._timelines.rows.row[self._places].astype(np.int64)

    @property
    def index(self) -> pd.Index:
        """The log's index at `rows`."""
        return self._log_index[self.rows]

    @property
    def labels(self) -> pd.DataFrame:
        return pd.DataFrame(self._timelines.rows.labels[self._places], self.index, list(self.spec.targets))

    @property
    def users(self) -> np.ndarray:
        """A number for each user."""
        return self._timelines.rows.user[self._places]

    @property
    def weights(self) -> np.ndarray:
        return self._timelines.rows.weight[self._places]

    @property
    def drawn(self) -> np.ndarray:
        """True for drawn negatives."""
        return self._timelines.rows.drawn[self._places]

    @functools.cached_property
    def undivided(self) -> Batches:
        """The same period with each request in one row, if `batch_size` allows, as a listwise loss needs."""
        return Batches(self._timelines, self._period, self._batch_size, self._log_index, whole=True)

    def __len__(self) -> int:
        return len(self._plans)

    def __getitem__(self, number: int) -> Batch:
        return self._gather(*self._plans[number])

    def __iter__(self) -> Iterator[Batch]:
        return itertools.starmap(self._gather, self._plans)

    def __repr__(self) -> str:
        return f"Batches({len(self.rows):,} examples in {len(self):,} batches)"

    def shuffled(self, seed: int) -> Iterator[Batch]:
        """Epoch after epoch without end, each of `len(self)` batches and in an order of its own."""
        rng = np.random.default_rng(seed)
        while True:
            yield from itertools.starmap(self._gather, self._plan(rng))

    def in_log_order(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        """Turns a `[B, C]` array for each batch into one value for each of `rows`."""
        slots = itertools.starmap(self._candidates, self._plans)
        pairs = [(places[mask], output[mask]) for (places, mask), output in zip(slots, outputs, strict=True)]
        places, values = map(np.concatenate, zip(*pairs, strict=True))
        by_place = np.empty(len(self._timelines.rows.row), values.dtype)
        by_place[places] = values
        return by_place[self._places]

    def _plan(self, rng: np.random.Generator | None = None) -> list[_Plan]:
        plans: list[_Plan] = []
        positions = []
        for bucket in self._buckets:
            rows = np.arange(len(bucket.request)) if rng is None else rng.permutation(len(bucket.request))
            parts = np.array_split(rows, -(-len(rows) // bucket.shape[0]))
            plans += [(bucket, part) for part in parts]
            if rng is not None:
                positions.append((np.arange(len(parts)) + rng.random(len(parts))) / len(parts))
        # Each bucket is spread evenly over the epoch, so that no stretch of it has only one kind of request.
        return plans if rng is None else [plans[i] for i in np.argsort(np.concatenate(positions))]

    def _candidates(self, bucket: _Bucket, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`[B, C]` places in the timelines' rows, and which of them are real."""
        height, _, slots = bucket.shape
        real = np.arange(height) < len(rows)
        rows = np.resize(rows, height)
        request, slot = bucket.request[rows, None], bucket.skipped[rows, None] + np.arange(slots)
        timelines = self._timelines
        mask = (slot < timelines.count[request]) & real[:, None]
        return timelines.candidates.take(timelines.first[request] + slot, mode="clip"), mask

    def _gather(self, bucket: _Bucket, rows: np.ndarray) -> Batch:
        timelines = self._timelines
        places, mask = self._candidates(bucket, rows)
        requests, real = np.resize(bucket.request[rows], len(mask)), mask[:, 0]
        inputs = {
            "profile": timelines.gather("profile", places[:, 0], real),
            "candidates": timelines.gather("candidates", places, mask),
            "histories": {
                name: timelines.history(name, requests, real, min(bucket.shape[1], longest))
                for name, longest in self._longest.items()
            },
        }
        labels = {name: np.where(mask, timelines.rows.labels[places, i], 0) for i, name in enumerate(self.spec.targets)}
        return inputs, labels, timelines.rows.weight[places] / self._mean_weight * mask
