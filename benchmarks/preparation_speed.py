"""Times `zoo.read_log`, `zoo.prepare` and the gathering of batches on a made-up log.

python benchmarks/preparation_speed.py --events 1000000
"""

import argparse
import itertools
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from machine import describe_machine

import zoo


def made_up_log(events: int) -> pd.DataFrame:
    """Text user ids, a tenth as many items as events, skewed activity, and rows in no order."""
    rng = np.random.default_rng(0)
    users = (events // 50 * rng.random(events) ** 2).astype(int)
    items = (events // 10 * rng.random(events) ** 2).astype(int)
    return pd.DataFrame(
        {
            "user": ("u" + pd.Series(range(events // 50)).astype(str)).array.take(users),
            "item": items,
            "category": items % 500,
            "time": 1_700_000_000 + rng.integers(30 * 86_400, size=events),
            "click": rng.integers(2, size=events),
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--history", type=int, default=200)
    args = parser.parse_args()
    print(describe_machine())
    prepare, log = zoo.prepare, made_up_log(args.events)  # imports are not timed
    schema = zoo.Schema(user="user", item="item", time="time", labels=["click"], item_features=["category"])

    start = time.perf_counter()
    data = prepare(log, schema, history=args.history)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"prepare: {time.perf_counter() - start:.2f} s; the process peaks at {peak:.2f} GB")

    start = time.perf_counter()
    examples = sum(weights.sum() for _, _, weights in itertools.islice(data.train.stream(0), len(data.train)))
    print(f"gathering an epoch: {examples / (time.perf_counter() - start):,.0f} examples/s")

    with tempfile.TemporaryDirectory() as folder:
        for file, write in ((Path(folder, "log.csv"), log.to_csv), (Path(folder, "log.parquet"), log.to_parquet)):
            write(file, index=False)
            start = time.perf_counter()
            zoo.read_log(file)
            print(f"read_log({file.name}): {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()
