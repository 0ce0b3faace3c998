"""Runs `zoo compare` and the peers on the three real tasks, and prints one table. What --out holds is not run again.

python benchmarks/accuracy.py --out results --peer-python peers/bin/python
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
from machine import PEERS, describe_machine
from served_scores import check_winner
from studies import auc_gap, mean_figures
from tasks import ROLES, TASKS, write_task

import zoo

COLUMNS = (
    "--user {user} --item {item} --time {time} --label {labels[0]} --item-feature {item_features[0]} "
    "--split-column split"
).format(**ROLES)
RIVALS = "deepctr din", "deepctr bstdin", "rechub bst", "trees"


def ours(log: Path, results: Path, models: str, seeds: int) -> pd.DataFrame:
    if not (results / "metrics.csv").exists():
        only = ["--history-of", TASKS[log.stem]] if TASKS[log.stem] else []
        options = [*COLUMNS.split(), *only, "--models", models, "--seeds", str(seeds), "--out", results]
        subprocess.run([sys.executable, "-m", "zoo", "compare", log, *options], check=True)
        print(check_winner(results, zoo.read_log(log)), flush=True)
    figures = mean_figures(results, ["auc", "log_loss", "calibration"])
    if "pooling" in figures.index:
        for name in figures.index.drop("pooling"):
            print(f"{log.stem}: {auc_gap(results, name, 'pooling')}", flush=True)
    return figures


def peers(log: Path, results: Path, python: Path | None) -> pd.DataFrame:
    figures = {}
    for rival in RIVALS:
        file = results / f"{rival.replace(' ', '-')}.json"
        if python and not file.exists():
            output = subprocess.run(
                [python, PEERS / "quality.py", log, *rival.split()], check=True, stdout=subprocess.PIPE
            )
            file.write_bytes(output.stdout.splitlines()[-1])
        if file.exists():
            figures[f"peer: {rival}"] = json.loads(file.read_text())
    return pd.DataFrame.from_dict(figures, orient="index", columns=["auc", "log_loss"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--peer-python", type=Path, help="the interpreter that has the peers")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--models", default="bst,bstdin,ccformer,pooling")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    print(describe_machine(), flush=True)
    tables = {}
    for task in args.tasks:
        log, results = write_task(task, args.out), args.out / task
        tables[task] = pd.concat([ours(log, results, args.models, args.seeds), peers(log, results, args.peer_python)])
    print(pd.concat(tables, axis=1).astype(float).round(4).to_string(na_rep=""))


if __name__ == "__main__":
    main()
