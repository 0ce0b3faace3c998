"""One period of a prepared log, as batches of requests."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from zoo.batch_plans import Batch, BatchPlans
from zoo.buckets import Layout, Tally, repays_compilation
from zoo.configs import digest
from zoo.spec import Spec
from zoo.timelines import Timelines

type Selection = Callable[[Timelines], np.ndarray]

DEFAULT_BATCH_SIZE = 512
SHARDS_AT_ONCE = 4  # whose batches are shuffled together


def in_period(number: int) -> Selection:
    return lambda timelines: timelines.rows.scored & (timelines.rows.period == number)


class _Survey(NamedTuple):
    """What one pass over the shards finds."""

    tallies: list[Tally]
    size: int
    blank: int  # examples without a label or a weight
    weight: float
    span: tuple[int, int]
    longest: dict[str, int]


class Batches:
    """The batches of one period, gathered from the timelines as they are needed.

    A batch is `(inputs, labels, weights)`: inputs as `Spec.input_signature` describes them; `[B, C]` for each
    label, NaN where it is missing; and `[B, C]` weights, which are 0 on padding and 1 on average elsewhere.
    Requests of a similar size are batched together.

    The array properties have an entry for each example, in the log's order. A drawn negative follows the
    row that it was drawn for.

    Args:
        spec: How the log was encoded.
        shards: The timelines of the log's users. A log in memory is one shard; a prepared folder reads each on demand.
        select: Marks the rows of a shard that are examples here. They are whole requests.
        batch_size: The most candidates in a batch.
        log_index: The log's index.
        whole: Keep each request in one row, if `batch_size` allows.
    """

    def __init__(
        self,
        spec: Spec,
        shards: Sequence[Timelines],
        select: Selection,
        batch_size: int,
        log_index: pd.Index,
        whole: bool = False,
    ) -> None:
        self.spec, self.batch_size = spec, batch_size
        self._shards, self._select, self._log_index, self._whole = shards, select, log_index, whole
        self._latest: tuple[int, BatchPlans] | None = None

    @property
    def size(self) -> int:
        """The number of examples."""
        return self._survey.size

    @property
    def blank(self) -> bool:
        """Whether no example has a label and a weight above 0."""
        return self._survey.blank == self.size

    @property
    def span(self) -> tuple[int, int]:
        """The least and the greatest of `times`."""
        return self._survey.span

    @property
    def rows(self) -> np.ndarray:
        """The 0-based positions in the log."""
        return self._field("row").astype(np.int64)

    @property
    def item_rows(self) -> np.ndarray:
        """The positions in the log that the items are read from. For a drawn negative, that is not in `rows`."""
        return self._field("item_row").astype(np.int64)

    @property
    def index(self) -> pd.Index:
        """The log's index at `rows`."""
        return self._log_index[self.rows]

    @property
    def labels(self) -> pd.DataFrame:
        return pd.DataFrame(self._field("labels"), self.index, list(self.spec.targets))

    @property
    def users(self) -> np.ndarray:
        """A number for each user."""
        return self._numbers(lambda timelines: timelines.rows.user)

    @property
    def items(self) -> np.ndarray:
        """A number for each item, which is the same in every period."""
        return self._field("item")

    def known(self, role: Literal["user", "item"]) -> np.ndarray:
        """True where the user or item occurs in the training period, if only in a row that down-sampling left out."""
        if role == "user":
            return self._values(lambda shard: np.isin(shard.rows.user, shard.rows.user[shard.rows.period == 0]))
        trained = (shard.rows.item[shard.rows.period == 0] for shard in self._shards)
        return np.isin(self.items, functools.reduce(np.union1d, trained))

    @property
    def requests(self) -> np.ndarray:
        """A number for each request."""
        return self._numbers(Timelines.request_of_rows)

    @property
    def times(self) -> np.ndarray:
        """The requests' times, in Unix milliseconds."""
        return self._field("moment")

    @property
    def history_lengths(self) -> np.ndarray:
        """How many events the request's longest history holds."""
        return self._values(lambda shard: shard.longest_history(shard.request_of_rows()))

    @property
    def weights(self) -> np.ndarray:
        return self._field("weight")

    @property
    def drawn(self) -> np.ndarray:
        """True for drawn negatives."""
        return self._field("drawn")

    @functools.cached_property
    def undivided(self) -> Batches:
        """The same period with each request in one row, if `batch_size` allows, as a listwise loss needs."""
        return Batches(self.spec, self._shards, self._select, self.batch_size, self._log_index, whole=True)

    @property
    def labelled(self) -> Batches:
        """The requests that can teach something: those with a label of some weight."""
        if self.blank:
            raise ValueError("No row of this period has a label and a weight above 0, so there is nothing to learn.")
        return self._labelled if self._survey.blank else self

    @functools.cached_property
    def _labelled(self) -> Batches:
        return self._only(lambda shard, members: shard.request_of_rows()[members & ~shard.rows.blank])

    def sample(self, examples: int) -> Batches:
        """Random whole requests, with about this many examples in all; or the whole period, if it has no more."""

        def some(shard: Timelines, members: np.ndarray) -> np.ndarray:
            requests = np.random.default_rng(0).permutation(np.flatnonzero(members[shard.lead]))
            return requests[: -(-len(requests) * examples // self.size)]

        return self if examples >= self.size else self._only(some)

    def _only(self, requests_of: Callable[[Timelines, np.ndarray], np.ndarray]) -> Batches:
        def select(shard: Timelines) -> np.ndarray:
            members = self._select(shard)
            return members & np.isin(shard.request_of_rows(), requests_of(shard, members))

        return Batches(self.spec, self._shards, select, self.batch_size, self._log_index)

    @property
    def shapes(self) -> list[tuple[int, int, int]]:
        """Each batch has one of these numbers of rows, events and candidates."""
        return self._layout.shapes

    def repays_compilation(self, steps: int) -> bool:
        """Whether so many steps over the period are work enough for XLA to save more time than it takes."""
        return repays_compilation(self.shapes, self._layout.batches.sum(axis=0), steps)

    def longest_request(self) -> tuple[dict[str, Any], int]:
        """The inputs of a batch, and its row whose request has the period's longest history."""
        return self._plans(
            int(np.argmax([each.lengths.max(initial=-1) for each in self._survey.tallies]))
        ).longest_request()

    def __len__(self) -> int:
        return int(self._counts.sum())

    def __getitem__(self, number: int) -> Batch:
        number, ends = range(len(self))[number], self._counts.cumsum()
        shard = int(np.searchsorted(ends, number, side="right"))
        return self._plans(shard)[number - ends[shard]]

    def __iter__(self) -> Iterator[Batch]:
        return itertools.chain.from_iterable(
            self._plans(shard).batches() for shard in np.flatnonzero(self._counts).tolist()
        )

    def __repr__(self) -> str:
        return f"Batches({self.size:,} examples in {len(self):,} batches)"

    def stream(self, seed: int | None, skip: int = 0) -> Iterator[Batch]:
        """Epoch after epoch without end, each of `len(self)` batches and, given a seed, in an order of its own."""
        if seed is None:
            yield from itertools.islice(itertools.chain.from_iterable(itertools.repeat(self)), skip, None)
            return
        *own, mixing = (np.random.default_rng([seed, number]) for number in range(len(self._shards) + 1))
        while True:
            order = mixing.permutation(np.flatnonzero(self._counts))
            for group in np.array_split(order, -(-len(order) // SHARDS_AT_ONCE)):
                turns = mixing.permutation(group.repeat(self._counts[group]))
                streams = {
                    shard: self._plans(shard).batches(own[shard], int((turns[:skip] == shard).sum())) for shard in group
                }
                yield from (next(streams[shard]) for shard in turns[skip:])
                streams.clear()
                skip = max(skip - len(turns), 0)

    def description(self) -> dict[str, Any]:
        """What tells this prepared log, with all its periods, from another."""
        spec, arrays = self.spec, (array for shard in self._shards for array in shard.arrays())
        return {
            "schema": repr(spec.schema),
            "history": repr(spec.histories),
            "batch_size": self.batch_size,
            "number of rows": len(self._log_index),
            "number of training examples": self.size,
            "log's digest": digest(itertools.chain(arrays, [np.frombuffer(spec.to_json().encode(), np.uint8)])),
        }

    def in_log_order(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        """Turns a `[B, C, ...]` array for each batch into one entry for each of `rows`."""
        bounds = itertools.pairwise([0, *self._counts.cumsum()])
        parts = [
            self._plans(shard).by_place(outputs[start:end]) for shard, (start, end) in enumerate(bounds) if end > start
        ]
        return np.concatenate(parts)[self._order]

    @functools.cached_property
    def _survey(self) -> _Survey:
        tallies, size, blank, weight, ends = [], 0, 0, 0.0, []
        longest = dict.fromkeys(self.spec.histories, 1)
        for shard in self._shards:
            members = self._select(shard)
            requests = np.flatnonzero(members[shard.lead])
            tallies.append(Tally.of(shard.longest_history(requests), shard.count[requests]))
            size, blank = size + int(members.sum()), blank + int((members & shard.rows.blank).sum())
            weight += shard.rows.weight.sum(dtype=np.float64, where=members)
            moments = shard.rows.moment[shard.lead[requests]]
            ends += [int(moments.min()), int(moments.max())] if len(moments) else []
            longest = {
                name: int(each.length[requests].max(initial=longest[name])) for name, each in shard.windows.items()
            }
        return _Survey(tallies, size, blank, weight, (min(ends), max(ends)), longest)

    @functools.cached_property
    def _layout(self) -> Layout:
        return Layout(self._survey.tallies, self.batch_size, self._whole)

    @functools.cached_property
    def _counts(self) -> np.ndarray:
        """Each shard's number of batches."""
        return self._layout.batches.sum(axis=1)

    def _plans(self, number: int) -> BatchPlans:
        if not (latest := self._latest) or latest[0] != number:
            shard, survey = self._shards[number], self._survey
            plans = BatchPlans(
                shard, self._select(shard), self._layout, survey.longest, survey.weight / survey.size or 1
            )
            self._latest = latest = number, plans
        return latest[1]

    @functools.cached_property
    def _order(self) -> np.ndarray:
        """Puts the examples of shard after shard in the log's order."""
        return np.argsort(
            np.concatenate(self._by_shard(lambda shard: shard.rows.row * np.int64(2) + shard.rows.drawn)), kind="stable"
        )

    def _by_shard(self, of_rows: Callable[[Timelines], np.ndarray]) -> list[np.ndarray]:
        return [of_rows(shard)[self._select(shard)] for shard in self._shards]

    def _values(self, of_rows: Callable[[Timelines], np.ndarray]) -> np.ndarray:
        return np.concatenate(self._by_shard(of_rows))[self._order]

    def _field(self, name: str) -> np.ndarray:
        return self._values(lambda shard: getattr(shard.rows, name))

    def _numbers(self, of_rows: Callable[[Timelines], np.ndarray]) -> np.ndarray:
        """Each shard counts from 0, so its numbers are moved past those before it."""
        parts = self._by_shard(of_rows)
        starts = np.cumsum([0, *(part.max(initial=-1) + 1 for part in parts[:-1])])
        return np.concatenate([part + start for part, start in zip(parts, starts, strict=True)])[self._order]
