"""Chooses the few batch shapes that a period is padded to."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

MAX_SHAPES = 6
# Rough costs, in units of one history event passing through a model.
_CANDIDATE_COST = 20.0
_PAIR_COST = 0.1
_COMPILE_COST = 1.5e6  # for each of the few epochs that a fit has


def choose_shapes(
    lengths: np.ndarray, counts: np.ndarray, batch_size: int, whole: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Trades padding against compilation, which each shape needs once.

    A request with more candidates than its shape holds takes several rows.

    Args:
        lengths: Each request's history length.
        counts: Each request's number of candidates.
        batch_size: The most candidates in a batch.
        whole: Divide only the requests that no batch could hold.

    Returns:
        The shapes, as `[shapes, 2]` pairs of events and candidates a row, and each request's place among them.
    """
    longest = max(int(lengths.max()), 1)
    widths = np.unique(np.minimum(_ladder(8, longest), longest))
    kind, kinds = pd.factorize(counts * np.int64(len(widths)) + np.searchsorted(widths, lengths), sort=True)
    frequency = np.bincount(kind)
    count, width = kinds // len(widths), widths[kinds % len(widths)]

    usual = count[np.argsort(-frequency * count, kind="stable")[:16]]
    slots = np.unique(np.minimum([*_ladder(1, int(count.max())), *usual], min(batch_size, count.max())))
    shapes = np.array([(events, candidates) for events in widths for candidates in slots])
    events, candidates = shapes.T[..., None]
    fits = (events >= width) & (candidates >= np.minimum(count, batch_size) * whole)
    cost = np.where(fits, frequency * np.ceil(count / candidates) * row_cost(events, candidates), np.inf)

    chosen = [int(cost.sum(axis=1).argmin())]
    while len(chosen) < MAX_SHAPES:
        wider = _improve(cost, [*chosen, chosen[0]])
        if cost[chosen].min(axis=0).sum() - cost[wider].min(axis=0).sum() < _COMPILE_COST:
            break
        chosen = wider
    used, shape_of_kind = np.unique(cost[chosen].argmin(axis=0), return_inverse=True)
    return shapes[chosen][used], shape_of_kind[kind]


def repays_compilation(batches: Sequence[tuple[int, int, int]], steps: int) -> bool:
    """Whether `steps` of an epoch's batches, each given by its shape, cost more than compiling those shapes.

    Later epochs do not count, since early stopping makes their number unknown. Nor does the candidates' own cost,
    which is matrix products: XLA gains on the passes over events.
    """
    rows, events, candidates = np.transpose(batches)
    work = (rows * _history_cost(events, candidates)).mean() * min(steps, len(batches))
    return bool(work > _COMPILE_COST * len(set(batches)))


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
