"""Runs `zoo compare` on the three real tasks, and checks each winner's scores over gRPC.

python benchmarks/accuracy.py --out results
"""

import argparse
import subprocess
import sys
from pathlib import Path

from machine import PEERS, describe_machine
from served_scores import check_winner

import zoo

# The rows of movielens-next that were not clicked are sampled, and would tell a history of the future.
TASKS = {"kuairand": [], "movielens-liked": [], "movielens-next": ["--history-of", "click"]}
COLUMNS = "--user user_id --item item_id --time timestamp --label click --item-feature category --split-column split"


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
        print(check_winner(results, zoo.read_log(file)), flush=True)


if __name__ == "__main__":
    main()
