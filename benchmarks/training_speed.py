"""Times `model.fit` beside the peers' bare training steps. Run it on an idle machine.

python benchmarks/training_speed.py --peer-python peers/bin/python
"""

import argparse
import itertools
import json
import statistics
import subprocess
import time
from pathlib import Path

import keras
import numpy as np
import pandas as pd
from machine import PEERS, describe_machine

import zoo

HISTORY, USERS, ITEMS, CATEGORIES, BATCH, STEPS = 50, 10_000, 10_000, 200, 512, 100
SIZES = {"dim": 64, "hidden": (256, 128, 64), "dropout": 0}
RIVALS = {"BST": ("rechub", "bst"), "BSTDIN": ("deepctr", "bstdin"), "DIN": ("deepctr", "din")}


def workload(candidates: int) -> zoo.Data:
    """The peers' workload. The first period fills every user's history, and the second is timed."""
    rng = np.random.default_rng(0)
    timed = rng.integers(USERS, size=STEPS * (BATCH // candidates))
    users = np.r_[np.tile(np.arange(USERS), HISTORY), timed.repeat(candidates), 0]
    moments = np.r_[np.arange(USERS * HISTORY), USERS * HISTORY + np.arange(len(timed) * candidates + 1) // candidates]
    items = np.minimum(2 * (ITEMS / 2) ** rng.random(len(users)), ITEMS - 1).astype(int)  # a 1/rank curve
    columns = {"user": users, "item": items, "category": items % CATEGORIES, "time": 1_700_000_000 + moments}
    log = pd.DataFrame({**columns, "click": rng.integers(2, size=len(users))})
    schema = zoo.Schema(user="user", item="item", time="time", labels=["click"], item_features=["category"])
    split = log["time"].iloc[USERS * HISTORY], log["time"].iloc[-1]
    return zoo.prepare(log, schema, history=HISTORY, batch_size=BATCH, split=split)


def ours(name: str, data: zoo.Data) -> float:
    """Examples a second in the median epoch, after the one that compiles."""
    ends: list[float] = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    getattr(zoo.models, name)(data.spec, **SIZES).fit(data.valid, epochs=4, verbose=0, callbacks=[clock])
    return len(data.valid.rows) / statistics.median(end - start for start, end in itertools.pairwise(ends))


def peer(python: Path, library: str, model: str) -> float:
    """Examples a second, the better of plain and compiled."""
    command = [str(python), str(PEERS / "speed.py"), "train", library, model]
    runs = [subprocess.run(command + flags, capture_output=True, check=True) for flags in ([], ["--compiled"])]
    return max(json.loads(run.stdout.splitlines()[-1])["examples_per_second"] for run in runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", type=Path, required=True, help="the interpreter that has the peers")
    parser.add_argument("--models", nargs="+", choices=RIVALS, default=list(RIVALS))
    args = parser.parse_args()
    print(describe_machine())
    workloads = {candidates: workload(candidates) for candidates in (1, 5)}
    for name in args.models:
        theirs = peer(args.peer_python, *RIVALS[name])
        for candidates, data in workloads.items():
            rate = ours(name, data)
            rival = f"{' '.join(RIVALS[name])} {theirs:,.0f}"
            print(f"{name}, {candidates} a request: {rate:,.0f} examples/s; {rival}; {rate / theirs:.1f}x", flush=True)


if __name__ == "__main__":
    main()
