"""Runs `zoo compare` on the three real tasks, and checks each winner's scores over gRPC.

python benchmarks/accuracy.py --out results
"""

import argparse
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
from machine import PEERS, describe_machine

import zoo
import zoo.models

# The rows of movielens-next that were not clicked are sampled, and would tell a history of the future.
TASKS = {"kuairand": [], "movielens-liked": [], "movielens-next": ["--history-of", "click"]}
COLUMNS = "--user user_id --item item_id --time timestamp --label click --item-feature category --split-column split"


def served_gap(log: pd.DataFrame, results: Path, winner: str, requests: int = 300) -> float:
    """The largest difference between a raw request's score over gRPC and its score in evaluation."""
    model = keras.models.load_model(results / f"{winner}.keras")
    schema = model.spec.schema
    evaluated = zoo.predict(model, zoo.prepare(log, schema, split="split", spec=model.spec).test)
    moments = log.loc[evaluated.index, [schema.user, schema.time]].drop_duplicates().sample(requests, random_state=0)
    version = zoo.serving.export(model, results / "served")
    gaps = []
    with zoo.serving.Server(version.parent, port=0) as server, zoo.serving.Client(server.address, "served") as client:
        for user, moment in moments.itertuples(index=False):
            events = log[log[schema.user] == user]
            shown = events[events[schema.time] == moment]
            scores = client.score(user={schema.user: user}, history=events, candidates=shown, time=moment)
            gaps.append(np.abs(scores.to_numpy() - evaluated.loc[shown.index].to_numpy()).max())
    return max(gaps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", default="1")
    args = parser.parse_args()
    print(describe_machine(), flush=True)
    args.out.mkdir(parents=True, exist_ok=True)
    for task in args.tasks:
        file, results = args.out / f"{task}.parquet", args.out / task
        print(f"\n{task}", flush=True)
        subprocess.run([sys.executable, PEERS / "tasks.py", task, file], check=True, stdout=subprocess.DEVNULL)
        options = [*COLUMNS.split(), *TASKS[task], "--seeds", args.seeds, "--out", results]
        subprocess.run([sys.executable, "-m", "zoo", "compare", file, *options], check=True)
        winner = (
            pd.read_csv(results / "metrics.csv").query("split == 'valid'").groupby("model")["log_loss"].mean().idxmin()
        )
        gap = served_gap(zoo.read_log(file), results, winner)
        print(f"{winner} over gRPC is within {gap:.1e} of its evaluation scores", flush=True)


if __name__ == "__main__":
    main()
