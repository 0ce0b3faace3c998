"""Runs the ablations of the BST, BST+DIN and CCFormer articles on a real task. What --out holds is not run again.

python benchmarks/ablations.py --out results
"""

import argparse
import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from machine import describe_machine
from studies import auc_gap, mean_figures, study, variant
from tasks import ROLES, TASKS, write_task

import zoo
from zoo.models import BST, BSTDIN, DIN, GRU, HSTU, CCFormer, WideDeep
from zoo.training import ModelFactory

SCHEMA = zoo.Schema(**ROLES, weight="weight")
TRAINING_ROWS, VALIDATION_ROWS = 160_000, 25_000
# As in the articles, the encoder is all that reads the history. The counts and sums would cover for a poor one.
bare = functools.partial(variant, summaries=False)


class Study(NamedTuple):
    """`histories` hold arguments of `zoo.History`. The first model meets each other, and `pairs` meet too."""

    histories: list[dict]
    models: dict[str, ModelFactory]
    pairs: tuple[tuple[str, str], ...] = ()


STUDIES = {
    "bst": Study(
        [{"length": 20}],
        {
            "BST": bare(BST),
            "DIN": bare(DIN),
            "WideDeep": bare(WideDeep),
            "sines": bare(BST, position="sines"),
            "2 blocks": bare(BST, blocks=2),
        },
        (("DIN", "WideDeep"),),
    ),
    "bstdin": Study(
        [{"length": 50}],
        {
            "BST+DIN": bare(BSTDIN),
            "DIN": bare(DIN),
            "GRU": bare(GRU),
            "BST+DIN at 10": bare(BSTDIN, history=10),
            "GRU at 10": bare(GRU, history=10),
            "sines": bare(BSTDIN, position="sines"),
            "no position": bare(BSTDIN, position="none"),
            "2 blocks": bare(BSTDIN, blocks=2),
            "1 head": bare(BSTDIN, heads=1),
        },
        (("BST+DIN at 10", "GRU at 10"), ("sines", "no position")),
    ),
    "periods": Study(
        [
            {"length": 10, "newer_than": "10min"},
            {"length": 20, "older_than": "10min", "newer_than": "1d"},
            {"length": 20, "older_than": "1d"},
        ],
        {
            "no position": bare(BSTDIN, position="none"),
            "age": bare(BSTDIN),
            "sines": bare(BSTDIN, position="sines"),
        },
    ),
    "ccformer": Study(
        [{"length": 100}],
        {
            "CCFormer": bare(CCFormer),
            "no time-position": bare(CCFormer, time_position=False),
            "no mixing": bare(CCFormer, mixing="none"),
            "self-attention": bare(CCFormer, mixing="attention"),
            "no compression": bare(CCFormer, compression=False),
            "HSTU": bare(HSTU),
            "DIN": bare(DIN),
        },
    ),
}


def prepare(file: Path, histories: list[dict]) -> zoo.Data:
    """Trains on random requests and validates on the latest, to save time. Histories and the test keep all rows."""
    log = zoo.read_log(file)
    start = log["timestamp"][log["split"] == "valid"].nlargest(VALIDATION_ROWS).min()
    training, early = log["split"] == "train", (log["split"] == "valid") & (log["timestamp"] < start)
    request = log.groupby(["user_id", "timestamp"]).ngroup()
    chosen = np.random.default_rng(0).random(len(log))[request] < TRAINING_ROWS / training.sum()
    log = log.assign(weight=np.where(training, chosen, ~early).astype(float), split=log["split"].mask(early, "train"))
    history = {f"h{number}": zoo.History(**each, where=TASKS[file.stem]) for number, each in enumerate(histories)}
    return zoo.prepare(log, SCHEMA, history=history, split="split")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--task", choices=TASKS, default="movielens-next")
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    args = parser.parse_args()
    print(describe_machine(), flush=True)
    file = write_task(args.task, args.out)
    for name in args.studies:
        (histories, models, pairs), folder = STUDIES[name], args.out / f"{args.task}-{name}"
        study(folder, functools.partial(prepare, file, histories), models)
        figures = mean_figures(folder, ["auc", "log_loss", "ndcg", "epochs", "examples_per_second"])
        print(f"\n{name}\n{figures.round(4).to_string(na_rep='')}")
        first, *others = models
        for pair in (*((first, other) for other in others), *pairs):
            print(auc_gap(folder, *pair), flush=True)


if __name__ == "__main__":
    main()
