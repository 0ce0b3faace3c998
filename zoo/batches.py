"""One period of a prepared log, as batches of requests."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from zoo.buckets import choose_shapes, repays_compilation
from zoo.configs import digest
from zoo.timelines import Timelines

type Batch = tuple[dict[str, Any], dict[str, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class _Bucket:
    """The rows that share a batch shape. A row is a request, or a part of one that has many candidates."""

    shape: tuple[int, int, int]  # rows, events, candidates
    request: np.ndarray
    skipped: np.ndarray  # the request's candidates that earlier rows hold


type _Plan = tuple[_Bucket, np.ndarray]


class Batches:
    """The batches of one period, gathered from the timelines as they are needed.

    A batch is `(inputs, labels, weights)`: inputs as `Spec.input_signature` describes them; `[B, C]` for each
    label, NaN where it is missing; and `[B, C]` weights, which are 0 on padding and 1 on average elsewhere.
    Requests of a similar size are batched together.

    The properties have an entry for each example, in the log's order. A drawn negative follows the
    row that it was drawn for.

    Args:
        timelines: The whole log's.
        members: True for the rows of `timelines` that are examples here. They are whole requests.
        batch_size: The most candidates in a batch.
        log_index: The log's index.
        whole: Keep each request in one row, if `batch_size` allows.

    Attributes:
        spec: How the log was encoded.
    """

    def __init__(
        self, timelines: Timelines, members: np.ndarray, batch_size: int, log_index: pd.Index, whole: bool = False
    ) -> None:
        self.spec, self.batch_size = timelines.spec, batch_size
        self._timelines, self._members, self._log_index = timelines, members, log_index
        self._mean_weight = np.float32(timelines.rows.weight[members].mean(dtype=np.float64) or 1)

        requests = np.flatnonzero(members[timelines.lead])
        lengths = {name: window.length[requests] for name, window in timelines.windows.items()}
        self._longest = {name: max(int(length.max()), 1) for name, length in lengths.items()}
        counts = timelines.count[requests]
        shapes, shape_of = choose_shapes(np.maximum.reduce(list(lengths.values())), counts, batch_size, whole)
        self._buckets = []
        for number, (width, slots) in enumerate(shapes.tolist()):
            alike = requests[shape_of == number]
            parts = -(-timelines.count[alike] // slots)
            part = np.arange(parts.sum()) - np.repeat(np.cumsum(parts) - parts, parts)
            height = min(batch_size // slots, len(part))
            self._buckets.append(
                _Bucket(
                    (height, width, slots), *(each.astype(np.int32) for each in (alike.repeat(parts), part * slots))
                )
            )
        self._plans = self._plan()

    @functools.cached_property
    def _places(self) -> np.ndarray:
        """The examples' places in the timelines' rows."""
        rows = self._timelines.rows
        places = np.flatnonzero(self._members)
        return places[np.argsort(rows.row[places] * np.int64(2) + rows.drawn[places], kind="stable")]

    @property
    def rows(self) -> np.ndarray:
        """The 0-based positions in the log."""
        return self._timelines.rows.row[self._places].astype(np.int64)

    @property
    def item_rows(self) -> np.ndarray:
        """The positions in the log that the items are read from. For a drawn negative, that is not in `rows`."""
        return self._timelines.rows.item_row[self._places].astype(np.int64)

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
    def items(self) -> np.ndarray:
        """A number for each item."""
        return self._timelines.rows.item[self._places]

    def known(self, role: Literal["user", "item"]) -> np.ndarray:
        """True where the user or item occurs in the training period, if only in a row that down-sampling left out."""
        rows = self._timelines.rows
        numbers = getattr(rows, role)
        return np.isin(numbers[self._places], numbers[rows.period == 0])

    @property
    def requests(self) -> np.ndarray:
        """A number for each request."""
        return self._timelines.request_of_rows()[self._places]

    @property
    def times(self) -> np.ndarray:
        """The requests' times, in Unix milliseconds."""
        return self._timelines.rows.moment[self._places]

    @property
    def span(self) -> tuple[int, int]:
        """The least and the greatest of `times`."""
        moments = self._timelines.rows.moment[self._members]
        return int(moments.min()), int(moments.max())

    @property
    def history_lengths(self) -> np.ndarray:
        """How many events the request's longest history holds."""
        return np.maximum.reduce([window.length for window in self._timelines.windows.values()])[self.requests]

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
        return Batches(self._timelines, self._members, self.batch_size, self._log_index, whole=True)

    @property
    def labelled(self) -> Batches:
        """The requests that can teach something: those with a label of some weight."""
        return self._labelled or self

    @functools.cached_property
    def _labelled(self) -> Batches | None:
        rows = self._timelines.rows
        blank = self._members & ((rows.weight == 0) | np.isnan(rows.labels).all(axis=1))
        if not blank.any():
            return None
        if (blank == self._members).all():
            raise ValueError("No row of this period has a label and a weight above 0, so there is nothing to learn.")
        return self._only(self._timelines.request_of_rows()[self._members & ~blank])

    def sample(self, examples: int) -> Batches:
        """Random whole requests, with about this many examples in all; or the whole period, if it has no more."""
        if examples >= len(self._places):
            return self
        requests = np.random.default_rng(0).permutation(np.unique(self.requests))
        return self._only(requests[: -(-len(requests) * examples // len(self._places))])

    def _only(self, requests: np.ndarray) -> Batches:
        members = self._members & np.isin(self._timelines.request_of_rows(), requests)
        return Batches(self._timelines, members, self.batch_size, self._log_index)

    @property
    def shapes(self) -> list[tuple[int, int, int]]:
        """Each batch has one of these numbers of rows, events and candidates."""
        return [bucket.shape for bucket in self._buckets]

    def repays_compilation(self, steps: int) -> bool:
        """Whether so many steps over the period are work enough for XLA to save more time than it takes."""
        return repays_compilation([bucket.shape for bucket, _ in self._plans], steps)

    def longest_request(self) -> tuple[dict[str, Any], int]:
        """The inputs of a batch, and its row whose request has the period's longest history."""
        request = self.requests[self.history_lengths.argmax()]
        bucket, rows = next(plan for plan in self._plans if request in plan[0].request[plan[1]])
        return self._gather(bucket, rows)[0], int((bucket.request[rows] == request).argmax())

    def __len__(self) -> int:
        return len(self._plans)

    def __getitem__(self, number: int) -> Batch:
        return self._gather(*self._plans[number])

    def __iter__(self) -> Iterator[Batch]:
        return itertools.starmap(self._gather, self._plans)

    def __repr__(self) -> str:
        return f"Batches({len(self.rows):,} examples in {len(self):,} batches)"

    def stream(self, seed: int | None, skip: int = 0) -> Iterator[Batch]:
        """Epoch after epoch without end, each of `len(self)` batches and, given a seed, in an order of its own."""
        rng = None if seed is None else np.random.default_rng(seed)
        plans = itertools.chain.from_iterable(map(self._plan, itertools.repeat(rng)))
        return itertools.starmap(self._gather, itertools.islice(plans, skip, None))

    def description(self) -> dict[str, Any]:
        """What tells this prepared log, with all its periods, from another."""
        timelines, spec = self._timelines, self.spec
        columns = (each for named in timelines.columns.values() for each in named.values())
        arrays = [
            *vars(timelines.rows).values(),
            *(each for column in columns for each in (column.values, column.places)),
        ]
        return {
            "schema": repr(spec.schema),
            "history": repr(spec.histories),
            "batch_size": self.batch_size,
            "number of rows": len(self._log_index),
            "number of training examples": int(self._members.sum()),
            "log's digest": digest([*arrays, np.frombuffer(spec.to_json().encode(), np.uint8)]),
        }

    def in_log_order(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        """Turns a `[B, C, ...]` array for each batch into one entry for each of `rows`."""
        slots = itertools.starmap(self._candidates, self._plans)
        pairs = [(places[mask], output[mask]) for (places, mask), output in zip(slots, outputs, strict=True)]
        places, values = map(np.concatenate, zip(*pairs, strict=True))
        position = np.empty(len(self._members), np.int32)
        position[places] = np.arange(len(places))
        return values[position[self._places]]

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
