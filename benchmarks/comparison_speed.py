"""Times all that a comparison works out from the scores: metrics, slices and intervals.

python benchmarks/comparison_speed.py --rows 1000000
"""

import argparse
import time

import numpy as np
from machine import describe_machine

import zoo
from zoo.comparison.ledger import Ledger


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="in the test period")
    args = parser.parse_args()
    print(describe_machine())
    log, _ = zoo.datasets.simulate(users=args.rows // 20, requests=5, candidates=5)
    schema = zoo.Schema(user="user_id", item="item_id", time="timestamp", labels=["click"])
    data, rng = zoo.prepare(log, schema, history=20, split=(0.1, 0.1, 0.8)), np.random.default_rng(0)
    runs = [(name, seed) for name in "abc" for seed in range(3)]
    periods = {"valid": data.valid, "test": data.test}
    scores = [
        {split: {"click": rng.random(len(each.rows), np.float32)} for split, each in periods.items()} for _ in runs
    ]

    start = time.perf_counter()
    ledger = Ledger(data, ["tab"])
    for run, each in zip(runs, scores, strict=True):
        ledger.add(*run, each, {})
    ledger.metrics("a"), ledger.differences(), ledger.slices()
    seconds = time.perf_counter() - start
    print(f"{len(data.test.rows):,} test rows, {len(runs)} runs: {seconds:.1f} s, or {seconds / len(runs):.2f} s a run")


if __name__ == "__main__":
    main()
