"""What a model costs at a request."""

import statistics
import time

import numpy as np
import tensorflow as tf

from zoo.batches import Batches
from zoo.models import Ranker

CANDIDATES = 500
_BUDGET_SECONDS = 0.25
_LONGEST_SECONDS = 0.5


def scoring_milliseconds(model: Ranker, period: Batches) -> float:
    """The median time to score `CANDIDATES` for the period's longest history, from encoded values.

    As in an export, the graph takes any size and runs without XLA.
    """
    longest, row = period.longest_request()
    request = tf.nest.map_structure(lambda values: values[row : row + 1], longest)
    signature = [model.spec.input_signature()]
    score = tf.function(lambda inputs: model.predict_step((inputs,)), input_signature=signature, autograph=False)

    def seconds(count: int) -> float:
        candidates = {
            name: np.resize(each, (1, count, *each.shape[2:])) for name, each in longest["candidates"].items()
        }
        inputs = tf.nest.map_structure(tf.constant, request | {"candidates": candidates})
        start = time.perf_counter()
        tf.nest.map_structure(np.asarray, score(inputs))
        return time.perf_counter() - start

    # Some models need memory for each candidate's whole history. Those are slow too, and are timed on fewer.
    count = min(period.batch_size, CANDIDATES)
    seconds(count)
    while count < CANDIDATES and seconds(count) < _LONGEST_SECONDS:
        count = min(2 * count, CANDIDATES)
    times: list[float] = []
    while len(times) < 3 or sum(times) < _BUDGET_SECONDS:
        times.append(seconds(count))
    return 1000 * statistics.median(times) * CANDIDATES / count
