"""What a model costs at a request."""

from __future__ import annotations

import statistics
import time

import numpy as np
import tensorflow as tf

from zoo.batches import Batches
from zoo.models import Ranker

CANDIDATES = 500
_BUDGET_SECONDS = 0.25


def scoring_milliseconds(model: Ranker, period: Batches) -> float:
    """The median time to score `CANDIDATES` for the period's longest history, from encoded values.

    As in an export, the graph takes any size and runs without XLA.
    """
    longest, row = period.longest_request()
    request = tf.nest.map_structure(lambda values: values[row : row + 1], longest)
    # No more at once than training took, since some models need memory for each candidate's whole history.
    calls = -(-CANDIDATES // period.batch_size)
    request["candidates"] = {
        name: np.resize(values, (1, -(-CANDIDATES // calls), *values.shape[2:]))
        for name, values in longest["candidates"].items()
    }
    request = tf.nest.map_structure(tf.constant, request)
    signature = [model.spec.input_signature()]
    score = tf.function(lambda inputs: model.predict_step((inputs,)), input_signature=signature, autograph=False)
    score(request)
    times: list[float] = []
    while len(times) < 3 or sum(times) < _BUDGET_SECONDS:
        start = time.perf_counter()
        tf.nest.map_structure(np.asarray, score(request))
        times.append(time.perf_counter() - start)
    return 1000 * calls * statistics.median(times)
