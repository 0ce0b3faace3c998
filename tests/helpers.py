"""Small logs and models that several test modules use."""

import numpy as np
import pandas as pd
from hypothesis import strategies as st

import zoo

START = 1_700_000_000
COLUMNS = {"user": "user", "item": "item", "time": "time", "labels": ["click"]}
SCHEMA = zoo.Schema(**COLUMNS)
RICH_SCHEMA = zoo.Schema(**COLUMNS | {"labels": ["click", "like"]}, item_features=["brand"], context_features=["tab"])


def plain_log(rows=40):
    """Four users who take turns, a minute apart."""
    step = np.arange(rows)
    return pd.DataFrame({"user": step % 4, "item": step % 7, "time": START + 60 * step, "click": step % 3 // 2})


def random_log(seed, rows=60, moments=12):
    """A log for `RICH_SCHEMA` in which most rows share their time with another, and late items are new."""
    rng = np.random.default_rng(seed)
    time = np.r_[0, moments - 3, moments - 1, rng.integers(moments, size=rows - 3)]
    return pd.DataFrame(
        {
            "user": rng.choice(["ann", "bo", "cy"], rows),
            "item": rng.integers(4 + time),
            "brand": rng.choice(["a", "b", None], rows),
            "tab": rng.integers(2, size=rows),
            "time": START + 600 * time,
            "click": rng.integers(2, size=rows),
            "like": rng.integers(2, size=rows),
        }
    )


RANDOM_SPLIT = START + 600 * 8, START + 600 * 10
seeds = st.integers(0, 10**6)


def small(model_class, spec, **arguments):
    """A model that builds and trains quickly."""
    return model_class(spec, **{"dim": 8, "hidden": (8,)} | arguments)


def randomise(layer, scale=0.3):
    """Leaves no weight at an initial zero or one, where a wrong formula could hide."""
    rng = np.random.default_rng(0)
    for weight in layer.weights:
        values = rng.normal(0, scale, weight.shape)
        weight.assign(1 + np.abs(values) if "variance" in weight.name else values)
    return layer


def examples(data):
    """For each of the log's positions, what a model is given for it, without padding."""
    found = {}
    for period in (data.train, data.valid, data.test):
        entries, numbers = [], []
        for inputs, labels, weights in period:
            numbers.append(len(entries) + np.arange(weights.size).reshape(weights.shape))
            for row, slot in np.ndindex(weights.shape):
                entries.append(
                    {
                        "profile": {name: int(ids[row]) for name, ids in inputs["profile"].items()},
                        "candidate": {name: int(ids[row, slot]) for name, ids in inputs["candidates"].items()},
                        "labels": {name: float(values[row, slot]) for name, values in labels.items()},
                        "histories": {name: _events(history, row) for name, history in inputs["histories"].items()},
                    }
                )
        found |= {int(row): entries[n] for row, n in zip(period.rows, period.in_log_order(numbers), strict=True)}
    return found


def _events(history, row):
    """Tuples of age, ids and feedback."""
    return [
        (
            int(history["age"][row, t]),
            *(int(ids[row, t]) for ids in history["items"].values()),
            *history["feedback"][row, t],
        )
        for t in range(history["length"][row])
    ]
