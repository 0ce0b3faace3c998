"""One shard's requests of a period, laid out in batches."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo.buckets import Layout
from zoo.timelines import Timelines

type Batch = tuple[dict[str, Any], dict[str, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class _Bucket:
    """The rows that share a batch shape. A row is a request, or a part of one that has many candidates."""

    shape: tuple[int, int, int]  # rows, events, candidates
    request: np.ndarray
    skipped: np.ndarray  # the request's candidates that earlier rows hold


type _Plan = tuple[_Bucket, np.ndarray]


class BatchPlans:
    """Gathers each batch from the timelines when it is needed.

    Args:
        timelines: The shard's.
        members: True for the rows of `timelines` that are examples here. They are whole requests.
        layout: The whole period's, so that its shards share their shapes.
        longest: For each history, the most events that it holds in the period.
        mean_weight: That of the period's examples.
    """

    def __init__(
        self, timelines: Timelines, members: np.ndarray, layout: Layout, longest: dict[str, int], mean_weight: float
    ) -> None:
        self._timelines, self._members = timelines, members
        self._longest, self._mean_weight = longest, np.float32(mean_weight)
        requests = np.flatnonzero(members[timelines.lead])
        shape_of = layout.assign(timelines.longest_history(requests), timelines.count[requests])
        self._buckets = []
        for number, shape in enumerate(layout.shapes):
            if len(alike := requests[shape_of == number]):
                parts = -(-timelines.count[alike] // shape[2])
                part = np.arange(parts.sum()) - np.repeat(np.cumsum(parts) - parts, parts)
                self._buckets.append(
                    _Bucket(shape, *(each.astype(np.int32) for each in (alike.repeat(parts), part * shape[2])))
                )

    def __getitem__(self, number: int) -> Batch:
        return self._gather(*self._plans[number])

    def batches(self, rng: np.random.Generator | None = None, skip: int = 0) -> Iterator[Batch]:
        """Each batch once; given `rng`, of shuffled requests."""
        plans = self._plans if rng is None else self._plan(rng)
        return itertools.starmap(self._gather, plans[skip:])

    def longest_request(self) -> tuple[dict[str, Any], int]:
        requests = np.flatnonzero(self._members[self._timelines.lead])
        request = requests[self._timelines.longest_history(requests).argmax()]
        bucket, rows = next(plan for plan in self._plans if request in plan[0].request[plan[1]])
        return self._gather(bucket, rows)[0], int((bucket.request[rows] == request).argmax())

    def by_place(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        """Turns a `[B, C, ...]` array for each batch into one entry for each member."""
        slots = itertools.starmap(self._candidates, self._plans)
        pairs = [(places[mask], output[mask]) for (places, mask), output in zip(slots, outputs, strict=True)]
        places, values = map(np.concatenate, zip(*pairs, strict=True))
        position = np.empty(len(self._members), np.int32)
        position[places] = np.arange(len(places))
        return values[position[self._members]]

    @functools.cached_property
    def _plans(self) -> list[_Plan]:
        return self._plan()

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
        labels = {
            name: np.where(mask, timelines.rows.labels[places, i], 0) for i, name in enumerate(timelines.spec.targets)
        }
        return inputs, labels, timelines.rows.weight[places] / self._mean_weight * mask
