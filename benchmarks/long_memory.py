"""Compares models on simulated logs whose signal lies 300 to 1,000 events back. What --out holds is not run again.

python benchmarks/long_memory.py --out results
"""

import argparse
import functools
from pathlib import Path

from machine import describe_machine
from studies import auc_gap, mean_figures, study, variant

import zoo
from zoo.metrics import auc
from zoo.models import BST, HSTU, CCFormer, Pooling

MODELS = {
    "CCFormer": variant(CCFormer),
    "BST at 50": variant(BST, history=50),
    "BST": variant(BST),
    "Pooling": variant(Pooling),
    "HSTU": variant(HSTU),
}
SIGNALS = {"order": list(MODELS), "counts": ["CCFormer", "BST at 50", "Pooling"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--signals", nargs="+", choices=SIGNALS, default=list(SIGNALS))
    args = parser.parse_args()
    print(describe_machine(), flush=True)
    for signal in args.signals:
        log, schema = zoo.datasets.simulate_long_memory(ordered=signal == "order")
        prepare = functools.partial(zoo.prepare, log, schema, history=1024, split="split", batch_size=64)
        folder, test = args.out / f"long-memory-{signal}", log[log["split"] == "test"]
        study(folder, prepare, {name: MODELS[name] for name in SIGNALS[signal]})
        print(f"\nIn the {signal}. The truth's AUC is {auc(test['click'], test['click_probability']):.4f}.")
        print(mean_figures(folder, ["auc", "log_loss", "epochs", "examples_per_second"]).round(4).to_string(na_rep=""))
        for name in SIGNALS[signal][1:]:
            print(auc_gap(folder, "CCFormer", name), flush=True)


if __name__ == "__main__":
    main()
