import itertools
import tracemalloc

import numpy as np
import pandas as pd
from helpers import SCHEMA, START

import zoo


def test_a_row_is_a_request_and_the_batch_size_counts_candidates(data):
    assert {weights.shape for _, _, weights in data.train} == {(128 // 3, 3)}


def test_each_epoch_has_each_example_once_in_a_new_order(data):
    def keys(batches):
        return [
            key
            for inputs, labels, weights in batches
            for key in (
                inputs["profile"]["user_id"][:, None] * 1000 + inputs["candidates"]["item_id"] + labels["click"] / 2
            )[weights > 0]
        ]

    stream = data.train.stream(seed=1)
    first, second = (keys(itertools.islice(stream, len(data.train))) for _ in range(2))
    assert len(first) == len(data.train.rows)
    assert sorted(first) == sorted(second) == sorted(keys(data.train))
    assert first != second
    assert first == keys(itertools.islice(data.train.stream(seed=1), len(data.train)))


def test_uneven_histories_get_few_shapes_and_little_padding():
    rng = np.random.default_rng(0)
    users = np.r_[rng.integers(40_000, size=250_000), rng.integers(100, size=50_000)]
    log = pd.DataFrame(
        {"user": users, "item": users % 50, "time": START + rng.permutation(len(users)), "click": users % 2}
    )
    histories = [inputs["histories"]["history"] for inputs, _, _ in zoo.prepare(log, SCHEMA, history=256).train]
    assert 2 <= len({history["age"].shape for history in histories}) <= 6
    assert sum(history["length"].sum() for history in histories) > 0.6 * sum(
        history["age"].size for history in histories
    )


def test_memory_does_not_grow_with_the_history_length():
    log = pd.DataFrame({"user": 0, "item": np.arange(20_000) % 9, "time": START + np.arange(20_000), "click": 0})

    def peak(history):
        tracemalloc.start()
        zoo.prepare(log, SCHEMA, history=history)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)  # imports
    assert peak(5000) < 1.2 * peak(5)
