"""Chooses the few batch shapes that a period is padded to."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

MAX_SHAPES = 6
# Rough costs, in units of one history event passing through a model.
_CANDIDATE_COST = 20.0
_PAIR_COST = 0.1
_STEP_COST = 4000.0  # whatever its size
_COMPILE_COST = 1.5e6  # for each of the few epochs that a fit has


class Tally(NamedTuple):
    """The kinds of request among some: each one's history length, its number of candidates, and how many there are."""

    lengths: np.ndarray
    counts: np.ndarray
    frequency: np.ndarray

    @classmethod
    def of(cls, lengths: np.ndarray, counts: np.ndarray) -> Tally:
        kind, lengths, counts = _kinds(lengths, counts)
        return cls(lengths, counts, np.bincount(kind))


class Layout:
    """The batch shapes of a period. They trade padding against compilation, which each shape needs once.

    A request with more candidates than its shape holds takes several rows.

    Args:
        tallies: The requests of each shard.
        batch_size: The most candidates in a batch.
        whole: Divide only the requests that no batch could hold.

    Attributes:
        shapes: Each one's rows, events and candidates a row.
        batches: `[shards, shapes]`: how many batches each shard has of each.
    """

    def __init__(self, tallies: Sequence[Tally], batch_size: int, whole: bool) -> None:
        self._least = batch_size * whole
        everything = Tally(*map(np.concatenate, zip(*tallies, strict=True)))
        self._sizes = _choose(everything, batch_size, self._least)
        self._sizes = self._sizes[np.unique(self.assign(everything.lengths, everything.counts))]
        rows = np.zeros((len(tallies), len(self._sizes)), np.int64)
        for own, (lengths, counts, frequency) in zip(rows, tallies, strict=True):
            shape = self.assign(lengths, counts)
            np.add.at(own, shape, frequency * -(-counts // self._sizes[shape, 1]))
        heights = np.minimum(batch_size // self._sizes[:, 1], rows.max(axis=0))
        if len(tallies) > 1:
            heights = np.array(list(map(_height, rows.T, heights, row_cost(*self._sizes.T), strict=True)))
        self.shapes: list[tuple[int, int, int]] = list(map(tuple, np.column_stack([heights, self._sizes]).tolist()))
        self.batches = -(-rows // heights)

    def assign(self, lengths: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Each request's place among the shapes."""
        kind, lengths, counts = _kinds(lengths, counts)
        return _costs(self._sizes, lengths, counts, self._least).argmin(axis=0)[kind]


def _height(rows: np.ndarray, most: int, cost: float) -> int:
    """Each shard ends on a part-filled batch, so a height somewhat below the `most` can waste less."""
    heights = np.arange(most, most // 2, -1)
    batches = (-(-rows // heights[:, None])).sum(axis=1)
    return heights[np.argmin(batches * (heights * cost + _STEP_COST))]


def _kinds(lengths: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each request's kind, and each kind's length and count."""
    kind, kinds = pd.factorize(counts.astype(np.int64) << 32 | lengths, sort=True)
    return kind, kinds % 2**32, kinds >> 32


def _costs(sizes: np.ndarray, lengths: np.ndarray, counts: np.ndarray, least: int) -> np.ndarray:
    """`[shapes, requests]`. A row must hold all of a request's candidates, or at `least` so many."""
    events, candidates = sizes.T[..., None]
    fits = (events >= lengths) & (candidates >= np.minimum(counts, least))
    return np.where(fits, np.ceil(counts / candidates) * row_cost(events, candidates), np.inf)


def _choose(tally: Tally, batch_size: int, least: int) -> np.ndarray:
    """`[shapes, 2]` pairs of events and candidates a row."""
    longest = max(int(tally.lengths.max()), 1)
    widths = np.unique(np.minimum(_ladder(8, longest), longest))
    kind, width, count = _kinds(widths[np.searchsorted(widths, tally.lengths)], tally.counts)
    frequency = np.bincount(kind, tally.frequency)

    usual = count[np.argsort(-frequency * count, kind="stable")[:16]]
    slots = np.unique(np.minimum([*_ladder(1, int(count.max())), *usual], min(batch_size, count.max())))
    shapes = np.array([(events, candidates) for events in widths for candidates in slots])
    cost = frequency * _costs(shapes, width, count, least)

    chosen = [int(cost.sum(axis=1).argmin())]
    while len(chosen) < MAX_SHAPES:
        wider = _improve(cost, [*chosen, chosen[0]])
        if cost[chosen].min(axis=0).sum() - cost[wider].min(axis=0).sum() < _COMPILE_COST:
            break
        chosen = wider
    return shapes[chosen]


def repays_compilation(shapes: Sequence[tuple[int, int, int]], batches: np.ndarray, steps: int) -> bool:
    """Whether `steps` of an epoch, which has so many `batches` of each shape, cost more than compiling those shapes.

    Later epochs do not count, since early stopping makes their number unknown. Nor does the candidates' own cost,
    which is matrix products: XLA gains on the passes over events.
    """
    rows, events, candidates = np.transpose(shapes)
    work = np.average(rows * _history_cost(events, candidates), weights=batches) * min(steps, batches.sum())
    return bool(work > _COMPILE_COST * len(shapes))


def row_cost(events: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """The work of a request, or of a batch's row, in units of one event."""
    return _history_cost(events, candidates) + _CANDIDATE_COST * candidates


def _history_cost(events: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    return events * (1 + _PAIR_COST * candidates)


def _improve(cost: np.ndarray, chosen: list[int]) -> list[int]:
    """Replaces each shape in turn, from the last, by the one that best complements the others.

    `cost` is that of each kind of request in each shape, `[shapes, kinds]`.
    """
    for place in [*reversed(range(len(chosen)))] * 2:
        others = cost[chosen[:place] + chosen[place + 1 :]].min(axis=0)
        chosen[place] = int(np.minimum(cost, others).sum(axis=1).argmin())
    return chosen


def _ladder(low: int, high: int) -> list[int]:
    """`low` times 1, 2, 3, 4, 6, 8, 12, ..., until `high` is passed."""
    return sorted({low * factor * 2**power for power in range(high.bit_length() + 1) for factor in (1, 3)})
