"""Puts several requests into one call, as TensorFlow Serving's batcher does."""

from collections.abc import Iterator, Sequence

import numpy as np

from zoo.serving.messages import Arrays
from zoo.serving.signature import CANDIDATE_COUNT, HISTORY_LENGTH, Encoded

MAX_BATCH = 32  # requests in a call; the batching config that we write allows as many
_LIMITS = 100_000, 10_000, 2**22  # a call's events, candidates and bytes


def divide(requests: list[Encoded]) -> Iterator[list[Encoded]]:
    """Runs of requests that stay small once padded alike. A large request goes alone."""
    if len(requests) == 1:
        yield requests
        return
    batch: list[Encoded] = []
    largest = np.zeros(3, np.int64)
    for request in requests:
        arrays = request.arrays
        sizes = [*arrays[HISTORY_LENGTH], *arrays[CANDIDATE_COUNT], sum(each.nbytes for each in arrays.values())]
        largest = np.maximum(largest, sizes)
        if batch and (len(batch) == MAX_BATCH or (largest * (len(batch) + 1) > _LIMITS).any()):
            yield batch
            batch, largest = [], np.array(sizes)
        batch.append(request)
    if batch:
        yield batch


def merge(requests: Sequence[Arrays]) -> Arrays:
    """Joins the first axes. The others are padded at the end, with each array's first element."""
    if len(requests) == 1:
        return requests[0]
    return {name: _stack([request[name] for request in requests]) for name in requests[0]}


def _stack(arrays: list[np.ndarray]) -> np.ndarray:
    shapes = np.array([array.shape for array in arrays])
    stacked = np.empty((shapes[:, 0].sum(), *shapes.max(axis=0)[1:]), arrays[0].dtype)
    for rows, array in zip(np.split(stacked, shapes[:-1, 0].cumsum()), arrays, strict=True):
        rows[...] = array.flat[0]
        rows[tuple(map(slice, array.shape))] = array
    return stacked
