"""Replays KuaiRand's last week a day at a time behind `zoo serve`: a frozen model, a daily update and a full retrain.

python benchmarks/daily_replay.py --out results
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
import pandas as pd
from machine import describe_machine
from serving_setup import serving
from tasks import ROLES, write_task

import zoo
from zoo.metrics import auc
from zoo.training import train

SCHEMA, DAYS, SERVED_ROWS = zoo.Schema(**ROLES), 7, 30


def retrain(log: pd.DataFrame) -> tuple[zoo.models.Ranker, float]:
    """From fresh weights, on all of the log but its newest 2%, on which training stops."""
    start = time.perf_counter()
    data = zoo.prepare(log, SCHEMA, split=(0.98, 0.0199, 0.0001))
    return train(data, zoo.models.BST, "BST", 0, None, verbose=False).model, time.perf_counter() - start


def update(log: pd.DataFrame, live: Path, out: Path) -> float:
    """The seconds of the whole command. It writes `out` unless it refuses the update."""
    log.to_parquet(file := out.with_name("log.parquet"))
    start = time.perf_counter()
    options = ["--from", live, "--out", out, "--publish", out.with_name("served")]
    result = subprocess.run(
        [sys.executable, "-m", "zoo", "train", file, *options], capture_output=True, text=True, check=False
    )
    if result.returncode and "is worse" not in result.stderr:
        sys.exit(result.stderr)
    return time.perf_counter() - start


def scores_of(model: zoo.models.Ranker, log: pd.DataFrame, start: pd.Timestamp) -> pd.Series:
    return zoo.predict(model, zoo.prepare(log, SCHEMA, spec=model.spec, split=(start, start)).test)["click"]


def served_gap(client: zoo.serving.Client, log: pd.DataFrame, expected: pd.Series) -> float:
    """How far the server's scores for some of the day's rows are from those that its AUC is worked out from."""
    rows = log.loc[expected.sample(SERVED_ROWS, random_state=0).index]
    requests = (
        {
            "user": row,
            "history": log[log["user_id"] == row["user_id"]],
            "candidates": rows.loc[[label]],
            "time": row["timestamp"],
        }
        for label, row in rows.iterrows()
    )
    return (pd.concat(client.score_many(requests))["click"] - expected[rows.index]).abs().max()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    print(describe_machine())
    log = zoo.read_log(write_task("kuairand", args.out))
    times = pd.to_datetime(zoo.prepare(log, SCHEMA).spec.clock.read(log["timestamp"]), unit="ms", utc=True)
    dates = times.tz_convert("Asia/Shanghai").normalize()
    days = dates.unique().sort_values()[-DAYS - 1 :]
    frozen, _ = retrain(log[dates < days[0]])
    with tempfile.TemporaryDirectory() as scratch:
        frozen.save(live := Path(scratch, "0.keras"))
        base, version, figures = zoo.serving.export(frozen, Path(scratch, "served")).parent, 1, {}
        with serving(base) as address, zoo.serving.Client(address, "ranker") as client:
            for number, day in enumerate(days[1:], 1):
                past, through, out = log[dates < day], log[dates <= day], live.with_stem(str(number))
                seconds = update(past, live, out)
                live, version = (out, version + 1) if out.exists() else (live, version)
                fresh, fresh_seconds = retrain(past)
                models = {"frozen": frozen, "updated": keras.models.load_model(live), "retrained": fresh}
                scores = {name: scores_of(model, through, day) for name, model in models.items()}
                assert client.wait_until_ready() == version
                assert served_gap(client, through, scores["updated"]) < 1e-4
                clicks = log["click"][scores["frozen"].index].to_numpy()
                figures[str(day.date())] = {name: auc(clicks, np.asarray(each)) for name, each in scores.items()}
                figures[str(day.date())] |= {
                    "rows": len(clicks),
                    "version": version,
                    "update s": seconds,
                    "retrain s": fresh_seconds,
                }
                print(day.date(), figures[str(day.date())], flush=True)
    table = pd.DataFrame(figures).T
    print(pd.concat([table, table.mean().to_frame("mean").T]).round(4).to_string())


if __name__ == "__main__":
    main()
